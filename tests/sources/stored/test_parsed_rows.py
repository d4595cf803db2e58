import concurrent.futures
import os
import threading
from pathlib import Path

import pytest

from mmpre.errors import ManifestError
from mmpre.sources import keep
from mmpre.sources.clips import read_clips, read_images
from mmpre.sources.formats import delimited
from mmpre.sources.problems import collect_problems
from mmpre.sources.stored import local_copies, parsed_rows
from tests import source_kinds as kinds


@pytest.fixture
def parses(tmp_path, monkeypatch):
    """Makes every manifest large, and lists each time that a CSV file is parsed."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(parsed_rows, "LARGE_BYTES", 1)
    calls, read = [], delimited.read
    monkeypatch.setattr(delimited, "read", lambda manifest: calls.append(manifest.name) or read(manifest))
    return calls


@pytest.fixture
def manifest(tmp_path):
    (tmp_path / "a.csv").write_text("path,label,split,begin,size\na.mp4,x,train,1,3\nb.mp4,y,val,2,4\n")
    return tmp_path / "a.csv"


def test_stored_rows_are_the_parsed_ones_with_their_warnings(parses, manifest, caplog):
    with collect_problems():  # A check never uses stored rows.
        parsed = read_clips(manifest, split="train")
    first, second = (read_clips(manifest, split="train") for _ in range(2))
    assert len(parses) == 2
    assert caplog.text.count("the column 'begin' is ignored") == 3
    assert first.known_fingerprint == second.known_fingerprint == parsed.fingerprint == second.digest(*second.columns)
    assert (second.class_names, second.where(0), second.layout) == (parsed.class_names, parsed.where(0), parsed.layout)
    assert not second.lines.flags.writeable
    assert not second.table["path"].chunk(0).buffers()[2].is_mutable


def test_all_that_decides_the_rows_is_in_the_key(parses, manifest, tmp_path):
    def read(reader=read_clips, split="train", **options):
        return reader(manifest, split=split, **options).cells(0)

    assert (read()["path"], read(split="val")["path"], "frame_count" in read(read_images)) == ("a.mp4", "b.mp4", False)
    assert read(columns={"start_seconds": "begin"})["start_seconds"] == 1
    with keep.keeping({"size": ""}):
        assert read()["size"] == 3
    for names, label in (("x\ny\n", 0), ("y\nx\n", 1)):
        (tmp_path / "names.txt").write_text(names)
        assert read(labels=tmp_path / "names.txt")["label"] == label
    old = manifest.stat()
    manifest.write_text(manifest.read_text().replace("a.mp4", "c.mp4"))
    os.utime(manifest, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert (read()["path"], read()["label"]) == ("c.mp4", 0)
    (tmp_path / "a.csv.mmpre.json").write_text('{"version": 1, "labels": ["y", "x"]}')
    assert read()["label"] == 1
    assert len(read_clips(tmp_path / "*.csv", split="train")) == 1
    (tmp_path / "b.csv").write_text(manifest.read_text())
    assert len(read_clips(tmp_path / "*.csv", split="train")) == 2
    manifest.unlink()
    with pytest.raises(ManifestError, match="no such file"):
        read()


def test_ranks_wait_for_the_one_that_parses(parses, manifest):
    together = threading.Barrier(3)

    def rank(_):
        together.wait()
        return read_clips(manifest, split="train").fingerprint

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(rank, range(3)))) == 1
    assert len(parses) == 1


def test_a_cut_file_or_an_unusable_folder_costs_only_time(parses, manifest, monkeypatch, caplog):
    expected = read_clips(manifest, split="train").fingerprint
    (stored,) = Path(local_copies.folder("rows")).glob("*.v1")
    os.truncate(stored, stored.stat().st_size - 1)
    assert read_clips(manifest, split="train").fingerprint == expected
    monkeypatch.setenv("XDG_CACHE_HOME", str(manifest))
    assert read_clips(manifest, split="train").fingerprint == expected
    assert len(parses) == 3
    assert "is parsed on every start" in caplog.text


def test_a_deleted_copy_of_the_media_is_made_again(parses, tmp_path):
    images = kinds.write_images(tmp_path, 1)
    path = kinds.compressed_parquet(tmp_path, images)
    os.remove(kinds.blobs(read_images(path, split="train"))[0].source)
    assert kinds.blobs(read_images(path, split="train"))[0].read() == kinds.content(images[0])
