import pytest

from mmpre.errors import ManifestError
from mmpre.sources.cleaning import write_cleaned
from mmpre.sources.clips import read_images
from mmpre.sources.problems import collect_problems


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in files]


def test_names_give_splits_and_classes_are_numbered_across_files(tmp_path):
    write(tmp_path, {"train.csv": "path,label\na.jpg,dog\n", "val.csv": "path,label\nb.jpg,cat\n"})
    rows = read_images(tmp_path / "*.csv", split="train")
    assert (rows.cells(0), len(rows)) == ({"id": "a.jpg", "path": "a.jpg", "label": 1}, 1)
    assert len(read_images(tmp_path / "v*.csv", split="train")) == 1
    with pytest.raises(ManifestError, match="matches no file"):
        read_images(tmp_path / "*.tsv", split="train")


def test_bad_rows_keep_their_own_file_and_line_and_a_cleaned_copy_finds_the_files(tmp_path):
    files = write(tmp_path, {"a/x.jsonl": '{"path": "1.jpg"}\n{broken\n', "b/x.csv": "path,label\n1.jpg,1\n,2\n"})
    with collect_problems() as problems:
        rows = read_images(files, split="train")
    assert [str(problem).partition(": ")[0] for problem in problems] == [f"{files[0]}:2", f"{files[1]}:3"]
    assert rows.columns["id"].tolist() == ["a/1.jpg", "b/1.jpg"]
    write_cleaned(rows, [problem.line for problem in problems], tmp_path / "clean.jsonl")
    assert read_images(tmp_path / "clean.jsonl", split="train").fingerprint == rows.fingerprint


def test_a_given_root_holds_for_all_and_headers_must_agree(tmp_path):
    files = write(tmp_path, {"a/x.txt": "1.jpg 0\n", "b/x.txt": "2.jpg 1\n", "c.csv": "path\n3.jpg\n"})
    assert read_images(files[:2], split="train", root="/data").files(1) == [("path", "/data/2.jpg")]
    with pytest.raises(ManifestError, match="Give all the files a header row"):
        read_images(files, split="train")
