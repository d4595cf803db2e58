"""Rows whose files lie inside tars. Any manifest names such a file as `SHARD.tar/MEMBER`."""

import array
import functools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from mmpre import storage
from mmpre.errors import MediaError
from mmpre.media.locators import find_path, tar_locator
from mmpre.sources.problems import RowError, show
from mmpre.sources.rows import Locate, as_paths
from mmpre.sources.webdataset import tar_index
from mmpre.sources.webdataset.tar_scanner import Member, member_name

_INSIDE = re.compile(r"(?<=\.tar)/", re.IGNORECASE)
_NOWHERE = (-1, 0, 0, 0)


def split_path(path: str) -> tuple[str, str]:
    """Returns the tar and the member that a path seems to name; the member is "" if there is none."""
    tar, *member = _INSIDE.split(path, maxsplit=1)
    return tar, "".join(member)


class Places:
    """Where the members of some tars lie, by their paths as a manifest writes them."""

    def __init__(self) -> None:
        self._tars: list[str] = []
        self._written: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._places = array.array("q", _NOWHERE)

    def __bool__(self) -> bool:
        return bool(self._tars)

    def add(self, written: str, path: str, members: Iterable[Member]) -> None:
        """Takes note of the tar at `path`, which the manifest calls `written`."""
        for name, start, size, checksum, text in members:
            if text is None:
                self._numbers[f"{written}/{name}"] = len(self._places) // len(_NOWHERE)
                self._places.extend((len(self._tars), start, size, checksum))
        self._tars.append(storage.absolute(path))
        self._written.add(written)

    def add_named(self, root: str, columns: Sequence[np.ndarray]) -> None:
        """Takes note of every tar into which a path in these columns leads."""
        cells = (cell for column in columns if ".tar/" in "\0".join(map(str, column)).lower() for cell in column)
        parts = (split_path(path) for cell in cells for path in as_paths(cell) if path not in self._numbers)
        found = {}
        for tar in sorted({tar for tar, member in parts if member} - self._written):
            try:
                path, status = find_path(tar if "://" in tar else storage.join(root, tar), ())
            except MediaError:
                continue  # Its rows are bad like those of any missing file.
            if not status.is_folder:
                found[tar] = path
        for (tar, path), members in zip(found.items(), tar_index.read_indexes(list(found.values())), strict=True):
            self.add(tar, path, members)

    def look_up(self, *cells: str | list[str]) -> list[int]:
        """Returns a number for each file of a row, for `locator`. Raises RowError if a tar lacks one."""
        return [self._numbers.get(path) or self._respelled(path) for cell in cells for path in as_paths(cell)]

    def _respelled(self, path: str) -> int:
        tar, member = split_path(path)
        if not member or tar not in self._written:
            return 0
        if number := self._numbers.get(f"{tar}/{member_name(member)}"):
            return number
        remedy = "Write the name as `tar --list` shows it, with its suffix."
        raise RowError("bad_path", f"{tar} has no media file {show(member)}.", remedy)

    def locator(self, numbers: Sequence[list[int]] | np.ndarray) -> Locate:
        """Returns what finds the rows' files, given `look_up` of each row."""
        counts = np.fromiter(map(len, numbers), np.int64, len(numbers))
        files = np.fromiter((number for row in numbers for number in row), np.int64)
        places = np.frombuffer(self._places, np.int64).reshape(-1, len(_NOWHERE))[files]
        return functools.partial(_locate, tuple(self._tars), places, np.cumsum(counts) - counts)


def _locate(tars: Sequence[str], places: np.ndarray, firsts: np.ndarray, row: int, place: int, path: str) -> str:
    tar, start, size, checksum = places[firsts[row] + place].tolist()
    return path if tar < 0 else tar_locator(tars[tar], start, size, checksum, path)
