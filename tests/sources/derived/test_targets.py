import csv
import io

import numpy as np
import pytest

from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.clips import read_audio_files, read_clips, read_images
from mmpre.sources.problems import collect_problems
from tests.manifest_samples import json_lines, write


def manifest(folder, cells):
    text = io.StringIO()
    csv.writer(text).writerows([["path", "label"], *([f"{number}.mp4", cell] for number, cell in enumerate(cells))])
    return write(folder, "a.csv", text.getvalue())


def read(path, label_type, reader=read_clips, split="train", **options):
    return reader(path, split=split, label_type=label_type, **options)


@pytest.mark.parametrize(
    "cells",
    [
        ["c;a", "b", ""],
        ["a | c", "b", "nan"],
        ["a,c", "b", ""],
        ["a, c, a", "b", ""],
        ["['a', 'c']", '["b"]', "[]"],
        ["['a' 'c']", "['b']", "[]"],
        ["[a, c]", "[b]", "[]"],
        ["(0, 2)", "(1,)", "()"],
        ["{'a', 'c'}", "{'b'}", ""],
        ["0 2", "1", ""],
        ["0,2", "1.0", ""],
        ["[1, 0, 1]", "[0, 1, 0]", "[0, 0, 0]"],
        ["[1. 0. 1.]", "[0. 1. 0.]", "[0. 0. 0.]"],
    ],
)
@pytest.mark.parametrize("labels", [None, ["a", "b", "c"]])
def test_several_labels_however_they_are_written(tmp_path, cells, labels):
    rows = read(manifest(tmp_path, cells), "multi", labels=labels)
    assert rows.table["label"].to_pylist() == [[0, 2], [1], []]


@pytest.mark.parametrize("reader", [read_clips, read_audio_files, read_images])
def test_all_splits_number_their_classes_alike(tmp_path, reader):
    cells = [(["b", "a"], "train"), ("c", "test"), (-1, "test"), (None, "test")]
    path = write(tmp_path, "a.jsonl", json_lines(*({"path": "x", "label": a, "split": b} for a, b in cells)))
    rows = read(path, "multi", reader, "test")
    assert (rows.class_names, rows.table["label"].to_pylist()) == (("a", "b", "c"), [[2], [-1], []])


def test_audioset(tmp_path):
    names = 'index,mid,display_name\n0,/m/09x0r,"Speech"\n1,/m/05zppz,"Male speech, man speaking"\n2,/t/dd00088,Gush\n'
    labels = write(tmp_path, "class_labels_indices.csv", names)
    text = (
        "# Segments csv created Sun Mar  5 10:54:31 2017\n# num_ytids=2, num_segs=2, num_unique_labels=3\n"
        "# YTID, start_seconds, end_seconds, positive_labels\n"
        '--PJHxphWEs, 30.000, 40.000, "/m/09x0r,/t/dd00088"\n--ZhevVpy1s, 50.000, 60.000, "/m/05zppz"\n'
    )
    rows = read(write(tmp_path, "segments.csv", text), "multi", read_audio_files, labels=labels)
    assert rows.table["label"].to_pylist() == [[0, 2], [1]]
    named = manifest(tmp_path, ["Male speech, man speaking,Gush", "Male speech, man speaking"])
    assert read(named, "multi", labels=labels).table["label"].to_pylist() == [[1, 2], [1]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.5", "-2", ""], [0.5, -2, np.nan]),
        (["0,5", "3"], [0.5, 3]),
        (["[0.5, 1]", "2;3", "[4. 5.]", "6.5,7.5", ""], [[0.5, 1], [2, 3], [4, 5], [6.5, 7.5], [np.nan] * 2]),
    ],
)
def test_real_labels(tmp_path, cells, expected):
    np.testing.assert_array_equal(read(manifest(tmp_path, cells), "real").table["label"].to_pylist(), expected)


@pytest.mark.parametrize(
    ("label_type", "cells", "labels", "message"),
    [
        ("multi", ["a;b", "a;cta", "cat"], ["a", "b", "cat"], "'cta' is not in the class list. Did you mean 'cat'"),
        ("real", ["1", "tall", "2"], None, "'tall', which is not a number"),
        ("real", ["1", "1e60", "2"], None, "does not fit in float32"),
        ("real", ["1;2", "3", "4;5"], None, "length of 1, but most have 2"),
    ],
)
def test_a_bad_label_is_one_bad_row(tmp_path, label_type, cells, labels, message):
    path = manifest(tmp_path, cells)
    with pytest.raises(ManifestError, match=f"a.csv:3: .*{message}"):
        read(path, label_type, labels=labels)
    with collect_problems() as problems:
        rows = read(path, label_type, labels=labels)
    assert ([problem.path for problem in problems], rows.lines.tolist()) == (["1.mp4"], [2, 4])
    assert rows.table.num_rows == 2


@pytest.mark.parametrize(("cell", "label_type"), [("a;b", "multi"), ("0.5", "real")])
def test_the_remedy_for_one_class_names_the_setting(tmp_path, cell, label_type):
    with pytest.raises(ManifestError, match=f"`label_type` to '{label_type}'"):
        read(manifest(tmp_path, [cell]), "single")
    with pytest.raises(ConfigError, match="label_type"):
        read(manifest(tmp_path, [cell]), "several")
