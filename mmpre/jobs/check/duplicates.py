"""Rows that repeat each other, within a split and across splits.

Rows are compared by 64-bit hashes in arrays, so that a million stay small. Only the clashes are looked at one by one.

One file may rightly have many rows: time ranges, fixed offsets, captions or sentences. These are reported:
- "duplicate_id": an error for equal rows, or one id for different files. A warning for one given id on different rows
  of a file.
- "duplicate_file", "conflicting_label": warnings for the same data under two ids, or with two labels.
- "split_leak": an error for a file in two splits, with overlapping time ranges and the same text or annotations.
- "shared_file": a warning for any other file in two splits.

Local files are compared by what a name leads to, and those in a bucket by their normalised names.
"""

import contextlib
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from mmpre import storage
from mmpre.errors import MediaError
from mmpre.jobs.check.findings import ERROR, WARNING, Finding, locate, of_row
from mmpre.media.locators import find_path
from mmpre.media.suffixes import CLIP_SUFFIXES, IMAGE_SUFFIXES
from mmpre.sources import filenames
from mmpre.sources.problems import show
from mmpre.sources.rows import Rows, as_paths


def find_duplicates(rows: Rows, others: Mapping[str, Rows]) -> Iterator[Finding]:
    """Yields the repeats among `rows`, and their leaks into `others`, whose keys say what each is in a message."""
    files = _Files(rows)
    yield from _repeats(files)
    for name, other in others.items():
        yield from _leaks(files, _Files(other), name)


class _Files:
    """Every file in the main file column: the row that names it (`owners`), and what it is however spelled (`keys`)."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.column = "path" if "path" in rows.media else next(iter(rows.media), "")
        cells = rows.columns[self.column] if self.column else [""] * len(rows)
        counts = np.fromiter((len(as_paths(cell)) for cell in cells), np.int64, len(cells))
        self.owners = np.repeat(np.arange(len(cells)), counts)
        self.paths = [path for cell in cells for path in as_paths(cell)]
        self.keys = _hashes(_identity(locate(rows, path)) for path in self.paths)

    def by_row(self) -> np.ndarray:
        """Returns a hash of each row's files, in their order."""
        places = np.arange(len(self.owners)) - np.searchsorted(self.owners, self.owners)
        combined = np.zeros(len(self.rows), np.int64)
        np.add.at(combined, self.owners, self.keys * (2 * places + 1))
        return combined


def _identity(path: str) -> object:
    """Returns the same value for all spellings of a file, and for links to it. A bucket is not asked."""
    if "://" not in path:
        with contextlib.suppress(MediaError):
            found = path if os.path.exists(path) else find_path(path, CLIP_SUFFIXES + IMAGE_SUFFIXES)[0]
            with storage.reporting(found):
                status = os.stat(found)
            # Some mounted file systems have no inode numbers.
            return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(found)
    name = unicodedata.normalize("NFC", os.path.normpath(path))
    return filenames.without_suffix(name) if name.lower().endswith(CLIP_SUFFIXES) else name


def _hashes(values: Iterable[object]) -> np.ndarray:
    return np.fromiter(map(hash, values), np.int64)


def _row_hashes(*columns: np.ndarray) -> np.ndarray:
    # NaN is unequal to itself, but its bits are not.
    hashable = (each.view(np.int64) if each.dtype == np.float64 else each for each in columns)
    return _hashes(zip(*(map(repr, each) if each.dtype == object else each for each in hashable), strict=True))


def _firsts(*columns: np.ndarray) -> np.ndarray:
    """Returns for each row the first one that has the same values."""
    _, first, inverse = np.unique(_row_hashes(*columns), return_index=True, return_inverse=True)
    return first[inverse]


def _repeats(files: _Files) -> Iterator[Finding]:
    rows, columns = files.rows, files.rows.columns
    ids, own, file_keys = columns["id"], np.arange(len(rows)), files.by_row()
    labels = columns.get("label", np.zeros(len(rows), np.int64))
    others = (each for name, each in columns.items() if name not in ("id", files.column, "label"))
    content = _row_hashes(file_keys, *others)
    same_id, same_input, same_row = _firsts(ids), _firsts(content), _firsts(ids, content, labels)
    for row in np.flatnonzero((same_id != own) | (same_input != own)).tolist():
        # Without an id column, the many rows of one file all have its name as their id.
        paths = (path for name, path in rows.named_files(row) if name == files.column)
        is_named = ids[row] != unicodedata.normalize("NFC", "|".join(paths))
        if same_row[row] != row:
            cause = f"the row, with the id {show(ids[row])}, is a duplicate of line {rows.lines[same_row[row]]}."
            yield of_row(rows, row, ERROR, "duplicate_id", cause, "Delete it, or if it is meant give it its own id.")
        elif same_id[row] != row and is_named:
            severity = WARNING if file_keys[same_id[row]] == file_keys[row] else ERROR
            cause = f"the id {show(ids[row])} is a duplicate of the one on line {rows.lines[same_id[row]]}."
            yield of_row(rows, row, severity, "duplicate_id", cause, "Give each row its own id.")
        elif same_input[row] != row:
            differs = repr(labels[same_input[row]]) != repr(labels[row])
            cause = f"line {rows.lines[same_input[row]]} has the same data{', with another label' if differs else ''}."
            kind = "conflicting_label" if differs else "duplicate_file"
            yield of_row(rows, row, WARNING, kind, cause, "Keep one of them, unless both are meant.")


def _leaks(ours: _Files, theirs: _Files, name: str) -> Iterator[Finding]:
    order = np.argsort(theirs.keys, kind="stable")
    low, high = (np.searchsorted(theirs.keys[order], ours.keys, side) for side in ("left", "right"))
    if (low == high).all():
        return
    (start, end, notes), (their_start, their_end, their_notes) = _extents(ours), _extents(theirs)
    for entry in np.flatnonzero(low < high).tolist():
        row, rivals = int(ours.owners[entry]), theirs.owners[order[low[entry] : high[entry]]]
        overlaps = (their_start[rivals] < end[row]) & (start[row] < their_end[rivals])
        same = overlaps & (their_notes[rivals] == notes[row])
        cause = f"the same file is in {name} too, on line {theirs.rows.lines[rivals[same.argmax()]]}"
        if same.any():
            finding = (ERROR, "split_leak", f"{cause}.", "Keep it in one split only.")
        else:
            cause += ", with other annotations." if overlaps.any() else ", with another time range."
            finding = (WARNING, "shared_file", cause, "Scores may come out too high; if that matters, split by file.")
        yield of_row(ours.rows, row, *finding, locate(ours.rows, ours.paths[entry]))


def _extents(files: _Files) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's start and end in its file, and a hash of its text: captions, sentences, masks or objects."""
    rows, ignored = files.rows, ("id", files.column, *files.rows.kept)
    absent = np.full(len(rows), np.nan)
    texts = [each for name, each in sorted(rows.columns.items()) if each.dtype == object and name not in ignored]
    start = np.nan_to_num(rows.columns.get("start_seconds", absent), nan=0)
    return start, np.nan_to_num(rows.columns.get("end_seconds", absent), nan=np.inf), _row_hashes(absent, *texts)
