"""How often each row is sampled in training: by a column of weights, or so that classes come equally often."""

import contextlib
import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from mmpre.errors import ConfigError, ManifestError
from mmpre.sources import arrays
from mmpre.sources.derived.targets import flattened
from mmpre.sources.problems import Problem, logger, report, show
from mmpre.sources.rows import Rows

_USUAL_NAMES = ("weight", "weights", "sample_weight", "sampling_weight")


@dataclasses.dataclass(frozen=True)
class Weighting:
    """The columns by which rows are sampled. With neither, an epoch holds each row once.

    Attributes:
        balance: Each value of this column gets an equal share of the slots.
        weights: A column of numbers from 0, to which rows' shares are in proportion; with `balance`, within a class.
    """

    balance: str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, str | None):
                example = "label" if name == "balance" else "weight"
                raise ConfigError(f"`{name}` must name a column, such as {example!r}, not {show(value)}.")

    @property
    def columns(self) -> Collection[str]:
        """The columns that a reader must add to those that it always has."""
        return [name for name in (self.balance, self.weights) if name and name not in ("label", "id", "path")]

    def check(self, rows: Rows) -> None:
        """Reports the rows whose weight is unusable, and warns of a column of weights that is left unused."""
        if self.weights:
            _given_weights(rows, self.weights)
        for name in () if self.weights else (name for name in _USUAL_NAMES if name in rows.column_use.ignored):
            logger.warning(
                "%s: the column %r is ignored. To sample by it, set `weights` to that name.", rows.manifest, name
            )

    def of(self, rows: Rows) -> np.ndarray | None:
        """Returns each row's weight, float64, or None if rows are not sampled by weight."""
        if not (self.balance or self.weights):
            return None
        weights = _given_weights(rows, self.weights) if self.weights else np.ones(len(rows))
        if not weights.any():
            raise ManifestError(f"{rows.manifest}: every row's {self.weights!r} is 0. Give some a weight above 0.")
        weights = weights / weights.max()  # Their sum must not overflow.
        return _balanced(weights, *_classes(rows, self.balance)) if self.balance else weights


def _column(rows: Rows, name: str) -> Any:
    if name not in rows.schema.names:
        raise ConfigError(f"{rows.manifest}: has no column {name!r} to sample by. Name one that it has.")
    return rows.table[name].combine_chunks()


def _given_weights(rows: Rows, name: str) -> np.ndarray:
    cells = arrays.to_numpy(_column(rows, name))
    weights = np.fromiter(map(_as_number, cells), np.float64) if cells.dtype == object else cells.astype(np.float64)
    wrong = ~np.isfinite(weights) | (weights < 0)
    for row in np.flatnonzero(wrong).tolist():
        cell = rows.cells(row)[name]
        cause = f"its weight, in {name!r}, is {'empty' if cell == '' or cell != cell else show(cell)}."
        path = next((path for _, path in rows.named_files(row)), "")
        line, remedy = int(rows.lines[row]), "Write a number from 0."
        report(Problem(rows.manifest, line, path, "bad_number", cause, remedy, part=rows.layout.part_of(line)))
    return np.where(wrong, 0, weights)


def _as_number(cell: Any) -> float:
    with contextlib.suppress(TypeError, ValueError):
        return float(cell)
    return math.nan


def _classes(rows: Rows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a number for each value in a column, which may hold lists, and the row that the value is in."""
    values, owners = flattened(_column(rows, name))
    if values.dtype.kind == "f":
        present = values == values
        if name == "label" or (values[present] % 1).any():
            raise ConfigError(
                f"{rows.manifest}: `balance` needs classes, but {name!r} holds real numbers. If they are weights, set "
                "`weights` to that column instead."
            )
    else:
        present = values != ("" if values.dtype == object else -1)
    if name in _USUAL_NAMES:
        raise ConfigError(f"`balance` takes a column of classes. To sample by {name!r}, set `weights` to it instead.")
    if not present.any():
        raise ManifestError(f"{rows.manifest}: no row has a {name!r} to balance. Add that column, or name another.")
    numbers: dict[Any, int] = {}  # Sorting text would be slow.
    classes = [numbers.setdefault(value, len(numbers)) for value in values[present].tolist()]
    return np.array(classes), owners[present]


def _balanced(weights: np.ndarray, classes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Each class spreads an equal share over its rows. A row of several classes gets the sum, as in PSLA and AST.

    A row without any keeps the share that it had.
    """
    totals = np.bincount(classes, weights[owners])
    shares = np.bincount(owners, weights[owners] / np.where(totals, totals, 1)[classes], len(weights))
    has_class = np.bincount(owners, minlength=len(weights)) > 0
    return np.where(has_class, shares * weights[has_class].sum() / max(shares.sum(), 1), weights)
