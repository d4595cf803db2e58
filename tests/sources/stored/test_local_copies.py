import concurrent.futures
import logging
import os
import threading
from pathlib import Path

import pytest

from mmpre.errors import ManifestError, MediaError, StorageError
from mmpre.media.locators import find_blob
from mmpre.sources.stored import local_copies
from mmpre.sources.webdataset.tar_rows import Places


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "source").write_bytes(b"first")
    return tmp_path / "source"


def copy(source, before=lambda: None, size=5):
    def write(file, advance):
        before()
        advance(file.write(source.read_bytes().upper()))

    return Path(local_copies.local_copy(str(source), "test", 1, write, size=size))


def copies():
    return [name for name in os.listdir(local_copies.folder("test")) if not name.endswith(".lock")]


def test_a_copy_is_made_once_and_again_for_a_changed_source_even_with_its_old_time(source):
    assert copy(source).read_bytes() == b"FIRST"
    assert copy(source, before=pytest.fail).read_bytes() == b"FIRST"
    old = source.stat()
    source.write_bytes(b"other")
    os.utime(source, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert copy(source).read_bytes() == b"OTHER"
    assert len(copies()) == 1


def test_ranks_take_turns(source):
    calls, together = [], threading.Barrier(4)

    def rank(_):
        together.wait()
        return copy(source, before=lambda: (calls.append(1), threading.Event().wait(0.1)))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(rank, range(4)))) == 1
    assert len(calls) == 1


def test_a_source_that_changes_meanwhile_leaves_no_copy(source):
    with pytest.raises(ManifestError, match="changed while it was read"):
        copy(source, before=lambda: source.write_bytes(b"longer now"))
    assert not copies()


def test_the_size_is_stated_and_checked(source, caplog, monkeypatch):
    with pytest.raises(StorageError, match=r"needs a copy of about 1.00EB in .* Set XDG_CACHE_HOME"):
        copy(source, size=10**18)
    with caplog.at_level(logging.WARNING, "mmpre"):
        copy(source, size=10**8)
    assert "about 100MB are copied once into" in caplog.text
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    with pytest.raises(StorageError, match="Set XDG_CACHE_HOME"):
        copy(source)


def test_ranges_are_read_in_place_until_their_file_changes(source):
    own, places = Places(), Places()
    own.add_ranges(str(source), [("a", 0, 2), ("b", 2, 3)])
    places.update(own, "one")
    places.update(own, "two")
    locator = places.locator([places.look_up(["one/a", "two/b"])])(0, 1, "two/b")
    assert find_blob(locator).read() == b"rst"
    source.write_bytes(b"longer now")
    with pytest.raises(MediaError, match=r"two/b: lies in .* has changed"):
        find_blob(locator)
