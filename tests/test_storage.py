import errno
import os

import fsspec
import pytest

from mmpre import ConfigError, StorageError, storage
from tests.s3 import bucket, s3_server  # noqa: F401


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("bucket")


def write(path, data=b"0123456789"):
    with storage.write_atomic(path) as file:
        file.write(data)
    return path


def test_reading(folder):
    path = write(f"{folder}/a/b [1]*.bin")
    assert storage.size(path) == 10 and storage.read_bytes(path) == b"0123456789"
    ranges = [(2, 3), (0, 2), (8, None), (8, 5), (3, 0), (10, 2), (20, None)]
    assert [storage.read_bytes(path, *span) for span in ranges] == [b"234", b"01", b"89", b"89", b"", b"", b""]
    with storage.open_file(path) as file:
        file.seek(-3, os.SEEK_END)
        assert (file.read(2), file.tell(), file.seek(1), file.read()) == (b"78", 9, 1, b"123456789")
    assert storage.read_bytes(write(f"{folder}/empty", b"")) == b""


def test_folders(folder):
    for name in ("a/x[1]", "a/x1", "a/deep/y"):
        write(f"{folder}/{name}")
    assert storage.list_folder(f"{folder}/a") == ["deep", "x1", "x[1]"]
    assert storage.is_folder(f"{folder}/a") and not storage.is_folder(f"{folder}/a/x1")
    storage.remove(f"{folder}/a/x[1]")
    storage.remove(f"{folder}/a/deep")
    storage.remove(f"{folder}/a/gone")
    assert storage.list_folder(f"{folder}/a/") == ["x1"]


def test_missing(folder):
    assert not storage.exists(f"{folder}/gone") and not storage.is_folder(f"{folder}/gone")
    for read in (storage.read_bytes, storage.size, storage.open_file, storage.list_folder):
        with pytest.raises(FileNotFoundError):
            read(f"{folder}/gone")


def test_a_write_is_whole_or_absent(folder):
    path = write(f"{folder}/a")
    version = storage.status(path).version
    with pytest.raises(KeyboardInterrupt), storage.write_atomic(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert storage.read_bytes(path) == b"0123456789" and storage.list_folder(folder) == ["a"]
    assert storage.status(write(path, b"9876543210")).version != version


def test_a_full_disk_is_a_storage_error(tmp_path):
    with (
        pytest.raises(StorageError, match="a: No space left on device"),
        storage.write_atomic(tmp_path / "a"),
    ):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert not os.listdir(tmp_path)


def test_an_outage_is_retried_and_then_reported(bucket, monkeypatch):  # noqa: F811
    path = write(f"{bucket}/a")
    system = storage._file_system(path)
    cat_file, failures = system.cat_file, [ConnectionResetError("reset")] * 3

    def flaky(*arguments, **options):
        if failures:
            raise failures.pop()
        return cat_file(*arguments, **options)

    monkeypatch.setattr(storage, "_PAUSES_SECONDS", (0, 0, 0))
    monkeypatch.setattr(system, "cat_file", flaky)
    assert storage.read_bytes(path) == b"0123456789"
    failures += [ConnectionResetError("reset")] * 4
    with pytest.raises(StorageError, match="still failing after 4 tries"):
        storage.read_bytes(path)
    failures += [PermissionError("denied")]
    with pytest.raises(StorageError, match="Check your credentials"):
        storage.read_bytes(path)


@pytest.mark.parametrize(("scheme", "package"), [("s3", "s3fs"), ("gs", "gcsfs")])
def test_a_missing_package_is_named(monkeypatch, scheme, package):
    def absent(*arguments, **options):
        raise ImportError

    monkeypatch.setattr(fsspec, "filesystem", absent)
    with pytest.raises(ConfigError, match=f"pip install {package}"):
        storage.exists(f"{scheme}://bucket/key")


def test_paths():
    assert [storage.join("s3://b/d", name) for name in ("x", "/x", "gs://c/x")] == ["s3://b/d/x", "/x", "gs://c/x"]
    assert [storage.parent(path) for path in ("s3://b/d/", "a/b", "a", "/a")] == ["s3://b", "a", ".", "/"]
