"""What is wrong with single rows: raised at the first, or collected for a report."""

import contextlib
import contextvars
import dataclasses
import logging
import reprlib
from collections.abc import Iterator

from mmpre.errors import ManifestError

logger = logging.getLogger("mmpre")

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlist, _BRIEF.maxlevel = 100, 12, 3


@dataclasses.dataclass(frozen=True)
class Problem:
    """One bad row of a manifest.

    Attributes:
        manifest: The file that holds the row.
        line: Its line, or its entry in a JSON document, from 1.
        path: The media file that the row names, as written, or "" if that is not known.
        kind: One word for scripts: "bad_row", "bad_path", "bad_split", "bad_label", "bad_number", "bad_range",
            "bad_offset", "bad_text" or "bad_annotation".
        cause: What was found, as a sentence.
        remedy: What to do, as a sentence.
        sample: The row's shard and key, if it is a sample of a tar, which has no lines to look up.
        part: "FILE:LINE", if the manifest consists of several files.
    """

    manifest: str
    line: int
    path: str
    kind: str
    cause: str
    remedy: str
    sample: str = ""
    part: str = ""

    def __str__(self) -> str:
        sample = f" {self.sample}:" if self.sample else ""
        place = self.part or f"{self.manifest}:{self.line}"
        return f"{place}:{sample} {self.cause} {self.remedy}"


class RowError(Exception):
    """Raised by code that reads one row and does not know where the row stands. `Table.map` reports it."""

    def __init__(self, kind: str, cause: str, remedy: str) -> None:
        super().__init__(kind, cause, remedy)
        self.kind, self.cause, self.remedy = kind, cause, remedy


class EmptySplitError(ManifestError):
    """The manifest has rows, but none in the split that was asked for."""


_collection: contextvars.ContextVar[tuple[list[Problem], set[tuple[str, int]]] | None]
_collection = contextvars.ContextVar("collection", default=None)


@contextlib.contextmanager
def collect_problems() -> Iterator[list[Problem]]:
    """Makes readers called in this block, on this thread, leave bad rows out and list them instead of raising.

    The list holds the first problem of each line, and is sorted when the block ends. A fault of the whole file, such
    as a missing column, is still raised.
    """
    problems: list[Problem] = []
    token = _collection.set((problems, set()))
    try:
        yield problems
    finally:
        _collection.reset(token)
        problems.sort(key=lambda problem: (problem.manifest, problem.line))


@contextlib.contextmanager
def raising_problems() -> Iterator[None]:
    """Suspends collecting. A class list or offsets file that lost a row would change the meaning of good rows."""
    token = _collection.set(None)
    try:
        yield
    finally:
        _collection.reset(token)


def is_collecting() -> bool:
    """Says whether `collect_problems` is in force."""
    return _collection.get() is not None


def report(problem: Problem) -> None:
    """Raises ManifestError, or notes the problem if `collect_problems` is in force."""
    collection = _collection.get()
    if collection is None:
        raise ManifestError(str(problem)) from None
    problems, seen = collection
    if (problem.manifest, problem.line) not in seen:
        seen.add((problem.manifest, problem.line))
        problems.append(problem)


def show(value: object) -> str:
    """Returns a value for a message: quoted, on one line, and short."""
    text = _BRIEF.repr(value)
    return text if len(text) <= 200 else f"{text[:197]}..."
