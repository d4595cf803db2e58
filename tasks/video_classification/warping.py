"""Pillow's affine warp of a whole clip, for use inside kernels.

OpenCV's bicubic kernel (a = -0.75) is not Pillow's (a = -1), and Pillow itself takes several times longer. All frames
share their taps, so a warp is one sparse matrix, applied to a table with a row per pixel and a column per frame and
channel. That gives Pillow's values, and is faster than OpenCV.
"""

import itertools
import math
from typing import NamedTuple

import cv2
import numpy as np

from mmpre.core import buffers

# (a, b, c, d, e, f): the output point (x, y) shows the source point (ax + by + c, dx + ey + f).
Matrix = tuple[float, float, float, float, float, float]

# Added before OpenCV rounds, to truncate as Pillow does. Its distance from a half absorbs float32's error.
TRUNCATE = -0.499

_TILE_SIDE = 128  # Keeps the floats in the processor's cache, whatever the frame's size.
_MOST_POOLED_BYTES = 32 << 20


class Region(NamedTuple):
    """A rectangle of pixels; `bottom` and `right` are excluded."""

    top: int
    left: int
    bottom: int
    right: int

    def of(self, frames: np.ndarray) -> np.ndarray:
        """Returns a view of this part of [T, H, W, 3]."""
        return frames[:, self.top : self.bottom, self.left : self.right]

    def moved(self, rows: int, columns: int) -> "Region":
        """Returns the region further down and to the right."""
        return Region(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def grown(self, margin: int, height: int, width: int) -> "Region":
        """Returns the region with a margin on each side, cut to the frame. It may be empty."""
        edges = np.add(self, [-margin, -margin, margin, margin]).clip(0, [height, width, height, width])
        return Region(*edges.tolist())


def rotation(degrees: float, height: int, width: int) -> Matrix:
    """Returns the matrix that turns a frame anticlockwise about its centre."""
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    x, y = width / 2, height / 2
    return cos, sin, -cos * x - sin * y + x, -sin, cos, sin * x - cos * y + y


def source_region(matrix: Matrix, region: Region, height: int, width: int) -> Region:
    """Returns the part of a frame that `warp` reads in order to write `region`."""
    a, b, c, d, e, f = matrix
    corners = list(itertools.product((region.left, region.right), (region.top, region.bottom)))
    columns = [math.floor(a * x + b * y + c) for x, y in corners]
    rows = [math.floor(d * x + e * y + f) for x, y in corners]
    return Region(min(rows), min(columns), max(rows) + 1, max(columns) + 1).grown(2, height, width)


def warp(frames: np.ndarray, matrix: Matrix, region: Region, *, bicubic: bool, fill: int) -> None:
    """Warps one region of uint8 [T, H, W, 3] in place. Points whose source lies outside the frame become `fill`."""
    needed = source_region(matrix, region, *frames.shape[1:3])
    if matrix[:2] == (1, 0) and matrix[3:5] == (0, 1) and not (matrix[2] and matrix[5]):
        _translate(frames, (matrix[5], matrix[2]), region, needed, bicubic, fill)
        return
    # The pool would keep a large copy for good, and beside the warp its fresh memory costs little.
    source = (buffers.empty if frames.nbytes <= _MOST_POOLED_BYTES else np.empty)(frames.shape, np.uint8)
    needed.of(source)[...] = needed.of(frames)
    for top, bottom in _split(region.top, region.bottom):
        for left, right in _split(region.left, region.right):
            tile = Region(top, left, bottom, right)
            tile.of(frames)[...] = _warp_tile(source, matrix, tile, bicubic, fill)


def _translate(
    frames: np.ndarray, shift: tuple[float, float], region: Region, needed: Region, bicubic: bool, fill: int
) -> None:
    """Shifts along one axis by (rows, columns). All pixels have the same weights, so a plain filter does it faster."""
    rows, columns = (math.floor(pixels + 0.5) for pixels in shift)
    taps, weights = _taps(np.array([2.5 + sum(shift) - rows - columns]), 0, 5, bicubic)
    weights = np.bincount(taps[:, 0], weights[:, 0], 5).reshape((5, 1) if shift[0] else (1, 5))
    shown = region.moved(rows, columns).grown(0, *frames.shape[1:3])
    if not shown.of(frames).size:
        region.of(frames)[...] = fill
        return
    filtered = buffers.empty((1, *frames.shape[1:]), np.uint8)
    out, target = needed.of(filtered)[0], shown.moved(-rows, -columns)
    for source, whole, moved in zip(needed.of(frames), region.of(frames), target.of(frames), strict=True):
        cv2.filter2D(source, -1, weights, dst=out, delta=TRUNCATE, borderType=cv2.BORDER_REPLICATE)
        whole[...] = fill
        moved[...] = shown.of(filtered)[0]


def _split(start: int, stop: int) -> list[tuple[int, int]]:
    count = math.ceil((stop - start) / _TILE_SIDE)
    return [(start + (stop - start) * i // count, start + (stop - start) * (i + 1) // count) for i in range(count)]


def _warp_tile(frames: np.ndarray, matrix: Matrix, tile: Region, bicubic: bool, fill: int) -> np.ndarray | int:
    import scipy.sparse

    length, height, width, _ = frames.shape
    a, b, c, d, e, f = matrix
    x, y = np.arange(tile.left, tile.right) + 0.5, np.arange(tile.top, tile.bottom)[:, None] + 0.5
    u, v = (a * x + b * y + c).ravel(), (d * x + e * y + f).ravel()
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    if not inside.any():
        return fill
    source = source_region(matrix, tile, height, width)
    pixels = _by_pixel(source.of(frames))
    columns, across = _taps(u[inside], source.left, source.right, bicubic)
    rows, down = _taps(v[inside], source.top, source.bottom, bicubic)
    taps = len(rows) * len(columns)
    # NumPy is only fast with the long axis last, so taps come first until OpenCV transposes them.
    indices = cv2.transpose((rows[:, None] * (source.right - source.left) + columns).reshape(taps, -1))
    weights = cv2.transpose((down[:, None] * across).reshape(taps, -1))
    starts = np.zeros(len(u) + 1, np.int32)
    np.cumsum(inside, out=starts[1:])
    values = scipy.sparse.csr_array((weights.ravel(), indices.ravel(), starts * taps), (len(u), len(pixels))) @ pixels
    levels = cv2.addWeighted(values, 1, values, 0, TRUNCATE, dtype=cv2.CV_8U)
    levels[~inside] = fill
    return cv2.transpose(levels.reshape(-1, length, 3)).reshape(length, len(y), len(x), 3)


def _by_pixel(frames: np.ndarray) -> np.ndarray:
    """Turns uint8 [T, H, W, 3] into float32 [H * W, T * 3]."""
    levels = cv2.transpose(frames.reshape(len(frames), -1, 3)).reshape(-1, len(frames) * 3)
    pixels = buffers.empty(levels.shape, np.float32)
    pixels[...] = levels
    return pixels


def _taps(points: np.ndarray, start: int, stop: int, bicubic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pixels that n points draw on along one axis, counted from `start`, and their weights: [taps, n]."""
    points = points - (0.5 + start)
    before = np.floor(points)
    t = (points - before).astype(np.float32)
    if not t.any():
        offsets, weights = [0], [1 - t]
    elif bicubic:
        lobe = t * (t - 1)
        offsets, weights = [-1, 0, 1, 2], [lobe * (1 - t), (1 - lobe) * (1 - t), (1 - lobe) * t, lobe * t]
    else:
        offsets, weights = [0, 1], [1 - t, t]
    pixels = before.astype(np.int32) + np.array(offsets, np.int32)[:, None]
    return pixels.clip(0, stop - start - 1), np.stack(weights)
