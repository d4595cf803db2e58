import io
import os

import numpy as np
import pandas
import pytest
from PIL import Image

from mmpre.errors import ConfigError, ManifestError
from mmpre.media.opener import open_clip
from mmpre.sources.clips import read_audio_files, read_images
from mmpre.sources.formats.naming import manifest_name
from tests import source_kinds as kinds
from tests.source_kinds import blobs

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def test_decoded_and_changed_images_lose_nothing(tmp_path):
    Image.fromarray(PIXELS // 2).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as changed:
        changed.paste(Image.fromarray(PIXELS))
        cells = [Image.fromarray(PIXELS), changed, PIXELS, PIXELS.transpose(2, 0, 1)]
        rows = read_images([{"image": cell} for cell in cells], split="train")
    for blob in blobs(rows):
        np.testing.assert_array_equal(Image.open(io.BytesIO(blob.read())), PIXELS)
    assert len(set(rows.columns["id"])) == 4


def test_decoded_audio_keeps_its_samples():
    samples = np.random.default_rng(0).integers(-9999, 9999, 800).astype(np.int16)
    floats = samples / np.float32(32768)
    cells = [samples, floats, floats.tolist(), np.stack([floats, floats])]
    rows = read_audio_files([{"audio": {"array": cell, "sampling_rate": 8000}} for cell in cells], split="train")
    for row in range(len(cells)):
        np.testing.assert_array_equal(open_clip(rows.files(row)[0][1]).audio(8000), floats)


def test_pairs_paths_and_gaps(tmp_path, monkeypatch):
    class Pairs(list):
        classes = ["b", "a"]  # noqa: RUF012

    rows = read_images(Pairs([(PIXELS, np.int64(1))]), split="train")
    assert (rows.class_names, rows.cells(0)["label"]) == (("b", "a"), 1)
    monkeypatch.chdir(tmp_path)
    name = manifest_name(["a.jpg", "b.jpg"])
    monkeypatch.chdir("/")
    assert read_images(name, split="train").files(1) == [("path", str(tmp_path / "b.jpg"))]
    frame = pandas.DataFrame({"path": ["a.jpg", "b.jpg"], "label": pandas.array([2, None], "Int64")})
    assert read_images(frame, split="train").columns["label"].tolist() == [2, -1]
    assert read_images([{"path": "a"}, {"path": "b", "label": 1}], split="test").columns["label"].tolist() == [-1, 1]


def test_the_fingerprint_follows_the_media_and_lists_keep_theirs_apart():
    one, same, other = ([{"image": data}] for data in (b"aa", b"aa", b"ab"))
    prints = [read_images(data, split="train").fingerprint for data in (one, same, other)]
    assert prints[0] == prints[1] != prints[2]
    assert [blob.read() for blob in blobs(read_images([one, other], split="train"))] == [b"aa", b"ab"]


def test_a_datasets_transform_is_applied(tmp_path):
    data = kinds.dataset(kinds.write_images(tmp_path, 1)).with_transform(lambda batch: {**batch, "label": [2]})
    rows = read_images(data, split="train")
    assert (rows.cells(0)["label"], rows.class_names) == (2, tuple(kinds.CLASSES))


def test_what_a_killed_process_left_is_removed():
    live = manifest_name([b"a"])
    left = live.replace(".mmpre-pack", "x.mmpre-pack")
    open(left, "wb").close()
    manifest_name([b"b"])
    assert (os.path.exists(live), os.path.exists(left)) == (True, False)


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (iter([{"path": "a"}]), ConfigError, "make a list"),
        ([], ConfigError, "empty list"),
        ([{"image": b"a"}, {"image": None}], ManifestError, "<list>:2: the row names no file"),
        ([{"image": object()}], ManifestError, "<list>:1: in `image`, a cell is a object.* Give text"),
        ([{"video": PIXELS[None, None]}], ManifestError, "<list>:1: .* no image"),
        ([{"audio": {"array": [0.0], "sampling_rate": 0}}], ManifestError, "`sampling_rate` is 0"),
        ([{"text": "a"}], ManifestError, "<list>: has no column 'path'"),
    ],
)
def test_mistakes(data, error, message):
    with pytest.raises(error, match=message):
        read_images(data, split="train")
