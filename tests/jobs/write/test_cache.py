import shutil

import gin
import numpy as np
import pytest
import seqio
from PIL import Image

import mmpre
from mmpre.media.opener import open_clip
from mmpre.media.synthetic import write_video
from tests import toy
from tests.clips import TINY_AV, assert_same_batches, command, write_clips


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    write_clips(folder, 3, bad=(2,), seconds=30)
    rows = ["clip0.mp4,0,,", "clip1.mp4,1,0.5,8.5", "clip1.mp4,0,20.03,28", "clip2.mp4,1,,", "absent.mp4,0,,"]
    (folder / "ranges.csv").write_text("path,label,start_seconds,end_seconds\n" + "\n".join(rows))
    return folder / "ranges.csv"


def cache(manifest, out, *flags, recipe="av_sync", **options):
    return command("cache", recipe, "--manifest", manifest, "--out", out, "--rows_per_shard=2", *flags, **options)


@pytest.fixture(scope="module")
def cached(manifest, tmp_path_factory):
    out = tmp_path_factory.mktemp("cache")
    assert cache(manifest, out) == 0
    return out


def load(**options):
    return mmpre.load("av_sync", **{"bindings": TINY_AV, "batch_size": 5, "epochs": 2} | options)


def test_an_original_cache_gives_the_same_bits_with_neither_manifest_nor_media(manifest, tmp_path, caplog):
    copy = shutil.copytree(manifest.parent, tmp_path / "copy") / manifest.name
    stream = load(manifest=copy)
    expected, warnings = list(stream), list(caplog.messages)
    assert cache(copy, tmp_path / "cache") == 0
    shutil.rmtree(copy.parent)
    moved = (tmp_path / "cache").rename(tmp_path / "moved")
    caplog.clear()
    assert_same_batches(load(cache_dir=moved), expected)
    assert caplog.messages == warnings and len(warnings) == 4
    assert not list(load(cache_dir=moved, state=stream.state()))


def test_a_time_range_keeps_only_its_packets(tmp_path):
    write_video(
        tmp_path / "long.mp4",
        np.random.default_rng(0).integers(0, 255, (500, 16, 16, 3), np.uint8),
        video_options={"g": "25"},
    )
    (tmp_path / "short.csv").write_text("path,label,start_seconds,end_seconds\nlong.mp4,0,12,14\n")
    assert cache(tmp_path / "short.csv", tmp_path, recipe="ssv2", bindings=()) == 0
    (shard,) = tmp_path.glob("ssv2/*.tfrecord-*")
    assert shard.stat().st_size < (tmp_path / "long.mp4").stat().st_size / 3


def test_a_frames_cache_differs_only_by_its_jpegs(manifest, tmp_path):
    assert cache(manifest, tmp_path, "--media=frames", "--quality=95") == 0
    for got, expected in zip(load(cache_dir=tmp_path), load(manifest=manifest), strict=True):
        # Pixels span -1..1, so this is two levels of 255 on average.
        assert 0 < np.abs(got.pop("video") - expected.pop("video")).mean(dtype=float) < 4 / 255
        # AAC fills some bands with noise that depends on where decoding began.
        assert np.abs(got.pop("audio") - expected.pop("audio")).mean() < 0.05
        assert_same_batches([got], [expected])
    with pytest.raises(mmpre.DataError, match=r"probe_clip\.sample_rate was 16000 and is now 8000"):
        load(cache_dir=tmp_path, bindings="SAMPLE_RATE = 8000")


def test_a_cropped_jpeg_has_the_pixels_of_the_whole(manifest, tmp_path):
    assert cache(manifest, tmp_path, "--media=frames", "--short_side=30") == 0
    clip = open_clip(load(cache_dir=tmp_path)._members[0].rows.take(np.array([0]))["path"][0])
    (whole,) = clip.frames([7])
    assert whole.shape == (30, 45, 3)
    for top, left in np.ndindex(18, 33):
        (part,) = clip.frames([7], box=(top, left, 13, 13))
        np.testing.assert_array_equal(part, whole[top : top + 13, left : left + 13])


