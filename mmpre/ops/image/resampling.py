"""TensorFlow's antialiased bilinear resize, from uint8 straight onto a normalised float32 canvas. For kernels to call.

Published models saw a resize in floats, so a uint8 resize is not close enough. Each axis is a product with a sparse
matrix of TensorFlow's weights, which is several times faster than its op and computes only what the canvas shows.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import _sparsetools  # The public product cannot write into recycled memory.

from mmpre.core import buffers
from mmpre.ops.image.placement import Placement

_STRIP_PIXELS = 1 << 17  # A strip's floats stay in the processor's cache.


class Weights(NamedTuple):
    """A sparse matrix in CSR form, over the source pixels in `sources`."""

    row_starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    sources: slice


def resample(image: np.ndarray, placement: Placement, table: np.ndarray, padding: np.ndarray) -> np.ndarray:
    """Returns the canvas, float32 [H, W, 3], with the image in its place.

    Args:
        image: uint8 [h, w, 3].
        placement: Its geometry.
        table: float32 [3, 256], the value of each level of each channel. It must be linear, as it is applied first.
        padding: float32 [3], the value of the rest of the canvas.
    """
    rows, columns = placement.window
    down, across = (
        _weights(image.shape[axis], placement.scaled[axis], placement.offset[axis], span.stop - span.start)
        for axis, span in enumerate((rows, columns))
    )
    image = image[down.sources, across.sources]
    height, width = placement.canvas
    narrow = buffers.empty((len(image), width, 3), np.float32)
    narrow[:, : columns.start] = narrow[:, columns.stop :] = 0
    _resize_across(image, across, np.ascontiguousarray(table.T)[None], narrow[:, columns])
    canvas = buffers.empty((height, width, 3), np.float32)
    multiply(down, narrow, canvas[rows])
    blank = np.tile(padding, (width, 1))  # NumPy copies a whole row much faster than it repeats three values.
    canvas[: rows.start] = canvas[rows.stop :] = blank
    canvas[rows, : columns.start], canvas[rows, columns.stop :] = blank[: columns.start], blank[columns.stop :]
    return canvas


def _resize_across(image: np.ndarray, weights: Weights, table: np.ndarray, out: np.ndarray) -> None:
    """Works on transposed strips, because the product is fast only when it mixes whole rows."""
    old, new = image.shape[1], out.shape[1]
    step = max(16, _STRIP_PIXELS // max(old, new))
    levels = buffers.empty([old * step * 3], np.uint8)
    before, after = (buffers.empty([side * step * 3], np.float32) for side in (old, new))
    for top in range(0, len(image), step):
        strip = image[top : top + step]
        turned, source, result = (
            memory[: side * len(strip) * 3].reshape(side, len(strip), 3)
            for memory, side in ((levels, old), (before, old), (after, new))
        )
        cv2.transpose(strip, turned)
        cv2.LUT(turned, table, source)
        multiply(weights, source, result)
        cv2.transpose(result, out[top : top + step])


def multiply(weights: Weights, source: np.ndarray, out: np.ndarray) -> None:
    """Sets each row of `out` to a weighted sum of the rows of `source`. Both are C-contiguous."""
    out.fill(0)
    _sparsetools.csr_matvecs(len(out), len(source), source[0].size, *weights[:3], source.ravel(), out.ravel())


@functools.lru_cache(maxsize=256)
def _weights(old: int, new: int, first: int, count: int) -> Weights:
    """Returns TensorFlow's float32 triangle filter from `old` to `new` pixels, for `count` of them from `first` on."""
    step = 1 / (np.float32(new) / np.float32(old))
    radius = max(step, np.float32(1))
    centres = (np.arange(first, first + count, dtype=np.float32)[:, None] + 0.5) * step
    taps = np.ceil(centres - radius - 0.5) + np.arange(2 * int(np.ceil(radius)) + 1, dtype=np.float32)
    values = np.maximum(1 - np.abs((taps + 0.5 - centres) * (1 / radius)), 0) * ((taps >= 0) & (taps < old))
    values /= values.sum(axis=1, keepdims=True)
    used = values > 0
    columns = taps[used].astype(np.int32)
    row_starts = np.concatenate([[0], used.sum(axis=1).cumsum()]).astype(np.int32)
    sources = slice(int(columns.min()), int(columns.max()) + 1)
    return Weights(row_starts, columns - sources.start, values[used], sources)
