"""Aligned, recycled memory for the results of host kernels.

TensorFlow adopts a kernel's result without a copy only if it is aligned to 64 bytes. And fresh memory costs a
page fault every 4 kB, which on a virtual machine takes many times longer than filling it. So large arrays are
carved from blocks that are used again once nothing refers to them.
"""

import ctypes
import functools
import math
import mmap
import sys
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

_ALIGNMENT = 64
_SMALLEST_POOLED_BYTES = 1 << 17  # Below this, malloc recycles memory itself.
_LARGEST_FILLED_BYTES = 1 << 28
_IDLE_SECONDS = 20.0
_SMALLEST_RETURNED_BYTES = 1 << 23
_HUGE_PAGE = 1 << 21


class _Block:
    def __init__(self, size: int) -> None:
        self._owner = np.empty(size + _ALIGNMENT, np.uint8)
        self.memory = _aligned(self._owner)
        self.address = self.memory.ctypes.data
        self.last_used = 0.0
        self._own_references = sys.getrefcount(self._owner)

    def is_free(self) -> bool:
        # Every view of the memory, and so every tensor that adopted one, refers to its owner as its base.
        return sys.getrefcount(self._owner) <= self._own_references


_lock = threading.Lock()
_blocks: dict[int, list[_Block]] = {}  # By size.


def empty(shape: Sequence[int], dtype: npt.DTypeLike) -> np.ndarray:
    """Returns an uninitialised, C-contiguous array that, if it is large, TensorFlow can adopt without a copy.

    The pool never holds more blocks of a size than were once in use together, and drops those that lie idle.
    """
    size = _size(shape, dtype)
    if size < _SMALLEST_POOLED_BYTES:
        return np.empty(shape, dtype)
    with _lock:
        return np.ndarray(shape, dtype, _free_block(size).memory)


def zeros(shape: Sequence[int], dtype: npt.DTypeLike) -> np.ndarray:
    """Returns `empty(shape, dtype)`, filled with zeros."""
    if (size := _size(shape, dtype)) > _LARGEST_FILLED_BYTES:
        # The placeholder of a row that was refused for its size. The system's zeros take no memory until written to.
        return np.ndarray(shape, dtype, _aligned(np.zeros(size + _ALIGNMENT, np.uint8)))
    array = empty(shape, dtype)
    array.fill(0)
    return array


def clear(array: np.ndarray) -> None:
    """Zeroes a C-contiguous part of what `empty` gave. On Linux a large one then takes no memory until written to.

    It is for padding that stays padding: pages that are written to again are fresh ones.
    """
    memory = array.reshape(-1).view(np.uint8)
    if sys.platform == "linux" and memory.size >= _SMALLEST_RETURNED_BYTES:
        start = -memory.ctypes.data % _HUGE_PAGE
        size = (memory.size - start) // _HUGE_PAGE * _HUGE_PAGE
        address = ctypes.c_void_p(memory.ctypes.data + start)
        if _libc().madvise(address, ctypes.c_size_t(size), mmap.MADV_DONTNEED) == 0:
            memory[:start], memory[start + size :] = 0, 0
            return
    memory[:] = 0


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def planes(height: int, width: int) -> list[np.ndarray]:
    """Returns three uint8 [height, width] for `cv2.split` to fill, each aligned differently.

    Splitting a crop into fresh planes, which tend to be aligned alike, takes several times as long.
    """
    size = height * width
    memory = empty((3, size + -size % _ALIGNMENT + 1), np.uint8)
    return [row[:size].reshape(height, width) for row in memory]


def taken_since(address: int, since: float) -> bool:
    """Returns whether this address lies in a block that `empty` has given out since that `time.monotonic()`."""
    with _lock:
        blocks = (block for size, blocks in _blocks.items() for block in blocks if 0 <= address - block.address < size)
        return any(block.last_used >= since for block in blocks)


def release() -> None:
    """Gives the blocks that are not in use back to the system."""
    with _lock:
        _keep(lambda block: not block.is_free())


def _size(shape: Sequence[int], dtype: npt.DTypeLike) -> int:
    return math.prod(map(int, shape)) * np.dtype(dtype).itemsize


def _aligned(memory: np.ndarray) -> np.ndarray:
    return memory[-memory.ctypes.data % _ALIGNMENT :]


def _keep(wanted: Callable[[_Block], bool]) -> None:
    for blocks in _blocks.values():
        blocks[:] = filter(wanted, blocks)


def _free_block(size: int) -> _Block:
    now = time.monotonic()
    # Four sizes per doubling let clips of similar sizes share blocks. Untouched pages cost nothing.
    step = 1 << (size.bit_length() - 3)
    sizes = range(-(-size // step) * step, 2 * size + 1, step)
    block = next((block for each in sizes for block in _blocks.get(each, ()) if block.is_free()), None)
    if block is None:
        _keep(lambda old: now - old.last_used < _IDLE_SECONDS)
        block = _Block(sizes[0])
        _blocks.setdefault(sizes[0], []).append(block)
    block.last_used = now
    return block
