from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import mmpre
from mmpre.sources.clips import read_audio_files, read_images
from mmpre.sources.user_sources import as_rows
from tests import toy
from tests.manifest_samples import values, write

COLUMNS = {"wav": ["a.wav", "b.wav", "c.wav"], "label": ["dog", "cat", "dog"], "SNR": [1, 2.5, None]}


def rows_of(data, split="train", **media):
    return as_rows(data, "m", split=split, root="/data", labels=None, media=media)


@mmpre.source(audio="wav")
def list_takes(manifest, split, *, suffix="wav"):
    for path in sorted(Path(manifest, split).glob(f"*.{suffix}")):
        yield {"wav": path, "speaker": path.stem, "levels": np.arange(len(path.stem))}


def test_every_kind_of_plain_data_gives_the_same_rows():
    table = pa.table(COLUMNS)
    first, *others = (rows_of(data, wav="audio") for data in (COLUMNS, table, table.to_pylist()))
    assert {rows.fingerprint for rows in others} == {first.fingerprint}
    assert (values(first)["label"], first.class_names, values(first)["SNR"]) == (
        [1, 0, 1],
        ("cat", "dog"),
        [1, 2.5, None],
    )
    assert (first.cells(1)["id"], first.files(1)) == ("b.wav", [("wav", "/data/b.wav")])


def test_a_split_column_and_the_media_of_path():
    rows = rows_of({"path": ["a.png", "b.png"], "split": ["train", "val"]}, "validation")
    assert (values(rows)["path"], rows.media, rows.where(0)) == (["b.png"], {"path": "image"}, "m:2")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "gives None where a row belongs"),
        ([], "gives no rows"),
        ({"wav": "a.wav"}, "gives 'a.wav' as the column 'wav'"),
        ({"wav": ["a"], "x": [1, 2]}, "columns of different lengths"),
        ({"wave": ["a"]}, "no column 'wav' of audio. Did you mean 'wave'"),
        ({"wav": ["a"], "seed": [1]}, "a name that mmpre uses itself"),
        ({"wav": ["a"], "x": [object()]}, "Give text, numbers or lists"),
    ],
)
def test_what_cannot_be_rows(data, message):
    with pytest.raises(mmpre.Error, match=message):
        rows_of(data, wav="audio")


def test_a_recipe_names_the_source_and_sets_it(tmp_path):
    for name in ("test/al.flac", "test/bea.flac", "test/other.wav", "train/cy.flac"):
        write(tmp_path, name)
    recipe = toy.write_recipe(tmp_path, "recipe.source = @list_takes\nlist_takes.suffix = 'flac'")
    batch = next(mmpre.load(recipe, "test", manifest=tmp_path, batch_size=2, keep=["speaker", "levels"]))
    assert (batch["id"].tolist(), batch["speaker"].tolist()) == (["test/al.flac", "test/bea.flac"], ["al", "bea"])
    assert batch["levels"].tolist() == [[0, 1, 0], [0, 1, 2]]


@pytest.mark.parametrize(
    ("reader", "suffix", "kind"), [(read_audio_files, "wav", "audio"), (read_images, "png", "image")]
)
def test_the_general_sources_read_folders_and_lists(tmp_path, reader, suffix, kind):
    names = [f"cat/a.{suffix}", f"dog/take 2.{suffix}"]
    for name in names:
        write(tmp_path / "data", name)
    listed = write(tmp_path, "list.txt", f"{names[0]} 0\n{names[1]} 1\n")
    for rows in (reader(tmp_path / "data", split="train"), reader(listed, split="train")):
        assert (values(rows)["path"], values(rows)["label"], rows.media) == (names, [0, 1], {"path": kind})
