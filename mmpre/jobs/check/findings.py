"""What `mmpre check` says about one row."""

import dataclasses
import sys

from mmpre import storage
from mmpre.core.rejection import Rejection
from mmpre.errors import shorten
from mmpre.pipeline import bad_rows
from mmpre.sources.problems import Problem
from mmpre.sources.rows import Rows

ERROR, WARNING = "error", "warning"
_MAX_TEXT_LENGTH = 1000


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
    first = next((path for _, path in rows.named_files(row)), "")
    # A wrong root gives a million rows the same cause.
    texts = sys.intern(cause), sys.intern(remedy)
    name, file = (shorten(text, _MAX_TEXT_LENGTH) for text in (rows.columns["id"][row], file or locate(rows, first)))
    return Finding(severity, kind, int(rows.lines[row]), name, file, *texts)


def of_problem(rows: Rows, problem: Problem) -> Finding:
    """Returns the finding for a row that the manifest's reader left out."""
    file, cause = (shorten(text, _MAX_TEXT_LENGTH) for text in (locate(rows, problem.path), problem.cause))
    return Finding(ERROR, problem.kind, problem.line, "", file, cause, problem.remedy)


def of_rejection(rows: Rows, row: int, rejection: Rejection, severity: str = ERROR) -> Finding:
    """Returns the finding for a row that a step rejected, or whose file cannot be read."""
    found = bad_rows.locate(rows, row, rejection)
    remedy = found.remedy or "Correct or remove the row."
    return of_row(rows, row, severity, found.kind, found.cause, remedy, found.file)


def locate(rows: Rows, path: str) -> str:
    """Returns a path of the manifest joined to its root."""
    return storage.join(rows.root, path) if path and "://" not in path else path
