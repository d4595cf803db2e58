"""Aligned, recycled memory for the results of host kernels.

TensorFlow adopts a kernel's result without a copy only if it is aligned to 64 bytes. And fresh memory costs a
page fault every 4 kB, which on a virtual machine takes many times longer than filling it. So large arrays are
carved from blocks that are used again once nothing refers to them.
"""

import math
import sys
import threading
import time
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

_ALIGNMENT = 64
_SMALLEST_POOLED_BYTES = 1 << 17  # Below this, malloc recycles memory itself.
_LARGEST_FILLED_BYTES = 1 << 28
_IDLE_SECONDS = 20.0


class _Block:
    def __init__(self, size: int) -> None:
        self.memory = np.empty(size + _ALIGNMENT, np.uint8)
        self.size = size
        self.last_used = 0.0
        self._own_references = sys.getrefcount(self.memory)

    def is_free(self) -> bool:
        # Every view of `memory`, and so every tensor that adopted one, refers to it as its base.
        return sys.getrefcount(self.memory) <= self._own_references


_lock = threading.Lock()
_blocks: list[_Block] = []


def empty(shape: Sequence[int], dtype: npt.DTypeLike) -> np.ndarray:
    """Returns an uninitialised, C-contiguous array that TensorFlow can adopt without a copy.

    The pool never holds more blocks of a size than were once in use together, and drops those that lie idle.
    """
    size = _size(shape, dtype)
    return _carve(np.empty(size + _ALIGNMENT, np.uint8) if size < _SMALLEST_POOLED_BYTES else _take(size), shape, dtype)


def zeros(shape: Sequence[int], dtype: npt.DTypeLike) -> np.ndarray:
    """Returns `empty(shape, dtype)`, filled with zeros."""
    if (size := _size(shape, dtype)) > _LARGEST_FILLED_BYTES:
        # The placeholder of a row that was refused for its size. The system's zeros take no memory until written to.
        return _carve(np.zeros(size + _ALIGNMENT, np.uint8), shape, dtype)
    array = empty(shape, dtype)
    array.fill(0)
    return array


def _size(shape: Sequence[int], dtype: npt.DTypeLike) -> int:
    return math.prod(map(int, shape)) * np.dtype(dtype).itemsize


def _carve(memory: np.ndarray, shape: Sequence[int], dtype: npt.DTypeLike) -> np.ndarray:
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + _size(shape, dtype)].view(dtype).reshape(shape)


def release() -> None:
    """Gives the blocks that are not in use back to the system."""
    with _lock:
        _blocks[:] = [block for block in _blocks if not block.is_free()]


def _take(size: int) -> np.ndarray:
    now = time.monotonic()
    with _lock:
        fitting = (block for block in _blocks if size <= block.size <= 2 * size and block.is_free())
        block = min(fitting, key=lambda block: block.size, default=None)
        if block is None:
            _blocks[:] = [old for old in _blocks if now - old.last_used < _IDLE_SECONDS]
            # Four sizes per doubling let clips of similar sizes share blocks. Untouched pages cost nothing.
            step = 1 << (size.bit_length() - 3)
            block = _Block(-(-size // step) * step)
            _blocks.append(block)
        block.last_used = now
        return block.memory
