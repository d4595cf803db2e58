import datetime
import decimal
import json
import os

import datasets
import pyarrow as pa
import pytest
from pyarrow import parquet

from mmpre.errors import ManifestError
from mmpre.media.locators import find_blob
from mmpre.sources import keep
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_images
from mmpre.sources.problems import collect_problems
from mmpre.sources.stored import local_copies
from mmpre.tasks.referring_segmentation.references import read_referring
from tests import source_kinds as kinds
from tests.source_kinds import blobs, content


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return kinds.write_images(tmp_path_factory.mktemp("images"))


def write(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.Table.from_pylist(rows), path, **options)
    return path


@pytest.mark.parametrize("kind", [kinds.hub_folder, kinds.saved_to_disk, kinds.loaded_from_disk])
def test_what_datasets_writes_is_read_in_place(tmp_path, images, kind):
    rows = read_images(kind(tmp_path, images), split="train")
    assert [blob.read() for blob in blobs(rows)] == list(map(content, images))
    assert all(blob.source.startswith(str(tmp_path)) for blob in blobs(rows))
    assert rows.class_names == tuple(kinds.CLASSES)


def test_compressed_media_are_copied_once_and_only_for_the_split(tmp_path, images, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(tmp_path / "set/train.parquet", [{"jpg": content(images[0]), "label": "dog"}] * 3)
    write(tmp_path / "set/val.parquet", [{"jpg": content(images[1]), "label": "cat"}])
    rows = read_images(tmp_path / "set", split="train")
    assert rows.class_names == ("cat", "dog")
    assert len({(blob.source, blob.start) for blob in blobs(rows)}) == 1
    write(tmp_path / "set/train.parquet", [{"jpg": content(images[2]), "label": "dog"}] * 3)
    changed = read_images(tmp_path / "set", split="train")
    assert blobs(changed)[2].read() == content(images[2])
    assert changed.fingerprint != rows.fingerprint
    assert len([name for name in os.listdir(local_copies.folder("packs")) if name[0] != "."]) == 1


def test_media_and_labels_are_found_and_named_as_their_files_were(tmp_path, images):
    cells = [{"bytes": content(images[0]), "path": "a.jpg"}, {"bytes": None, "path": images[1]["path"]}]
    features = {
        "img": datasets.Image(),
        "kind": datasets.ClassLabel(names=["7", "0"]),
        "path": datasets.Value("string"),
    }
    data = datasets.Dataset.from_dict({"img": cells, "kind": [1, 0], "path": ["/old"] * 2}, datasets.Features(features))
    data.to_parquet(tmp_path / "a.parquet")
    rows = read_images(tmp_path / "a.parquet", split="train")
    assert [blob.read() for blob in blobs(rows)] == list(map(content, images[:2]))
    assert (rows.cells(0)["id"], rows.class_names, rows.columns["label"].tolist()) == ("a.jpg", ("7", "0"), [1, 0])
    for labels, ids in {("0", "x", "7"): [0, 2], ("seven", "zero"): [1, 0]}.items():
        assert read_images(tmp_path / "a.parquet", split="train", labels=labels).columns["label"].tolist() == ids


def test_several_media_columns_need_a_choice(tmp_path, images):
    path = write(tmp_path / "a.parquet", [{"left": content(images[0]), "right": content(images[1]), "id": b"x1"}])
    with pytest.raises(ManifestError, match=r"a.parquet: has no column 'path'.*`columns`"):
        read_images(path, split="train")
    with keep.keeping({"left": "image"}):
        rows = read_images(path, split="train", columns={"path": "right"})
    assert [find_blob(file).read() for _, file in rows.files(0)] == [content(images[1]), content(images[0])]
    assert rows.cells(0)["id"] == "x1"


def test_other_types_can_be_kept(tmp_path):
    cells = {"day": datetime.date(2020, 1, 2), "price": decimal.Decimal("1.5"), "box": [[1, 2]], "more": {"a": 1}}
    table = pa.Table.from_pylist([{"path": "a.jpg", **cells}])
    table = table.append_column("map", pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())))
    parquet.write_table(table.append_column("tag", pa.array(["t"]).dictionary_encode()), tmp_path / "a.parquet")
    with keep.keeping(dict.fromkeys([*cells, "map", "tag"], "")):
        found = read_images(tmp_path / "a.parquet", split="train").cells(0)
    expected = {"day": "2020-01-02", "price": 1.5, "box": [[1, 2]], "more": '{"a": 1}', "map": '{"k": 1}', "tag": "t"}
    assert {name: found[name] for name in expected} == expected


def test_conversations_and_masks(tmp_path, images):
    turns = [{"from": "human", "value": "<image><image>Same?"}, {"from": "gpt", "value": "No."}]
    both = [{"bytes": content(image), "path": None} for image in images[:2]]
    alone = [{"from": "human", "value": "Hi"}, turns[1]]
    chats = [{"images": both, "conversations": turns}, {"images": None, "conversations": alone}]
    rows = read_conversations(write(tmp_path / "chat.parquet", chats), split="train")
    assert [find_blob(file).read() for _, file in rows.files(0)] == list(map(content, images[:2]))
    assert (rows.files(1), json.loads(rows.cells(1)["text"])["messages"]) == ([], ["Hi", "No."])
    write(tmp_path / "set/train.parquet", [{"image": both[0], "mask": both[1], "sentence": ["a blot"]}])
    rows = read_referring(tmp_path / "set", split="train")
    assert [find_blob(file).read() for _, file in rows.files(0)] == list(map(content, images[:2]))


def test_a_null_cell_is_named_by_file_and_row_and_can_be_cleaned_out(tmp_path, images):
    write(tmp_path / "set/train-0.parquet", [{"image": content(images[0])}] * 2)
    write(tmp_path / "set/train-1.parquet", [{"image": content(images[1])}, {"image": None}])
    with pytest.raises(ManifestError, match=r"train-1.parquet:2: the row names no file. Fill in"):
        read_images(tmp_path / "set", split="train")
    with collect_problems() as problems:
        rows = read_images(tmp_path / "set", split="train")
    assert rows.where(2).endswith("train-1.parquet:1")
    write_cleaned(rows, [1, problems[0].line], tmp_path / "clean.csv")
    cleaned = read_images(tmp_path / "clean.csv", split="train")
    assert [blob.read() for blob in blobs(cleaned)] == list(map(content, images[:2]))


@pytest.mark.parametrize("kind", [kinds.compressed_parquet, kinds.compressed_feather, kinds.saved_to_disk])
def test_cut_and_wrong_files(tmp_path, images, kind):
    kind(tmp_path, images)
    path = max((path for path in tmp_path.rglob("*.*") if path.suffix != ".json"), key=lambda path: path.stat().st_size)
    data = path.read_bytes()
    wrong = {data[:-8]: "is cut short", data[:9]: "is cut short", b"": "is empty", b"path,label": "is no Parquet"}
    for damaged, message in (wrong | {b"version https://git-lfs": "is a Git LFS pointer"}).items():
        path.write_bytes(damaged)
        with pytest.raises(ManifestError, match=f"{path.name}: {message}"):
            read_images(path, split="train")


def test_damage_inside_is_named_by_its_first_row(tmp_path, images):
    path = kinds.compressed_parquet(tmp_path, images)
    start = parquet.read_metadata(path).row_group(1).column(1).dictionary_page_offset
    path.write_bytes((data := path.read_bytes())[:start] + b"\xff" * 40 + data[start + 40 :])
    with pytest.raises(ManifestError, match=r"rows.parquet:5: is damaged at or after this row .* write it again"):
        read_images(path, split="train")
