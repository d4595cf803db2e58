"""What happens to a row that a step could not use: it is raised, or logged and counted."""

import collections
import dataclasses
import logging
import re
import threading

import numpy as np

from mmpre.errors import ConfigError, DataError, MediaError, check_choice
from mmpre.records.stored_media import HIDDEN
from mmpre.sources.rows import PATH_SEPARATOR, Rows

# The `error` of a slot that only pads a batch. Kernels skip it like any bad row, but it is nobody's fault.
PADDING = "<padding>"

_logger = logging.getLogger("mmpre")


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """Skipping stops when over `max_share` of the last `recent_rows` rows are bad, and at least `min_rows` are."""

    max_share: float = 0.5
    min_rows: int = 20
    recent_rows: int = 200

    def __post_init__(self) -> None:
        if not isinstance(self.max_share, int | float) or not 0 <= self.max_share <= 1:
            raise ConfigError(f"recipe.max_bad_share must be a number in 0..1, not {self.max_share!r}.")
        whole = isinstance(self.min_rows, int) and isinstance(self.recent_rows, int)
        if not whole or not 1 <= self.min_rows <= self.recent_rows:
            raise ConfigError(
                "recipe.min_bad_rows and recipe.recent_rows must be whole numbers, the first from 1 to the second; "
                f"they are {self.min_rows!r} and {self.recent_rows!r}."
            )


def row_error(rows: Rows, row: int, cause: str) -> MediaError:
    """Returns the error for a bad row, naming its file, its cause and its line in the manifest."""
    cells = rows.take(np.array([row]))
    files = [path for name in rows.file_columns for path in _visible(cells[name][0]).split(PATH_SEPARATOR) if path]
    cause = _visible(cause)
    # A kernel's cause starts with the file that it opened, which may be the row's with a suffix added.
    path = next((path for path in files if cause.startswith(path)), files[0] if files else cells["id"][0])
    if cause.startswith(path) and ": " in cause[len(path) :]:
        suffix, _, cause = cause[len(path) :].partition(": ")
        path += suffix
    return MediaError(path, f"{cause} ({rows.where(row)})", "bad_row")


def _visible(text: str) -> str:
    """Leaves out the part of a cache's locators that is not the file's name."""
    return re.sub(f"{HIDDEN}[^{HIDDEN}]*{HIDDEN}", "", text)


class Monitor:
    """Applies `on_error` to one rank's rows as they pass.

    Args:
        quiet: Leaves skipped rows out of the log, for rows that were reported before.

    Attributes:
        skipped: How many bad rows it has let through.
    """

    def __init__(self, on_error: str | None, split: str, tolerance: Tolerance, *, quiet: bool = False) -> None:
        on_error = on_error or ("skip" if split == "train" else "raise")
        check_choice("on_error", on_error, ("skip", "raise"))
        self.skipped = 0
        self._raises = on_error == "raise"
        self._tolerance, self._quiet = tolerance, quiet
        self._recent: collections.deque[bool] = collections.deque(maxlen=tolerance.recent_rows)
        self._lock = threading.Lock()

    def observe(self, rows: Rows, row: int, cause: str) -> None:
        """Takes note of a slot, whose `cause` is "" if it is good."""
        if not cause:
            self._recent.append(False)
        elif cause != PADDING:
            self.report(row_error(rows, row, cause))

    def report(self, error: DataError) -> None:
        """Raises the error, or logs it and raises only if too many rows are bad."""
        if self._raises:
            raise error
        if not self._quiet:
            _logger.warning("Skipped %s", error)
        with self._lock:
            self.skipped += 1
            self._recent.append(True)
            recent = list(self._recent)
        bad = sum(recent)
        if bad >= self._tolerance.min_rows and bad > self._tolerance.max_share * len(recent):
            raise DataError(
                f"{bad} of the last {len(recent)} rows were bad, the latest {error}. If the root is right, find them "
                "all with `mmpre check`, or allow more with the gin binding recipe.max_bad_share."
            )
