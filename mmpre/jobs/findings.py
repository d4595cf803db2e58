"""What `mmpre check` says about one row."""

import dataclasses
import re
import sys

from mmpre import storage
from mmpre.errors import MediaError
from mmpre.manifests.problems import Problem
from mmpre.manifests.rows import PATH_SEPARATOR, Rows
from mmpre.pipeline.bad_rows import row_error

ERROR, WARNING = "error", "warning"

# A step passes on only its message, so that is where its kind comes from. The first match counts.
_KINDS_BY_PHRASE = {
    "no_audio": r"^it has no sound",
    "no_video": r"^it has no video",
    "bad_range": r"^the time range |^no frame starts between ",
    "bad_offset": r"with an offset of .* does not fit|only one of offset_sec",
    "too_short": r"^it is too short|^it has \d+ frames, but|^its sound does not last|^the list gives it \d+ frames",
    "too_small": r"picture \(width x height\) is too small",
    "too_large": r"SEQUENCE_LENGTH|MAX_OBJECTS|max_sentences",
    "bad_label": r"^it has no label|^its label ",
    "bad_text": r"^it has no sentence",
    "bad_annotation": r"that (was annotated|they were made for)|Correct its segmentation|Correct or remove the row",
    "not_media": r", not an image|^is not an image",
    "truncated": r"^is truncated|^its sound ends before",
    "corrupt": r"^is corrupt",
    "limit": r"MMPRE_MAX_",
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
    if fault is not None and (error.startswith(f"{fault.path}: ") or fault.cause in error):
        kind = fault.kind
    else:
        kind = next((kind for kind, phrase in _KINDS_BY_PHRASE.items() if re.search(phrase, message)), "rejected")
    parts = _LAST_SENTENCE.fullmatch(message)
    cause, remedy = parts.groups() if parts else (message, "Correct or remove the row.")
    return of_row(rows, row, severity, kind, cause, remedy, located.path if rows.columns["path"][row] else "")


def locate(rows: Rows, path: str) -> str:
    """Returns a path of the manifest joined to its root."""
    return storage.join(rows.root, path) if path and "://" not in path else path
