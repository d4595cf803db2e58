"""What `mmpre check` says about one row."""

import dataclasses
import re
import sys

from mmpre import storage
from mmpre.core.steps import kind_of
from mmpre.errors import MediaError
from mmpre.pipeline.bad_rows import row_error
from mmpre.sources.problems import Problem
from mmpre.sources.rows import PATH_SEPARATOR, Rows

ERROR, WARNING = "error", "warning"

# A kernel passes on only a MediaError's text. These are the ones that a survey of the same files may not raise again.
_MEDIA_KINDS_BY_PHRASE = {
    "limit": r"raise MMPRE_MAX_\w+\.$",
    "no_audio": r"^it has no sound",
    "no_video": r"^it has no video",
    "bad_range": r"^the time range |^no frame starts between ",
    "bad_annotation": r"(that was annotated|Correct or remove the row)\.$",
    "not_media": r", not an image|^is not an image",
    "missing": r"^is missing",
    "truncated": r"^is truncated|^its sound ends before",
    "corrupt": r"^is corrupt",
}
_LAST_SENTENCE = re.compile(r"(.*[.?]) ([A-Z].*)", re.DOTALL)


@dataclasses.dataclass(frozen=True, slots=True)
class Finding:
    """One problem of one row.

    Attributes:
        severity: ERROR if the row is bad, or WARNING if it is usable but may be a mistake.
        kind: One stable word for scripts.
        line: Where the row stands in the manifest, as in `Rows.lines`.
        id: The row's id, or "" if the row could not be read.
        file: The file at fault, joined to the root; or "" if the row names none.
        cause: What was found.
        remedy: What to do.
    """

    severity: str
    kind: str
    line: int
    id: str
    file: str
    cause: str
    remedy: str


def of_row(rows: Rows, row: int, severity: str, kind: str, cause: str, remedy: str, file: str = "") -> Finding:
    """Returns a finding about `file`, by default the row's first."""
    first = rows.columns["path"][row].partition(PATH_SEPARATOR)[0]
    # A wrong root gives a million rows the same cause.
    texts = sys.intern(cause), sys.intern(remedy)
    return Finding(severity, kind, int(rows.lines[row]), rows.columns["id"][row], file or locate(rows, first), *texts)


def of_problem(rows: Rows, problem: Problem) -> Finding:
    """Returns the finding for a row that the manifest's reader left out."""
    return Finding(ERROR, problem.kind, problem.line, "", locate(rows, problem.path), problem.cause, problem.remedy)


def of_error(rows: Rows, row: int, error: str, fault: MediaError | None = None, severity: str = ERROR) -> Finding:
    """Returns the finding for an example's `error`. `fault` is what reading the row's files raises, if anything."""
    located = row_error(rows, row, error)
    message = located.cause.removesuffix(f" ({rows.where(row)})")
    parts = _LAST_SENTENCE.fullmatch(message)
    cause, remedy = parts.groups() if parts else (message, "Correct or remove the row.")
    kind = _kind(error, message, fault)
    return of_row(rows, row, severity, kind, cause, remedy, located.path if rows.columns["path"][row] else "")


def _kind(error: str, message: str, fault: MediaError | None) -> str:
    if fault is not None and (error.startswith(f"{fault.path}: ") or fault.cause in error):
        return fault.kind
    if message == error:  # It names no file, so it is a step's own.
        return kind_of(error) or "rejected"
    by_phrase = (kind for kind, phrase in _MEDIA_KINDS_BY_PHRASE.items() if re.search(phrase, message))
    return kind_of(error) or next(by_phrase, "unreadable")


def locate(rows: Rows, path: str) -> str:
    """Returns a path of the manifest joined to its root."""
    return storage.join(rows.root, path) if path and "://" not in path else path
