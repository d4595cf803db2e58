"""What happens to a row that a step could not use: it is raised, or logged and counted."""

import collections
import dataclasses
import logging
import re
import threading
from collections.abc import Iterable

from mmpre.core.rejection import PADDING, Rejection
from mmpre.errors import ConfigError, DataError, MediaError, check_choice
from mmpre.records.stored_media import HIDDEN
from mmpre.sources.rows import Rows

_LEAST_ALL_BAD = 3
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


def locate(rows: Rows, row: int, rejection: Rejection) -> Rejection:
    """Returns a row's rejection with its file named as users know it. One without a file gets the row's first."""
    if not rejection.file:
        files = [_visible(path) for _, path in rows.files(row)]
        # Plain text, as in an export of version 0.1, may start with the file.
        for file in files:
            if rejection.cause.startswith(f"{file}: "):
                return Rejection("unreadable", file, rejection.cause.removeprefix(f"{file}: "), rejection.remedy)
        rejection = dataclasses.replace(rejection, file=files[0] if files else "")
    return dataclasses.replace(rejection, file=_visible(rejection.file))


def as_error(rows: Rows, row: int, error: str) -> MediaError:
    """Returns the exception for an example's `error`, naming its file, its cause and its line in the manifest."""
    found = locate(rows, row, Rejection.decode(_visible(error)))
    return MediaError(found.file or rows.cells(row)["id"], f"{found.message} ({rows.where(row)})", found.kind)


def as_dropped_error(error: str) -> MediaError:
    """Returns the exception for an entry of `dropped`, whose row is not at hand."""
    found = Rejection.decode(_visible(error))
    return MediaError(found.file or "a packed example", found.message, found.kind)


def packed_outcomes(error: str, assigned: Iterable[int], dropped: Iterable[str]) -> list[tuple[int, str]]:
    """Returns each row of a `pack=True` sequence with its cause: its own, else the whole sequence's `error` or ""."""
    return [(int(row), cause or error) for row, cause in zip(assigned, dropped, strict=True) if row >= 0]


def _visible(text: str) -> str:
    """Leaves out the part of a cache's locators that is not the file's name."""
    return re.sub(f"{HIDDEN}[^{HIDDEN}]*{HIDDEN}", "", text)


class Monitor:
    """Applies `on_error` to one rank's rows as they pass. The tolerance holds for them all, and for each member's.

    Args:
        share: The part of an epoch's rows that this rank sees.
        quiet: Leaves skipped rows out of the log, for rows that were reported before.

    Attributes:
        skipped: How many bad rows it has let through.
    """

    def __init__(
        self, on_error: str | None, split: str, tolerance: Tolerance, *, share: float = 1.0, quiet: bool = False
    ) -> None:
        on_error = on_error or ("skip" if split == "train" else "raise")
        check_choice("on_error", on_error, ("skip", "raise"))
        self.skipped = 0
        self._raises = on_error == "raise"
        self._tolerance, self._share, self._quiet = tolerance, share, quiet
        # Whether each recent row was bad: under None for all, and under its `Rows` for each member.
        self._recent: dict[Rows | None, collections.deque[bool]] = collections.defaultdict(
            lambda: collections.deque(maxlen=tolerance.recent_rows)
        )
        self._lock = threading.Lock()

    def observe(self, rows: Rows, row: int, cause: str) -> None:
        """Takes note of a slot, whose `cause` is "" if it is good."""
        if not cause:
            self._note(False, rows)
        elif cause != PADDING:
            self.report(as_error(rows, row, cause), rows)

    def report(self, error: DataError, rows: Rows | None = None) -> None:
        """Raises the error, or logs it and raises only if too many rows are bad."""
        if self._raises:
            raise error
        if not self._quiet:
            _logger.warning("Skipped %s", error)
        for whose, (bad, seen) in self._note(True, rows).items():
            least = self._tolerance.min_rows
            if whose is not None and bad == seen:  # A small set never reaches that count.
                least = min(least, len(whose), max(_LEAST_ALL_BAD, int(len(whose) * self._share)))
            if bad >= least and bad > self._tolerance.max_share * seen:
                owner = "" if whose is None else f" of {whose.manifest}"
                raise DataError(
                    f"{bad} of the last {seen} rows{owner} were bad, the latest {error}. If the root is right, find "
                    "them all with `mmpre check`, or allow more with the gin binding recipe.max_bad_share."
                )

    def _note(self, is_bad: bool, rows: Rows | None) -> dict[Rows | None, tuple[int, int]]:
        with self._lock:
            self.skipped += is_bad
            windows = {whose: self._recent[whose] for whose in (None, rows)}
            for window in windows.values():
                window.append(is_bad)
            return {whose: (sum(window), len(window)) for whose, window in windows.items() if is_bad}