def test_folders_of_frames_and_images_are_kept_exactly(tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(1, 5):
        pixels = np.random.default_rng(number).integers(0, 255, (24, 32, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"frames/img_{number:05}.jpg")
    (tmp_path / "frames.txt").write_text("frames 4 1\n")
    (tmp_path / "boxes.json").write_text(
        '{"images": [{"id": 1, "file_name": "frames/img_00001.jpg", "height": 24, "width": 32}], "categories": '
        '[{"id": 1, "name": "a"}], "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [2, 2, 9, 9]}]}'
    )
    for recipe, name in {"ssv2_frames": "frames.txt", "image_boxes": "boxes.json"}.items():
        assert cache(tmp_path / name, tmp_path / "cache", "--split=val", recipe=recipe, bindings=()) == 0
        cached, live = (
            mmpre.load(recipe, "val", batch_size=1, **data)
            for data in ({"cache_dir": tmp_path / "cache"}, {"manifest": tmp_path / name})
        )
        assert_same_batches(cached, live)


def test_plain_seqio_reads_it(manifest, cached, global_gin, monkeypatch):
    monkeypatch.setattr(seqio.utils, "_GLOBAL_CACHE_DIRECTORIES", [str(cached)])
    gin.parse_config(TINY_AV)
    task = seqio.get_mixture_or_task("av_sync")
    examples = list(task.get_dataset(use_cached=True, seed=0, num_epochs=2).as_numpy_iterator())
    expected = np.concatenate([batch["video"][batch["valid"]] for batch in load(manifest=manifest)])
    np.testing.assert_array_equal([example["video"] for example in examples], expected)
    assert task.get_cached_stats("train") == {"examples": 5}
    # The shards are in seqio's own layout too.
    records = task._get_cached_source("train").get_dataset("train", shuffle=False)
    assert sorted(record["id"] for record in records.as_numpy_iterator())[:2] == [b"absent.mp4", b"clip0.mp4"]


def test_a_stale_cache_says_what_changed(manifest, cached, capsys):
    assert len(load(cache_dir=cached, manifest=manifest, bindings=[*TINY_AV, "flip_frames.probability = 0"])) == 2
    changed = manifest.with_name("changed.csv")
    changed.write_text(manifest.read_text().replace("20.03", "20.04"))
    with pytest.raises(mmpre.DataError, match=r"stale: the digest of the column 'start_seconds' was"):
        load(cache_dir=cached, manifest=changed)
    with pytest.raises(mmpre.DataError, match=r"stale: read_av_clips\.form was not set"):
        load(cache_dir=cached, bindings="read_av_clips.form = 'general'")
    with pytest.raises(mmpre.DataError, match="no cache of av_sync's test split"):
        load(cache_dir=cached, split="test")
    assert cache(manifest, cached, "--media=frames") == 2
    assert "--media was original and is now frames" in capsys.readouterr().err


@pytest.mark.parametrize("harm", ["flip", "cut", "remove", "index"])
def test_a_damaged_shard_is_named_and_alone_rebuilt(manifest, cached, tmp_path, harm, capsys):
    copy = shutil.copytree(cached, tmp_path / "copy")
    shard = copy / "av_sync/train.tfrecord-00001-of-00003"
    good = shard.read_bytes()
    if harm == "flip":
        shard.write_bytes(good[: len(good) // 2] + bytes(8) + good[len(good) // 2 + 8 :])
    elif harm == "cut":
        shard.write_bytes(good[:-1])
    elif harm == "remove":
        shard.unlink()
    else:
        (copy / "av_sync/train.index-00001-of-00003.json.gz").write_bytes(b"x")
    with pytest.raises(mmpre.DataError, match=r"00001-of-00003.*(damaged|missing|bytes, not)"):
        list(load(cache_dir=copy))
    assert cache(manifest, copy) == 0
    assert "Wrote 1 of 3 shards" in capsys.readouterr().out
    assert shard.read_bytes() == good


def test_it_needs_neither_the_files_that_macros_name_nor_the_readers_options(tmp_path):
    (tmp_path / "own.csv").write_text("film\nown.csv\n")
    recipe, columns = toy.write_recipe(tmp_path), "read_clips.columns = {'path': 'film'}"
    assert cache(tmp_path / "own.csv", tmp_path, recipe=recipe, bindings=[columns]) == 0
    options = {"cache_dir": tmp_path, "batch_size": 1}
    (batch,) = mmpre.load(recipe, bindings=["MANIFEST = 'gone.csv'", "LABELS = 'gone.txt'"], **options)
    assert batch["id"].tolist() == ["own.csv"]
    (tmp_path / "own.csv").write_text("film\nother.mp4\n")
    with pytest.raises(mmpre.DataError, match="stale: the digest of the column"):
        mmpre.load(recipe, bindings=[f"MANIFEST = '{tmp_path}/own.csv'", columns], **options)


def test_class_names_that_start_with_numbers_do_not_make_it_stale(tmp_path):
    (tmp_path / "classes.txt").write_text("1 person\n2 people\n")
    (tmp_path / "own.csv").write_text("path,label\nown.csv,2 people\nown.csv,1 person\n")
    recipe, labels = toy.write_recipe(tmp_path), tmp_path / "classes.txt"
    mmpre.cache(recipe, manifest=tmp_path / "own.csv", labels=labels, out=tmp_path)
    assert mmpre.load(recipe, cache_dir=tmp_path, labels=labels, batch_size=1).class_names == ("1 person", "2 people")
