"""Pillow's antialiased resize as small matrix products, which is several times faster, and can compose resizes.

Each axis has a banded matrix of weights, cut into dense blocks. The weights are multiples of 2**-14, so float32 holds
every sum exactly, and results do not depend on the processor or on the order in which BLAS adds.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmpre.core import buffers

Size = tuple[int, int]

_BLOCK = 16
_UNIT = 1 << 14
_MOST_PRODUCTS = 1 << 18  # Above this, OpenBLAS starts threads of its own.
_CACHED_VALUES = 1 << 17


def _cubic(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


# The radius and the weight at a distance within it, under the names that `resizing` has for the same filters.
FILTERS: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "simd_bilinear": (1, lambda x: 1 - x),
    "simd_bicubic": (2, _cubic),
    "simd_lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


class _Blocks(NamedTuple):
    sources: np.ndarray  # [blocks, taps]: the pixels that each block reads.
    weights: np.ndarray  # float32 [blocks, taps, _BLOCK].
    length: int


def resize_to_planes(
    image: np.ndarray, sizes: Sequence[Size], method: str, out: np.ndarray | None = None
) -> np.ndarray:
    """Resizes uint8 [H, W, 3] to each of `sizes` in turn, in one step, and returns uint8 [3, *sizes[-1]].

    It is within a level of Pillow, save where Pillow would have clipped an overshoot on the way.

    Args:
        image: It may be a view.
        sizes: Each is (height, width).
        method: One of FILTERS.
        out: Holds the result, if given. C-contiguous.
    """
    heights, widths = zip(image.shape[:2], *sizes, strict=True)
    out = buffers.empty((3, *sizes[-1]), np.uint8) if out is None else out
    columns = buffers.empty((widths[0] * 3, heights[-1]), np.uint8)
    _resample(image.reshape(heights[0], -1), _blocks(heights, method), columns)
    _resample(columns.reshape(widths[0], -1), _blocks(widths, method), out.reshape(-1, widths[-1]))
    return out


def _resample(source: np.ndarray, blocks: _Blocks, out: np.ndarray) -> None:
    """Resamples axis 0 of [old, n] into axis 1 of [n, new]. Done twice, that also turns pixels into planes."""
    count, taps = blocks.sources.shape
    step = max(16, min(_MOST_PRODUCTS // (taps * _BLOCK), _CACHED_VALUES // (count * max(taps, _BLOCK))) // 16 * 16)
    windows, sums = buffers.empty((count, taps, step), np.float32), buffers.empty((step, count, _BLOCK), np.float32)
    for start in range(0, len(out), step):
        part = out[start : start + step]
        window, total = windows[..., : len(part)], sums[: len(part)]
        window[...] = source[blocks.sources, start : start + step]
        np.matmul(window.swapaxes(1, 2), blocks.weights, out=total.swapaxes(0, 1))
        total = total.reshape(len(part), -1)[:, : blocks.length]
        cv2.addWeighted(total, 1, total, 0, 0, dst=part, dtype=cv2.CV_8U)  # It rounds and clips.


@functools.lru_cache(maxsize=64)
def _blocks(lengths: tuple[int, ...], method: str) -> _Blocks:
    steps = [pair for pair in itertools.pairwise(lengths) if pair[0] != pair[1]] or [lengths[:2]]
    matrix = functools.reduce(lambda earlier, later: later @ earlier, (_matrix(*pair, method) for pair in steps))
    rows, columns = np.repeat(np.arange(lengths[-1]), np.diff(matrix.indptr)), matrix.indices
    edges = matrix.indptr[:-1:_BLOCK]
    firsts, lasts = np.minimum.reduceat(columns, edges), np.maximum.reduceat(columns, edges)
    taps = int((lasts - firsts).max()) + 1
    firsts = np.minimum(firsts, lengths[0] - taps)
    weights = np.zeros((len(firsts), taps, _BLOCK), np.float32)
    weights[rows // _BLOCK, columns - firsts[rows // _BLOCK], rows % _BLOCK] = np.rint(matrix.data * _UNIT) / _UNIT
    return _Blocks(firsts[:, None] + np.arange(taps), weights, lengths[-1])


def _matrix(old: int, new: int, method: str) -> Any:
    """Returns one resize of an axis, as sparse [new, old]."""
    import scipy.sparse

    (radius, weigh), stretch = FILTERS[method], max(old / new, 1)
    centres = (np.arange(new)[:, None] + 0.5) * (old / new)
    pixels = np.floor(centres - radius * stretch + 0.5).astype(np.int32) + np.arange(int(2 * radius * stretch) + 2)
    distances = np.abs(pixels + 0.5 - centres) / stretch
    used = (distances < radius) & (pixels >= 0) & (pixels < old)
    values = weigh(distances) * used
    values /= values.sum(axis=1, keepdims=True)
    return scipy.sparse.csr_array((values[used], pixels[used], np.append(0, used.sum(axis=1).cumsum())), (new, old))
