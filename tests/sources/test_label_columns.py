import csv
import io

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.clips import read_clips
from tests.manifest_samples import json_lines, values, write


def read(folder, written, classes=None, split="train", splits=None):
    text = io.StringIO()
    rows = [[f"{number}.mp4", label, splits[number] if splits else "train"] for number, label in enumerate(written)]
    csv.writer(text).writerows([["path", "label", "split"], *rows])
    labels = classes and write(folder, "classes.txt", classes)
    return read_clips(write(folder, "a.csv", text.getvalue()), split=split, labels=labels)


@pytest.mark.parametrize(
    ("classes", "written", "ids"),
    [
        ("1\n2\n3\n4\n", ["1.0", "2.0", "3.0"], [0, 1, 2]),
        ("1\n2\n3\n4\n", ["1", "2e0", "3"], [0, 1, 2]),
        ("0.5\n1.0\n007\n", ["7", "0.50", "1"], [2, 0, 1]),
        ("2\n5\n9\n", ["0", "1", "2"], [0, 1, 2]),
        ({"0": "1", "1": "2", "2": "3"}, ["1", "2", "3"], [0, 1, 2]),
        ({"1": 0, "2": 1, "3": 2}, ["1", "2", "3"], [0, 1, 2]),
        (None, ["zebra", "nan", "ant", "#N/A", "NULL", "none"], [2, -1, 0, -1, -1, 1]),
        (None, ["3", "NA", "nan", "None"], [3, -1, -1, -1]),
        ("NA\nEU\n", ["EU", "NA", "nan"], [1, 0, -1]),
        ("1 person\n2 people\n", ["2 people", "1 person"], [1, 0]),
        ("1 person\n2 people\n3 people\ncrowd\n", ["crowd", "3 people"], [3, 2]),
        ("1 person\n2 people\n", ["people", "1"], [1, 0]),
        ("# of people\ncat\n", ["cat", "# of people"], [1, 0]),
        ("id,verb,noun\n0,lift,cup\n1,slide,pan\n", ["pan", "cup"], [1, 0]),
        ("a;b\nc\n", ["a;b"], [0]),
        (None, ["male speech, man speaking", "maillot", "maillot, tank suit"], [2, 0, 1]),
    ],
)
def test_what_a_label_means(tmp_path, classes, written, ids):
    assert values(read(tmp_path, written, classes))["label"] == ids


@pytest.mark.parametrize("header", ["id,key,category", "id,verb,category", "# id,name,group"])
def test_a_category_that_repeats_is_not_the_name(tmp_path, header):
    classes = f"{header}\n0,lift,move\n1,slide,move\n2,rinse,clean\n"
    assert read(tmp_path, ["1"], classes).class_names == ("lift", "slide", "rinse")


def test_all_splits_decide_between_names_and_ids(tmp_path, caplog):
    rows = read(tmp_path, ["0", "1", "2"], "2\n5\n9\n", "val", ["train", "train", "val"])
    assert values(rows)["label"] == [2]
    assert "its labels are read as ids" in caplog.text


def test_a_missing_label_is_named(tmp_path, caplog):
    read(tmp_path, ["1", "#N/A"])
    assert ":3: '1.mp4' has no label (only '#N/A')" in caplog.text


@pytest.mark.parametrize(
    ("classes", "written", "message"),
    [
        ("2\n5\n9\n", ["5", "2", "1"], ":4: the label '1' is not in the class list, and the other labels are names"),
        ({"3": "7", "4": "8"}, ["7"], "either could be the ids"),
        *((None, ["a", "b", cell], ":4: .*multi-label") for cell in ["a;b", "a|c", "a,c", "a, b", "['a', 'b']"]),
        *((None, [cell], "multi-label") for cell in ["a;b", "[0,1]", "[0 1]", "0 1", "0,1", "(0, 1)", "/m/01,/m/02"]),
        (None, ["a", "#REF!"], "'#REF!' is not in the class list"),
        ("a\nb\n", ["a, b"], "multi-label"),
    ],
)
def test_labels_that_cannot_be_one_class(tmp_path, classes, written, message):
    with pytest.raises(ManifestError, match=message):
        read(tmp_path, written, classes)


def test_a_json_list_is_multi_label(tmp_path):
    with pytest.raises(ManifestError, match="multi-label"):
        read_clips(write(tmp_path, "a.jsonl", json_lines({"path": "a.mp4", "label": [0, 1]})), split="train")
