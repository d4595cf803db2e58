"""An index at about a quarter of its size, for keeping many long files' indexes in memory."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from mmpre.media.index import Audio, Index, Track, Video


class _Steps:
    """An integer array as the differences between neighbours: in the narrowest type, or just one if all are equal."""

    def __init__(self, array: np.ndarray) -> None:
        self._first, self._length = array[:1].copy(), len(array)
        steps = np.diff(array)
        low, high = (int(steps.min()), int(steps.max())) if len(steps) else (0, 0)
        narrowest = np.min_scalar_type(min(low, -high - 1))  # Negative, so that the type is signed.
        self.steps = (steps[:1] if low == high else steps).astype(narrowest)

    def unpack(self) -> np.ndarray:
        if len(self.steps) == 1:
            first, step = int(self._first[0]), int(self.steps[0])
            if not step:
                return np.broadcast_to(self._first, self._length)
            array = np.arange(self._length, dtype=self._first.dtype)
            array *= step
            array += first
            return array
        array = np.empty(self._length, self._first.dtype)
        array[:1], array[1:] = self._first, self.steps
        return np.cumsum(array, out=array)


class PackedIndex:
    """Holds an index without loss. Unpacking an hour of video takes about a millisecond; zlib would take ten.

    Attributes:
        nbytes: About how much memory it takes.
    """

    def __init__(self, index: Index) -> None:
        self.nbytes = 4096
        self._index = _map_arrays(self._pack, index)

    def unpack(self) -> Index:
        """Returns an index that equals the original."""
        return _map_arrays(_Steps.unpack, self._index)

    def _pack(self, array: np.ndarray) -> _Steps:
        packed = _Steps(array)
        self.nbytes += packed.steps.nbytes
        return packed


def _map_arrays(function: Callable[[Any], Any], part: Any) -> Any:
    if isinstance(part, np.ndarray | _Steps):
        return function(part)
    if isinstance(part, Index | Video | Audio | Track):
        return dataclasses.replace(part, **{name: _map_arrays(function, value) for name, value in vars(part).items()})
    return part
