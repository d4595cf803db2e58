"""WebDataset tars through streams and commands. The same files, unpacked, are the reference."""

import itertools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from mmpre.sources.clips import read_clips
from tests.clips import TINY_AV, assert_same_batches, command, write_clips
from tests.manifest_samples import json_lines, write, write_tar

SMALL = ["FRAMES = 2", "SHORT_SIDE = 16", "CROP_SIZE = 12"]


@pytest.fixture(scope="module")
def loose(tmp_path_factory):
    """The manifest of four clips, with the ids that they have in the shards."""
    folder = write_clips(tmp_path_factory.mktemp("loose"), 4).parent
    write(folder, "m.csv", "path,label,id\n" + "".join(f"clip{n}.mp4,{n},s-{n // 2}.tar/k{n}\n" for n in range(4)))
    return folder / "m.csv"


@pytest.fixture
def shards(loose, tmp_path):
    for shard in range(2):
        members = {}
        for n in (2 * shard, 2 * shard + 1):
            members |= {f"k{n}.mp4": (loose.parent / f"clip{n}.mp4").read_bytes(), f"k{n}.cls": str(n)}
        write_tar(tmp_path, f"shards/s-{shard}.tar", members)
    return tmp_path / "shards"


def test_a_stream_equals_that_of_the_files_and_resumes_after_a_move(loose, shards, tmp_path):
    options = {"split": "train", "batch_size": 2, "epochs": 2, "bindings": TINY_AV}
    expected = list(mmpre.load("av_sync", manifest=loose, **options))
    stream = mmpre.load("av_sync", manifest=shards / "s-{0..1}.tar", **options)
    head, state = list(itertools.islice(stream, 1)), stream.state()
    moved = shutil.move(shards, tmp_path / "moved")
    assert_same_batches([*head, *mmpre.load("av_sync", manifest=moved, state=state, **options)], expected)


def test_a_cache_and_an_export_need_no_tars(loose, shards, tmp_path):
    for job in ("cache", "export"):
        data = ["--manifest", shards / "*.tar", "--split", "val", "--out", tmp_path / job]
        assert command(job, "kinetics", *data, bindings=SMALL) == 0
    shutil.rmtree(shards)
    options = {"split": "val", "batch_size": 2, "bindings": SMALL}
    expected = list(mmpre.load("kinetics", manifest=loose, **options))
    assert_same_batches(mmpre.load("kinetics", cache_dir=tmp_path / "cache", **options), expected)
    assert_same_batches(mmpre.read(tmp_path / "export", batch_size=2), expected)


def test_check_names_shard_and_key_and_its_cleaned_copy_loads(loose, shards, tmp_path, capsys):
    clip = (loose.parent / "clip0.mp4").read_bytes()
    write_tar(shards, "s-2.tar", {"cut.mp4": clip[:2000], "cut.cls": "1"})
    options = {"split": "val", "batch_size": 5, "bindings": SMALL}
    with pytest.raises(mmpre.MediaError) as raised:
        list(mmpre.load("kinetics", manifest=shards, **options))
    assert raised.value.path == f"{shards}/s-2.tar/cut.mp4"
    assert str(raised.value).isprintable()

    write_tar(shards, "s-3.tar", {"lost.cls": "1"})
    data = ["--manifest", shards, "--split", "val", "--cleaned", tmp_path / "clean.csv"]
    assert command("check", "kinetics", *data, "--json", bindings=SMALL) == 1
    problems = [(each["line"], each["kind"], each["file"]) for each in json.loads(capsys.readouterr().out)["problems"]]
    assert problems == [(5, "truncated", f"{shards}/s-2.tar/cut.mp4"), (6, "bad_path", f"{shards}/s-3.tar/lost")]
    cleaned = mmpre.load("kinetics", manifest=tmp_path / "clean.csv", **options)
    assert_same_batches(cleaned, mmpre.load("kinetics", manifest=loose, **options))


@pytest.mark.parametrize("recipe", ["molmo", "refcoco"])
def test_images_equal_the_files(tmp_path, recipe):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "k.jpg")
    Image.fromarray(pixels[..., 0] > 128).save(tmp_path / "k.mask.png")
    members = {name: (tmp_path / name).read_bytes() for name in ("k.jpg", "k.mask.png")}
    tar = write_tar(tmp_path, "s.tar", {**members, "k.txt": "the noise\n"})
    row = {"id": "s.tar/k", "path": "k.jpg", "mask": "k.mask.png", "caption": "the noise", "sentence": "the noise"}
    write_byte_tokenizer(tmp_path / "bytes.json")
    write(tmp_path, "merges.txt", "t h\nth e</w>\n")
    bindings = {
        "molmo": [f"TOKENIZER = '{tmp_path}/bytes.json'", "crop_layout.max_crops = 1"],
        "refcoco": [f"TOKENIZER = 'clip-{tmp_path}'"],
    }
    options = {"split": "train", "batch_size": 1, "bindings": bindings[recipe], "on_error": "raise"}
    expected = mmpre.load(recipe, manifest=write(tmp_path, "m.jsonl", json_lines(row)), **options)
    assert_same_batches(mmpre.load(recipe, manifest=tar, **options), expected)


def test_another_process_needs_only_the_locator(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(shards)
    (locator,) = read_clips("s-1.tar", split="train").take(np.array([1]))["path"]
    (shards / ".s-1.tar.mmpre.json.gz").unlink()
    code = "import sys, mmpre.media; print(mmpre.media.probe(sys.argv[1]).num_frames)"
    assert subprocess.check_output([sys.executable, "-c", code, locator], cwd=tmp_path, text=True) == "200\n"
