import concurrent.futures
import gzip
import json
import os
import shutil
import threading
from pathlib import Path

import pytest

from mmpre import storage
from mmpre.errors import ManifestError, MediaError
from mmpre.sources.clips import read_clips
from mmpre.sources.webdataset import tar_index, tar_scanner
from tests.manifest_samples import contents, tar_bytes, values, write, write_tar
from tests.s3 import bucket, s3_server  # noqa: F401

MEMBERS = {"a.mp4": "A", "a.cls": "1", "b.mp4": "B", "b.json": {"id": "é", "label": 0}}
INDEX = ".s.tar.mmpre.json.gz"


@pytest.fixture(autouse=True)
def scans(monkeypatch, tmp_path):
    """The tars that have been scanned."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    scanned, scan = [], tar_scanner.scan
    monkeypatch.setattr(tar_scanner, "scan", lambda path, size: scanned.append(path) or scan(path, size))
    return scanned


def read(manifest):
    return read_clips(manifest, split="train")


def test_a_tar_is_indexed_once_even_if_its_folder_moves(tmp_path, scans):
    first = read(write_tar(tmp_path, "old/s.tar", MEMBERS))
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    second = read(tmp_path / "new")
    assert (len(scans), contents(second), second.fingerprint) == (1, [b"A", b"B"], first.fingerprint)
    assert sorted(os.listdir(tmp_path / "new")) == [INDEX, "s.tar"]


def test_ranks_that_start_together_share_one_pass(tmp_path, scans):
    path, start = write_tar(tmp_path, "s.tar", {f"{n}.mp4": "" for n in range(300)}), threading.Barrier(4)

    def rank(_):
        start.wait()
        return len(tar_index.read_index(path))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert (list(pool.map(rank, range(4))), len(scans)) == ([300] * 4, 1)


def test_a_changed_tar_is_noticed_by_a_running_stream_and_indexed_again(tmp_path):
    rows = read(path := write_tar(tmp_path, "s.tar", MEMBERS))
    before = os.stat(path)
    write_tar(tmp_path, "s.tar", {"c.mp4": "C"})
    os.utime(path, ns=(0, before.st_mtime_ns + 10**9))
    assert os.stat(path).st_size == before.st_size
    with pytest.raises(MediaError, match=r"s\.tar/a\.mp4: its tar has changed"):
        contents(rows)
    assert contents(read(path)) == [b"C"]


@pytest.mark.parametrize(
    "damage", [b"", b"\x1f\x8b\x08", gzip.compress(b"[]", mtime=0), gzip.compress(b'{"version": 1}', mtime=0)]
)
def test_a_damaged_index_is_made_again(tmp_path, scans, damage):
    write(tmp_path, INDEX, damage)
    path = write_tar(tmp_path, "s.tar", MEMBERS)
    assert (contents(read(path)), contents(read(path)), len(scans)) == ([b"A", b"B"], [b"A", b"B"], 1)


def test_a_newer_index_is_refused(tmp_path):
    write(tmp_path, INDEX, gzip.compress(json.dumps({"version": 2}).encode()))
    with pytest.raises(ManifestError, match="format version 2, which needs a newer mmpre"):
        read(write_tar(tmp_path, "s.tar", MEMBERS))


def test_the_kept_sample_of_version_1(tmp_path, scans):
    path = write_tar(tmp_path, "s.tar", MEMBERS)
    os.utime(path, (1_700_000_000, 1_700_000_000))
    shutil.copy(Path(__file__).parent / "tar_index_v1.json.gz", tmp_path / INDEX)
    rows = read(path)
    assert (values(rows)["id"], values(rows)["label"], contents(rows)) == (["s.tar/a", "é"], [1, 0], [b"A", b"B"])
    assert not scans


def test_a_read_only_folder(tmp_path, monkeypatch, scans, caplog):
    path, read_only, write_atomic = write_tar(tmp_path, "data/s.tar", MEMBERS), tmp_path / "data", storage.write_atomic

    def guarded(place):  # Permissions would not stop root.
        if Path(place).is_relative_to(read_only):
            raise PermissionError(place)
        return write_atomic(place)

    monkeypatch.setattr(storage, "write_atomic", guarded)
    assert (len(read(path)), len(read(path)), len(scans), os.listdir(read_only)) == (2, 2, 1, ["s.tar"])
    assert not caplog.records
    monkeypatch.setenv("XDG_CACHE_HOME", str(read_only))
    assert contents(read(path)) == [b"A", b"B"]
    assert "every run will index it again" in caplog.text


def test_tars_in_a_bucket(bucket, scans):  # noqa: F811
    def upload(name, members):
        with storage.write_atomic(f"{bucket}/set/{name}") as file:
            file.write(tar_bytes(members))

    upload("s-0.tar", MEMBERS)
    upload("s-1.tar", {"c.mp4": "C", "c.cls": "2"})
    for pattern in ("set/s-{0..1}.tar", "set/s-*.tar", "*/s-?.tar", "set", "set/"):
        assert contents(read(f"{bucket}/{pattern}")) == [b"A", b"B", b"C"]
    assert len(scans) == 2
    upload("s-1.tar", {"d.mp4": "D"})
    assert contents(read(f"{bucket}/set/s-1.tar")) == [b"D"]
