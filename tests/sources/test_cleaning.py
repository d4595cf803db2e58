import os
from pathlib import Path

import pytest

from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.cleaning import read_splits, write_cleaned
from mmpre.sources.clips import read_clips
from mmpre.sources.problems import collect_problems
from tests.manifest_samples import SAMPLES, write, write_sample


def meaning(rows, numbers):
    """What training would see of these rows."""
    cells = [rows.cells(row) | dict.fromkeys(rows.media) for row in numbers]
    files = [[(name, os.path.realpath(path)) for name, path in rows.files(row)] for row in numbers]
    return repr(cells), files, rows.class_names


@pytest.mark.parametrize("folder", ["data", "elsewhere/deep"])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_cleaned_copy_reads_to_the_remaining_rows(tmp_path, name, folder):
    reader, path = write_sample(tmp_path / "data", name)
    rows, copy = reader(path, split="train"), tmp_path / folder / f"clean{Path(name).suffix}"
    for gone in range(len(rows)):
        write_cleaned(rows, [rows.lines[gone]], copy)
        cleaned, kept = reader(copy, split="train"), [row for row in range(len(rows)) if row != gone]
        assert meaning(cleaned, range(len(cleaned))) == meaning(rows, kept)


@pytest.mark.parametrize("name", ["clean.csv", "clean.json", "clean.jsonl"])
def test_a_cleaned_folder_keeps_splits_and_label_ids(tmp_path, name):
    for clip in ("train/ant/1.mp4", "train/bee/a, b.mp4", "val/cat/3.mp4"):
        write(tmp_path, f"data/{clip}")
    rows = read_clips(tmp_path / "data", split="train")
    write_cleaned(rows, rows.lines[:1], tmp_path / name)
    assert meaning(read_clips(tmp_path / name, split="train"), [0]) == meaning(rows, [1])
    assert read_clips(tmp_path / name, split="val").columns["label"].tolist() == [2]


def test_collected_problems_are_cleaned_away_and_nothing_else_changes(tmp_path):
    path = write(tmp_path, "a.csv", "path;label;notes\na;1;x\nb;1;2;3\nc;one;\nd;2;y\n")
    with collect_problems() as problems:
        rows = read_clips(path, split="train")
    write_cleaned(rows, [problem.line for problem in problems], tmp_path / "clean.csv")
    assert (tmp_path / "clean.csv").read_text() == "path;label;notes\na;1;x\nd;2;y\n"
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "clean.csv"]


def test_refused_destinations(tmp_path):
    rows = read_clips(write(tmp_path, "a.csv", "a.mp4,1\n"), split="train")
    with pytest.raises(ConfigError, match="would replace"):
        write_cleaned(rows, [], tmp_path / "a.csv")
    with pytest.raises(ConfigError, match="same suffix"):
        write_cleaned(rows, [], tmp_path / "a.json")


def test_saved_settings_have_a_version(tmp_path):
    path = write(tmp_path, "a.csv", "a.mp4,dog\n")
    write(tmp_path, "a.csv.mmpre.json", {"version": 1, "root": "media", "labels": ["cat", "dog"]})
    rows = read_clips(path, split="train")
    assert (rows.root, rows.columns["label"].tolist()) == (f"{tmp_path}/media", [1])
    assert read_clips(path, split="train", root="other").root == "other"
    write(tmp_path, "a.csv.mmpre.json", {"version": 2})
    with pytest.raises(ManifestError, match="from a later mmpre"):
        read_clips(path, split="train")


def test_read_splits(tmp_path):
    path = write(tmp_path, "a.csv", "path,split\na,val\nb,train\na,train\n")
    found = read_splits(lambda split: read_clips(path, split=split))
    assert [(split, rows.lines.tolist()) for split, rows in found.items()] == [("train", [3, 4]), ("validation", [2])]
    assert read_splits(lambda split: read_clips(write(tmp_path, "b.csv", "a.mp4\n"), split=split)) == {}
