import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from mmpre.errors import ManifestError
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_images


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table({"path": [f"{name}.jpg"]}), folder / name)


def paths(manifest, split="train"):
    return read_images(manifest, split=split).columns["path"].tolist()


def test_a_missing_shard_is_refused_unless_a_pattern_names_the_others(tmp_path):
    write(tmp_path, "data/train-00000-of-00003.parquet", "data/train-00002-of-00003.parquet")
    with pytest.raises(ManifestError, match="train-00001-of-00003: this shard is missing"):
        paths(tmp_path)
    assert len(paths(tmp_path / "data/train-*")) == 2


def test_subsets_are_not_merged(tmp_path):
    write(tmp_path, "en/train/0.parquet", "en/validation/0.parquet", "fr/train/0.parquet")
    with pytest.raises(ManifestError, match="several subsets: en, fr"):
        paths(tmp_path)
    assert paths(tmp_path / "en", "validation") == ["en/validation/0.parquet.jpg"]
    write(tmp_path, "data/train.parquet")
    assert paths(tmp_path) == ["data/train.parquet.jpg"]


def test_a_stray_table_does_not_hide_a_folders_media(tmp_path):
    write(tmp_path, "scores.parquet", "cat/a.jpg")
    (tmp_path / "metadata.csv").write_text("name,size\na,1\n")
    assert paths(tmp_path) == ["cat/a.jpg"]


def test_a_folder_of_parts_that_is_named_like_a_file(tmp_path):
    write(tmp_path, "rows.parquet/part-0.parquet", "rows.parquet/part-1.parquet")
    assert len(paths(tmp_path)) == len(paths(tmp_path / "rows.parquet")) == 2


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.parquet"])
def test_metadata_names_files_from_its_own_folder(tmp_path, name):
    listed = [{"file_name": "cat/a.jpg", "caption": "A."}, {"file_name": "dog/b.jpg", "caption": "B."}]
    for folder in (tmp_path / "train", tmp_path / "test"):
        folder.mkdir()
        if name.endswith("jsonl"):
            (folder / name).write_text("\n".join(map(json.dumps, listed)))
        else:
            parquet.write_table(pa.Table.from_pylist(listed), folder / name)
    rows = read_images(tmp_path, split="test")
    assert (rows.columns["id"].tolist(), rows.class_names) == (["test/cat/a.jpg", "test/dog/b.jpg"], ("cat", "dog"))
    assert read_conversations(tmp_path, split="train").files(1) == [("path", str(tmp_path / "train/dog/b.jpg"))]
