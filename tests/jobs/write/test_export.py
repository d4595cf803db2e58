import io
import json
import re
import tarfile

import gin
import numpy as np
import pytest
import seqio

import mmpre
from tests import toy
from tests.clips import TINY_AV, assert_same_batches, command, write_clips
from tests.conftest import REPOSITORY


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"), 5, bad=(3,))


def export(manifest, out, *flags, **options):
    return command("export", "av_sync", "--manifest", manifest, "--out", out, "--rows_per_shard=3", *flags, **options)


@pytest.fixture(scope="module")
def exported(manifest, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    assert export(manifest, out, "--epochs=2", "--seed=3") == 0
    return out


def live(manifest, **options):
    return mmpre.load("av_sync", manifest=manifest, bindings=TINY_AV, batch_size=5, **options)


def test_reading_gives_the_batches_of_load(manifest, exported):
    stream = mmpre.read(exported, 5)
    assert_same_batches(stream, live(manifest, seed=3, epochs=2))
    assert stream.skipped == 2 and stream.class_names == ("a", "b")


def test_a_reading_stream_shards_and_resumes(exported):
    options = {"epochs": 3, "seed": 8, "drop_remainder": False}
    whole = mmpre.read(exported, 2, **options)
    next(whole)
    ranks = [mmpre.read(exported, 1, shard=(rank, 2), state=whole.state(), **options) for rank in range(2)]
    rows = [row for pair in zip(*ranks, strict=True) for batch in pair for row in batch["row"][batch["valid"]]]
    assert rows == [row for batch in whole for row in batch["row"][batch["valid"]]]


def test_it_records_its_config_and_skipped_rows(exported):
    assert re.search(r"crop_or_zoom\.size = 24", (exported / "config.gin").read_text())
    skipped = [json.loads(line) for line in (exported / "skipped.jsonl").read_text().splitlines()]
    assert [(each["id"], each["line"], each["epoch"]) for each in skipped] == [("clip3.mp4", 5, 0), ("clip3.mp4", 5, 1)]
    assert "is empty" in skipped[0]["cause"]


def test_plain_tf_data_reads_it_as_the_docs_show(manifest, exported):
    code = re.search(r"```python\n(import json\n.*?)```", (REPOSITORY / "docs/export.md").read_text(), re.DOTALL)[1]
    names = {}
    exec(code.replace('"exported"', repr(str(exported))), names)
    examples = list(names["dataset"].as_numpy_iterator())
    assert [example["row"] for example in examples] == [0, 1, 2, 4] * 2
    expected = next(live(manifest, seed=3, shuffle=False))
    np.testing.assert_array_equal(examples[1]["video"], expected["video"][1], strict=True)
    assert examples[1]["id"] == b"clip1.mp4"


def test_a_compact_tar_export(manifest, tmp_path):
    assert export(manifest, tmp_path, "--compact", "--format=tar") == 0
    assert_same_batches(mmpre.read(tmp_path, 5), live(manifest))
    compact = next(live(manifest, compact=True, shuffle=False))
    assert_same_batches(mmpre.read(tmp_path, 5, compact=True, shuffle=False), [compact])
    with tarfile.open(tmp_path / "train-00001-of-00002.tar") as shard:
        video = np.load(io.BytesIO(shard.extractfile("000000004.video.npy").read()))
        assert json.load(shard.extractfile("000000004.json")) == {"id": "clip4.mp4"}
    assert video.dtype == np.uint8 and video.shape == (24, 24, 24, 3)
    np.testing.assert_array_equal(video, compact["video"][4])


def test_reading_applies_the_batch_steps(manifest, tmp_path):
    bindings = ["CROP_SIZE = 16"]
    assert command("export", "ssv2", "--manifest", manifest, "--out", tmp_path, bindings=bindings) == 0
    assert_same_batches(mmpre.read(tmp_path, 2), mmpre.load("ssv2", manifest=manifest, batch_size=2, bindings=bindings))


def test_evaluation_stops_at_a_bad_row_and_goes_on_when_told_to_skip(manifest, tmp_path, capsys):
    assert export(manifest, tmp_path, "--split=test") == 1
    assert re.search(r"mmpre: .*clip3\.mp4: is empty.*clips\.csv:5", capsys.readouterr().err)
    with pytest.raises(mmpre.DataError, match="not complete"):
        mmpre.read(tmp_path)
    assert export(manifest, tmp_path, "--split=test", "--on_error=skip") == 0
    assert "Wrote 1 of 2 shards" in capsys.readouterr().out


def test_it_stops_before_writing_if_the_disk_is_too_small(manifest, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    assert export(manifest, tmp_path) == 1
    assert re.search(r"it needs [\d.]+kB, but the disk has 1.00kB free", capsys.readouterr().err)
    assert not list(tmp_path.glob("*-of-*"))


def test_a_folder_without_an_export(tmp_path):
    with pytest.raises(mmpre.DataError, match="there is no export here"):
        mmpre.read(tmp_path)


@mmpre.step("batch")
def shift_draws(batch, *, by=0.0):
    if by < 0:
        raise mmpre.ConfigError("`by` is negative.")
    return {**batch, "draw": batch["draw"] + by}


@gin.configurable
@seqio.map_over_dataset
def stretch_draws(batch, factor=1.0):
    return {**batch, "draw": batch["draw"] * factor}


def export_toy(folder, bindings):
    data = [toy.write_recipe(folder), "--manifest", toy.write_manifest(folder, 4), "--out", folder / "out"]
    return command("export", *data, bindings=bindings)


def test_batch_steps_are_checked_before_anything_is_written(tmp_path, capsys):
    assert export_toy(tmp_path, ["recipe.batch = [@shift_draws]", "shift_draws.by = -1"]) == 2
    assert "`by` is negative" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_an_export_keeps_only_the_batch_steps_and_names_their_modules(tmp_path):
    bindings = ["import tests.toy", "recipe.batch = [@shift_draws, @late/stretch_draws]", "toy_draw.scale = 2"]
    bindings += ["shift_draws.by = %SHIFT", "train/SHIFT = 5.0", "late/stretch_draws.factor = 3.0"]
    assert export_toy(tmp_path, bindings) == 0
    assert_same_batches(mmpre.read(tmp_path / "out", 2), toy.load(tmp_path, 4, batch_size=2, bindings=bindings))
    description = tmp_path / "out/export.json"
    assert not re.search("toy|read_clips", json.loads(description.read_text())["details"]["batch_config"])
    description.write_text(description.read_text().replace("@shift_draws", "@never_imported"))
    with pytest.raises(mmpre.ConfigError, match=f"batch steps are defined in {__name__}. Import that"):
        mmpre.read(tmp_path / "out")
