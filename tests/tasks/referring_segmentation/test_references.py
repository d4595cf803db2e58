import collections
import json
import os
import pickle

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.formats.pickles import read_pickle
from mmpre.tasks.referring_segmentation.references import prepare_refs, read_referring
from tests.manifest_samples import COCO, PREPARED, REFS, TRIANGLE, json_lines, values, write


@pytest.fixture
def refs(tmp_path):
    write(tmp_path, "refcoco/instances.json", COCO)
    return write(tmp_path, "refcoco/refs(unc).p", pickle.dumps(REFS, protocol=2))


def test_refs_with_instances(tmp_path, refs):
    write(tmp_path, "images/set/b.jpg")
    first = {name: column[0] for name, column in read_referring(refs, split="train").take([0]).items()}
    assert json.loads(first.pop("sentences")) == ["left café", "the sign"]
    assert json.loads(first.pop("segmentation")) == TRIANGLE
    picture = f"{tmp_path}/images/set/b.jpg"
    assert first == {
        "id": "10",
        "path": picture,
        "mask": "",
        "height": 20,
        "width": 10,
        "label": 11,
        "bbox": "[1,2,4,6]",
    }


@pytest.mark.parametrize(("name", "ids"), [("test", [13, 14, 15]), ("testA", [13, 15]), ("testB", [14, 15])])
def test_test_splits(refs, name, ids):
    assert values(read_referring(refs, split="test", test_split=name))["id"] == list(map(str, ids))
    assert [record["segment_id"] for record in prepare_refs(REFS, COCO, name)] == ids
    assert values(read_referring(refs, split="val", test_split=name))["id"] == ["12"]


def test_refs_that_do_not_fit(tmp_path, refs):
    with pytest.raises(ManifestError, match="no rows in 'testC'"):
        read_referring(refs, split="test", test_split="testC")
    with pytest.raises(ManifestError, match=r"refs\(unc\)\.p:1: the `ann_id` 1 is not in"):
        read_referring(refs, split="train", instances=write(tmp_path, "other.json", {**COCO, "annotations": []}))
    with pytest.raises(ManifestError, match=r"has no instances\.json beside it"):
        read_referring(write(tmp_path, "refs.p", pickle.dumps(REFS)), split="train")


def test_python_2_pickles(tmp_path):
    data = b"(lp0\n(dp1\nS'sent'\np2\nS'caf\\xc3\\xa9'\np3\nsVid\np4\nL7L\nsa."
    for saved in (data, data.replace(b"\n", b"\r\n")):
        assert read_pickle(write(tmp_path, "a.p", saved)) == [{"sent": "café", "id": 7}]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_only_plain_data_is_unpickled(tmp_path, protocol):
    path = write(tmp_path, "a.p", pickle.dumps([collections.OrderedDict(REFS[0])], protocol=protocol))
    with pytest.raises(ManifestError, match=r"holds a Python object \('collections\.OrderedDict'\)"):
        read_referring(path, split="train")


def test_the_prepared_layout(tmp_path):
    path = write(tmp_path, "anns/refcoco/val.json", PREPARED)
    with pytest.raises(ManifestError, match=r"masks, such as 3\.png, are not near it"):
        read_referring(path, split="val")
    mask, picture = write(tmp_path, "masks/refcoco/4.png"), write(tmp_path, "images/set/café.jpg")
    row = read_referring(path, split="val").take([1])
    assert (os.path.normpath(row["mask"][0]), row["path"][0]) == (mask, picture)
    assert (row["id"][0], row["label"][0], row["sentences"][0], row["bbox"][0]) == ("4", 4, '["it"]', "[1,2,4,6]")


def test_a_general_manifest(tmp_path):
    records = [
        {"path": "a.jpg", "mask": "m\\a.png", "sentence": "one"},
        {"path": "b.jpg", "segmentation": TRIANGLE, "sentences": ["two", "three"]},
    ]
    found = values(read_referring(write(tmp_path, "a.jsonl", json_lines(*records)), split="train"))
    assert (found["mask"], found["sentences"]) == (["m/a.png", ""], ['["one"]', '["two","three"]'])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,mask,sentence\na,,it\n", ":2: the row has no mask"),
        ("path,mask,sentence\na,m,\n", ":2: the row has no sentence"),
        ("path,sentence\na,it\n", "has no column 'mask'"),
    ],
)
def test_bad_rows(tmp_path, text, message):
    with pytest.raises(ManifestError, match=message):
        read_referring(write(tmp_path, "a.csv", text), split="train")
