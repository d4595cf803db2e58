"""Where the media lie that are ranges of larger files. Any manifest may name a tar's as `SHARD.tar/MEMBER`."""

import array
import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError, MediaError
from mmpre.media.locators import RANGE_PREFIX, TAR_PREFIX, file_checksum, find_path, range_locator
from mmpre.media.video import frame_sequences
from mmpre.sources.problems import RowError, show
from mmpre.sources.rows import Locate, as_paths
from mmpre.sources.webdataset import tar_frames, tar_index
from mmpre.sources.webdataset.tar_scanner import Member, member_name

_INSIDE = re.compile(r"(?<=\.tar)/", re.IGNORECASE)
_UNTIDY = re.compile(r"[\x00-\x1f\x7f\\\ud800-\udfff]")
# A TFRecord may have any name, but the names of its media hold their record's checksum.
_CHECKSUM = re.compile(r"-[0-9a-f]{8}(?:[/\0']|$)")
_IN_TABLE = re.compile(rf"(.*?\.(?:parquet|arrow)(?=/[0-9]+/)|.*?(?=/[0-9]+/[\w.]+{_CHECKSUM.pattern}))")
_NOWHERE = (-1, 0, 0, 0)


def split_path(path: str) -> tuple[str, str]:
    """Returns the tar and the member that a path seems to name; the member is "" if there is none."""
    tar, *member = _INSIDE.split(path, maxsplit=1)
    return tar, "".join(member)


def _leads_inside(paths: str) -> bool:
    return any(suffix in paths for suffix in (".tar/", ".parquet/", ".arrow/")) or bool(_CHECKSUM.search(paths))


def embedded_name(*parts: object) -> str:
    """Returns a path for embedded media, such as FILE/ROW/COLUMN, that readers leave as it is when they tidy paths."""
    return unicodedata.normalize("NFC", _UNTIDY.sub("_", "/".join(map(str, parts))).strip())


class Places:
    """Where embedded media and the members of tars lie, by their paths as a table's cells have them.

    Attributes:
        of_file: Returns the places of the media in a Parquet, Arrow or TFRecord file.
    """

    def __init__(self) -> None:
        self.of_file: Callable[[str], Places] | None = None
        self._files: list[tuple[str, str]] = []  # Each with the prefix of its locators.
        self._written: dict[str, str] = {}  # Each tar's path, by what the manifest calls it.
        self._with_clips: set[str] = set()
        self._numbers: dict[str, int] = {}
        self._places = array.array("q", _NOWHERE)

    def __bool__(self) -> bool:
        return bool(self._files)

    def add(self, written: str, path: str, members: Iterable[Member]) -> None:
        """Takes note of the tar at `path`, which the manifest calls `written`."""
        storage.note("status", path)  # Its index was read by another thread.
        for name, start, size, checksum, text in members:
            if text is None:
                self._numbers[f"{written}/{name}"] = len(self._places) // len(_NOWHERE)
                self._places.extend((len(self._files), start, size, checksum))
        self._files.append((TAR_PREFIX, storage.absolute(path)))
        self._written[written] = path

    def add_clips(self, written: str, path: str, clips: dict[str, tar_frames.FrameClip]) -> None:
        """Takes note of a tar's clips that are separate frames."""
        self._with_clips.add(written)
        if clips:
            index, ranges = tar_frames.index_clips(path, clips)
            named = ((f"{written}/{key}{tar_frames.SUFFIX}", start, size) for key, start, size in ranges)
            self.add_ranges(index, named, frame_sequences.PREFIX)

    def add_ranges(self, path: str, ranges: Iterable[tuple[str, int, int]], prefix: str = RANGE_PREFIX) -> None:
        """Takes note of media that are embedded in the file at `path`: a source, or its local copy.

        Args:
            path: The file. Its media become bad rows if it changes later.
            ranges: For each, the path that stands for it in the cells (see `embedded_name`), its start and its size.
            prefix: That of a registered scheme, if the bytes are no media file as they are.
        """
        checksum = file_checksum(path)
        for name, start, size in ranges:
            self._numbers[name] = len(self._places) // len(_NOWHERE)
            self._places.extend((len(self._files), start, size, checksum))
        self._files.append((prefix, storage.absolute(path)))

    def update(self, other: "Places", folder: str) -> None:
        """Takes over the places of another table, whose paths get `folder` before them."""
        places = np.frombuffer(other._places, np.int64).reshape(-1, len(_NOWHERE))[1:].copy()
        places[:, 0] += len(self._files)
        before = len(self._places) // len(_NOWHERE) - 1
        numbers = {storage.join(folder, name): before + at for name, at in other._numbers.items()}
        for name in numbers.keys() & self._numbers.keys():
            ours, theirs = self._places[4 * self._numbers[name]], other._places[4 * (numbers[name] - before)]
            if (one := self._files[ours][1]) != (another := other._files[theirs][1]):
                raise ManifestError(f"{one} and {another} both hold {show(name)}. Rename one of the files.")
        self._numbers |= numbers
        self._written |= {storage.join(folder, tar): path for tar, path in other._written.items()}
        self._places.frombytes(places.tobytes())
        self._files += other._files

    def add_named(self, root: str, columns: Sequence[np.ndarray]) -> None:
        """Takes note of every tar, Parquet, Arrow or TFRecord file into which a path in these columns leads."""
        cells = (cell for column in columns if _leads_inside("\0".join(map(str, column)).lower()) for cell in column)
        paths = [path for cell in cells for path in as_paths(cell) if path not in self._numbers]
        for file in sorted({match[1] for match in map(_IN_TABLE.match, paths) if match}):
            if self.of_file and storage.exists(path := storage.join(root, file)) and not storage.is_folder(path):
                self.update(self.of_file(path), os.path.dirname(file))
        parts = map(split_path, paths)
        found = {}
        for tar in sorted({tar for tar, member in parts if member} - self._written.keys()):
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
        if tar not in self._with_clips:
            self.add_clips(tar, self._written[tar], tar_frames.find_clips(tar_index.read_index(self._written[tar])))
        key = member_name(member).rstrip("/").removesuffix(tar_frames.SUFFIX)
        if number := self._numbers.get(f"{tar}/{key}{tar_frames.SUFFIX}"):
            return number
        remedy = "Write the name as `tar --list` shows it, with its suffix."
        raise RowError("bad_path", f"{tar} has no media file {show(member)}.", remedy)

    def locator(self, numbers: Sequence[list[int]] | np.ndarray) -> Locate:
        """Returns what finds the rows' files, given `look_up` of each row."""
        counts = np.fromiter(map(len, numbers), np.int64, len(numbers))
        files = np.fromiter((number for row in numbers for number in row), np.int64)
        places = np.frombuffer(self._places, np.int64).reshape(-1, len(_NOWHERE))[files]
        return functools.partial(_locate, tuple(self._files), places, np.cumsum(counts) - counts)


def _locate(
    files: Sequence[tuple[str, str]], places: np.ndarray, firsts: np.ndarray, row: int, place: int, path: str
) -> str:
    file, start, size, checksum = places[firsts[row] + place].tolist()
    if file < 0:
        return path
    prefix, tar = files[file]
    return range_locator(prefix, tar, start, size, checksum, path)
