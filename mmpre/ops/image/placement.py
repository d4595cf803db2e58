"""Where a scaled image lies on a padded canvas, and drawing it there. NumPy, for kernels to call.

The arithmetic is float32 and truncates, as published checkpoints saw it: 131x131 becomes 335x335 on a canvas of 336.
"""

import dataclasses
import functools
from collections.abc import Sequence

import cv2
import numpy as np

from mmpre.core import buffers
from mmpre.ops.image import separable

Size = tuple[int, int]

_SMALLEST_JITTERED_SIDE = 64
_STRIP_PIXELS = 1 << 16  # A strip's floats stay in the processor's cache.


@dataclasses.dataclass(frozen=True)
class Placement:
    """An image of `source` size is resized to `scaled`, cut from `offset` on, and centred on `canvas`; all (y, x)."""

    source: Size
    scaled: Size
    offset: Size
    canvas: Size

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the canvas that show the image."""
        return self._span(0), self._span(1)

    def _span(self, axis: int) -> slice:
        shown = min(self.scaled[axis] - self.offset[axis], self.canvas[axis])
        start = (self.canvas[axis] - shown) // 2
        return slice(start, start + shown)

    def info(self, scale: np.float32) -> np.ndarray:
        """Returns `image_info`, float32 [top, left, 1/scale, h, w, oy/h, ox/w, oy, ox, scaled h, scaled w]."""
        corner = [span.start for span in self.window]
        shares = np.array(self.offset, np.float32) / np.array(self.source, np.float32)
        return np.array([*corner, 1 / scale, *self.source, *shares, *self.offset, *self.scaled], np.float32)

    @classmethod
    def from_info(cls, info: np.ndarray, canvas: Sequence[int] | np.ndarray) -> "Placement":
        """Inverts `info`."""
        return cls(_size(info[3:5]), _size(info[9:11]), _size(info[7:9]), _size(canvas))

    def nearest_sources(self, axis: int, length: int) -> np.ndarray:
        """Returns the source pixel that each of `length` pixels across the canvas shows, or -1 in the padding.

        This is a nearest resize to `scaled`, the cut and the padding, and a second nearest resize to `length`.
        """
        span = self._span(axis)
        on_canvas = _nearest(np.arange(length), self.canvas[axis], length)
        sources = _nearest(on_canvas - span.start + self.offset[axis], self.source[axis], self.scaled[axis])
        return np.where((on_canvas >= span.start) & (on_canvas < span.stop), sources, -1)


def fitting_scale(source: Size, canvas: Size) -> np.float32:
    """Returns the largest scale at which the whole image fits."""
    return (np.array(canvas, np.float32) / np.array(source, np.float32)).min()


def jittered_scale(source: Size, canvas: Size, factor: float, *, cover: bool, shrink_both_sides: bool) -> np.float32:
    """Returns the scale at which the image fits, or else covers, `factor` times the canvas, with 64 pixels at least."""
    sides, target = np.array(source, np.float32), np.array(canvas, np.float32)
    capped = np.float32(factor) if shrink_both_sides else min(np.float32(factor), (target / sides).max())
    scales = np.trunc(capped * target) / sides
    return max(scales.max() if cover else scales.min(), _SMALLEST_JITTERED_SIDE / sides.min())


def place(
    source: Size, canvas: Size, scale: np.float32 | None = None, shares: Sequence[float] | np.ndarray = (0, 0)
) -> Placement:
    """Scales an image, by default to fit, and cuts it at these `shares`, in 0..1, of what overhangs the canvas."""
    scale = fitting_scale(source, canvas) if scale is None else scale
    scaled = np.maximum(np.trunc(np.array(source, np.float32) * scale), 1)
    offset = np.maximum(scaled - np.array(canvas, np.float32), 0) * np.array(shares, np.float32)
    return Placement(source, _size(scaled), _size(offset), canvas)


def render(image: np.ndarray, where: Placement, table: np.ndarray, padding: np.ndarray) -> np.ndarray:
    """Returns the canvas, float32 [H, W, 3], with the image resized as by "tensorflow_bilinear".

    Published models saw a resize in floats, so a uint8 resize is not close enough. This is several times faster than
    TensorFlow's op, and computes only what the canvas shows.

    Args:
        image: uint8 [h, w, 3].
        where: Its geometry.
        table: float32 [3, 256], the value of each level of each channel. It must be linear, as it is applied first.
        padding: float32 [3], the value of the rest of the canvas.
    """
    rows, columns = where.window
    down, across = (
        _weights(image.shape[axis], where.scaled[axis], where.offset[axis], span.stop - span.start)
        for axis, span in enumerate((rows, columns))
    )
    image, levels = image[down.sources, across.sources], np.ascontiguousarray(table.T)[None]
    narrow = buffers.empty((len(image), columns.stop - columns.start, 3), np.float32)
    step = max(16, _STRIP_PIXELS // max(image.shape[1], narrow.shape[1]))
    for top in range(0, len(image), step):  # On transposed strips, because the product mixes whole rows.
        turned = cv2.transpose(image[top : top + step])
        floats = cv2.LUT(turned, levels, buffers.empty(turned.shape, np.float32))
        cv2.transpose(across.apply(floats), narrow[top : top + step])
    canvas = buffers.empty((*where.canvas, 3), np.float32)
    canvas[rows, columns] = down.apply(narrow)
    blank = np.tile(padding, (canvas.shape[1], 1))  # NumPy copies a whole row much faster than it repeats three values.
    canvas[: rows.start] = canvas[rows.stop :] = blank
    canvas[rows, : columns.start], canvas[rows, columns.stop :] = blank[: columns.start], blank[columns.stop :]
    return canvas


@functools.lru_cache(maxsize=256)
def _weights(old: int, new: int, first: int, count: int) -> separable.Weights:
    return separable.Weights(*separable.triangle_taps(old, new, first, count), old)


def _nearest(pixels: np.ndarray, old: int, new: int) -> np.ndarray:
    centres = (pixels.astype(np.float32) + 0.5) * (np.float32(old) / np.float32(new))
    return np.minimum(centres.astype(np.int64), old - 1)


def _size(pair: Sequence[int] | np.ndarray) -> Size:
    return int(pair[0]), int(pair[1])
