"""Adapters from reference cases to mmpre's operations.

Each family's module has `OPERATIONS`, a dict from an operation's name to a function that takes a `Case`, calls the
product and raises if the result is wrong. Modules that start with an underscore are parts of a family's module.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np


class Skipped(Exception):
    """The case needs a file that is not there."""


class Mismatch(Exception):
    """The product's result is not the expected one."""


@functools.cache
def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


@dataclasses.dataclass(frozen=True)
class Case:
    """One entry of `cases.json`, and the folder that holds its arrays."""

    fields: dict[str, Any]
    folder: Path

    @property
    def name(self) -> str:
        return self.fields["name"]

    @property
    def operation(self) -> str:
        return self.fields["operation"]

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.fields.get("parameters", {}))

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        """Fresh copies of the input arrays, by role."""
        return self._arrays("inputs")

    @property
    def expected(self) -> dict[str, np.ndarray]:
        """The expected arrays, by role."""
        return self._arrays("expected")

    def _arrays(self, field: str) -> dict[str, np.ndarray]:
        default = "synthetic.npz" if (self.folder / "synthetic.npz").exists() else "values.npz"
        path = self.folder / self.fields.get("file", default)
        if path.name == "real_clips.npz" and not path.exists():
            raise Skipped(f"{path} is absent")
        return {role: _read_arrays(path)[key].copy() for role, key in self.fields.get(field, {}).items()}

    def media(self, relative: str) -> Path:
        """Returns a real file that the case names relative to the folder above `reference/`."""
        path = self.folder.resolve().parent.parent / relative
        if not path.exists():
            raise Skipped(f"{path} is absent")
        return path


def compare(
    role: str, got: Any, expected: Any, *, atol: float = 0.0, rtol: float = 0.0, mean_atol: float | None = None
) -> None:
    """Raises Mismatch unless shapes are equal and |got - expected| <= atol + rtol * |expected| everywhere."""
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        raise Mismatch(f"{role} has shape {got.shape}, not {expected.shape}")
    if expected.dtype.kind in "OSU":
        if not np.array_equal(got, expected):
            raise Mismatch(f"{role} is {got}, not {expected}")
        return
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    wrong = ~np.isclose(got, expected, rtol=rtol, atol=atol, equal_nan=True)
    if wrong.any():
        first = tuple(int(index) for index in np.argwhere(wrong)[0])
        raise Mismatch(f"{role} differs in {wrong.sum()} values; at {first} it is {got[first]}, not {expected[first]}")
    if mean_atol is not None and (mean := np.abs(got - expected).mean()) > mean_atol:
        raise Mismatch(f"{role} is off by {mean:.3g} on average, above {mean_atol}")


@contextlib.contextmanager
def refusal(*errors: type[Exception]) -> Iterator[None]:
    """Raises Mismatch unless the block raises one of these errors."""
    try:
        yield
    except errors:
        return
    raise Mismatch("the call should have been refused")
