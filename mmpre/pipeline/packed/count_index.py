"""The count index: each row's counts, kept in the user's cache folder.

It is stored in parts. Processes that start together each count some of them, and a count that was interrupted goes on
where it stopped. A part has a stamp of each row's files, and is counted again where those have changed.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import logging
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Mapping

import numpy as np
from tqdm import tqdm

import mmpre
from mmpre import limits, storage
from mmpre.core.packers import Budget
from mmpre.pipeline import feed
from mmpre.pipeline.packed.counter import BAD, Counter
from mmpre.sources.rows import Rows
from mmpre.sources.stored import local_copies

VERSION = 1
DIGEST_LENGTH = 8
_PART_ROWS = 8192
# How many rows each start checks: by their files' stamps, on a disk or in a bucket, and by counting them again.
_STAMPED_ROWS, _STAMPED_REMOTE_ROWS, _PROBED_ROWS = 20_000, 16, 16
_logger = logging.getLogger("mmpre")

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Counts:
    """A split's counts.

    Attributes:
        budgets: The packer's.
        sizes: int32 [rows, budgets]: the most that each row takes of each budget, or BAD.
        has_loss: Whether any row has a token with a loss.
        depend_on_seed: Whether other seeds would give other counts.
        folder: Where they are kept.
    """

    budgets: Mapping[str, Budget]
    sizes: np.ndarray
    has_loss: bool
    depend_on_seed: bool
    folder: str

    @functools.cached_property
    def good(self) -> np.ndarray:
        """Bool [rows]."""
        return self.sizes[:, 0] != BAD

    @functools.cached_property
    def digest(self) -> str:
        """Stands for the counts in a state or an export."""
        return hashlib.blake2b(self.sizes.astype("<i4").tobytes(), digest_size=DIGEST_LENGTH // 2).hexdigest()

    def earlier(self, digest: str) -> "Counts | None":
        """Returns the counts of that digest, if the same rows had them here before some of their files changed."""
        if digest == self.digest:
            return self
        stored = _load(os.path.join(self.folder, f"{digest}.npz")) if re.fullmatch(r"\w+", digest) else None
        return None if stored is None else dataclasses.replace(self, sizes=stored["sizes"])


def counts_of(member: feed.Member) -> Counts:
    """Returns a member's counts, counting only the rows that have not been counted before."""
    index = _Index(member)
    counts = index.read()
    # A step's code may have changed, which no fingerprint shows.
    probed = _spread(np.arange(len(member.rows)), _PROBED_ROWS)
    if index.has_reused and not np.array_equal(index.counter.count(probed), counts[probed]):
        counts = index.read(afresh=True)
    sizes = np.ascontiguousarray(counts[:, :-1])
    varies = not np.array_equal(index.counter.count(probed, variant=1)[:, :-1], sizes[probed])
    result = Counts(index.counter.budgets, sizes, bool((counts[:, -1] > 0).any()), varies, index.folder)
    if not os.path.exists(path := os.path.join(index.folder, f"{result.digest}.npz")):
        index.save(path, sizes=sizes)
    return result


class _Index:
    """The stored parts of one split under one recipe."""

    def __init__(self, member: feed.Member) -> None:
        self._rows = rows = member.rows
        self.counter, self.has_reused, self._can_save = Counter(member), False, True
        data = rows.fingerprint, rows.root, rows.manifest if rows.locate else "", member.name, member.recipe.split
        key = local_copies.digest(
            dict(self.counter.fingerprint.inputs), data, repr(limits.current()), mmpre.__version__
        )
        self.folder = os.path.join(local_copies.folder("counts"), f"{key}.v{VERSION}")

    def read(self, *, afresh: bool = False) -> np.ndarray:
        """Returns what `Counter.count` does for all the rows."""
        rows, parts = self._rows, dict[int, np.ndarray]()
        starts = range(0, len(rows), _PART_ROWS)
        interval = 0.2 if sys.stderr.isatty() else 10  # A log file needs few lines.
        with tqdm(desc="counting tokens", total=len(rows), unit=" rows", delay=2, mininterval=interval) as bar:
            for waits in (False, True):  # First the parts that no other process is busy with.
                for start in (start for start in starts if start not in parts):
                    path = os.path.join(self.folder, f"part-{start}.npz")
                    with local_copies.turn(path, rows.manifest, wait=waits) as is_alone:
                        if is_alone or waits:
                            numbers = np.arange(start, min(start + _PART_ROWS, len(rows)))
                            parts[start] = self._part(path, numbers, None if afresh else _load(path), bar)
        return np.concatenate([parts[start] for start in starts])

    def _part(self, path: str, numbers: np.ndarray, stored: Arrays | None, bar: tqdm) -> np.ndarray:
        if stored is None or stored["counts"].shape != (len(numbers), len(self.counter.budgets) + 1):
            stamps = _stamps(self._rows, numbers)
            counts = self.counter.count(numbers, advance=bar.update)
        else:
            self.has_reused, counts, stamps = True, stored["counts"], stored["stamps"]
            changed = self._changed(numbers, stamps, counts[:, 0] == BAD)
            bar.update(len(numbers) - len(changed))
            if not len(changed):
                return counts
            stamps[changed] = _stamps(self._rows, numbers[changed])
            counts[changed] = self.counter.count(numbers[changed], advance=bar.update)
        self.save(path, counts=counts, stamps=stamps)
        return counts

    def _changed(self, numbers: np.ndarray, stamps: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
        """Returns the places of the rows to count again. If a sample of a part is unchanged, so is the rest."""
        places, is_remote = np.arange(len(numbers)), storage.is_remote(self._rows.root)
        share = -(-(_STAMPED_REMOTE_ROWS if is_remote else _STAMPED_ROWS) * len(numbers) // len(self._rows))
        sample = np.union1d(_spread(places, share), _spread(places[is_bad], share))
        if np.array_equal(_stamps(self._rows, numbers[sample]), stamps[sample]):
            return places[:0]
        return places[_stamps(self._rows, numbers) != stamps]

    def save(self, path: str, **arrays: np.ndarray) -> None:
        """Writes a file, or warns once that the folder cannot be written."""
        if not self._can_save:
            return
        data = io.BytesIO()
        np.savez(data, allow_pickle=False, **arrays)
        try:
            with storage.write_atomic(path) as file:
                file.write(data.getbuffer())
        except OSError as error:
            self._can_save = False
            _logger.warning(
                "%s: is counted on every start, as its counts cannot be saved (%s). Set XDG_CACHE_HOME to a folder "
                "that can be written and has free space.",
                *(self._rows.manifest, error),
            )


def _load(path: str) -> Arrays | None:
    """Returns None if the file is absent or damaged."""
    try:
        with open(path, "rb") as file, np.load(file) as stored:
            return dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def _spread(values: np.ndarray, count: int) -> np.ndarray:
    """Returns at most `count` of the values, the same ones each time."""
    return values if len(values) <= count else np.sort(np.random.RandomState(0).choice(values, count, replace=False))


def _stamps(rows: Rows, numbers: np.ndarray) -> np.ndarray:
    """Returns uint32 [n], which changes when one of a row's files does."""
    found = ([(path, _stamp(path)) for _, path in rows.files(row)] for row in numbers.tolist())
    return np.array([zlib.crc32(ascii(files).encode()) for files in found], np.uint32)


def _stamp(path: str) -> object:
    with contextlib.suppress(OSError, ValueError):
        if storage.is_remote(path):
            return storage.stamp(path)
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns, status.st_mode
    return None
