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


def render(image: np.ndarray, places: Sequence[Placement], table: np.ndarray, padding: np.ndarray) -> list[np.ndarray]:
    """Returns a canvas for each placement, float32 [H, W, 3], with the image resized as by "tensorflow_bilinear".

    Published models saw a resize in floats, so a uint8 resize is not close enough. This is several times faster than
    TensorFlow's op, and computes only what the canvases show.

    Args:
        image: uint8 [h, w, 3].
        places: Its geometry on each canvas.
        table: float32 [3, 256], the value of each level of each channel. It must be linear, as it is applied first.
        padding: float32 [3], the value of the rest of the canvas.
    """
    # A bad row's placeholder has another size than the source that was planned.
    downs, acrosses = ([_axis_weights(where, axis, image.shape[axis]) for where in places] for axis in (0, 1))
    rows = _union(downs)
    canvases = []
    for where, down, narrow in zip(places, downs, _resample_rows(image[rows], acrosses, table), strict=True):
        canvases.append(_pad(down.apply(narrow[_within(down.sources, rows)]), where, padding))
    return canvases


def _resample_rows(image: np.ndarray, filters: Sequence[separable.Weights], table: np.ndarray) -> list[np.ndarray]:
    """Looks the levels up once, and returns float32 [h, new width, 3] for each filter."""
    columns = _union(filters)
    image = image[:, columns]
    results = [buffers.empty((len(image), each.length, 3), np.float32) for each in filters]
    step = min(len(image), max(16, _STRIP_PIXELS // max(image.shape[1], *(each.length for each in filters))))
    scratch = buffers.empty((image.shape[1], 3, step), np.float32)
    for top in range(0, len(image), step):
        # The product mixes whole rows, so strips are transposed. That also parts the channels, for a faster look-up.
        strip = image[top : top + step]
        levels = cv2.transpose(strip.reshape(len(strip), -1)).reshape(-1, 3, len(strip))
        floats = np.ndarray(levels.shape, np.float32, scratch)
        for channel in range(3):
            cv2.LUT(levels[:, channel], table[channel], floats[:, channel])
        for across, result in zip(filters, results, strict=True):
            resampled = across.apply(floats[_within(across.sources, columns)])
            cv2.transpose(resampled.reshape(-1, len(strip)), result[top : top + step].reshape(len(strip), -1))
    return results


def _pad(shown: np.ndarray, where: Placement, padding: np.ndarray) -> np.ndarray:
    rows, columns = where.window
    canvas = buffers.empty((*where.canvas, 3), np.float32)
    canvas[rows, columns] = shown
    blank = np.tile(padding, (canvas.shape[1], 1))  # NumPy copies a whole row much faster than it repeats three values.
    canvas[: rows.start] = canvas[rows.stop :] = blank
    canvas[rows, : columns.start], canvas[rows, columns.stop :] = blank[: columns.start], blank[columns.stop :]
    return canvas


def _union(filters: Sequence[separable.Weights]) -> slice:
    return slice(min(each.sources.start for each in filters), max(each.sources.stop for each in filters))


def _within(part: slice, whole: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def _axis_weights(where: Placement, axis: int, side: int) -> separable.Weights:
    span = where.window[axis]
    return _weights(side, where.scaled[axis], where.offset[axis], span.stop - span.start)


@functools.lru_cache(maxsize=256)
def _weights(old: int, new: int, first: int, count: int) -> separable.Weights:
    return separable.Weights(*separable.triangle_taps(old, new, first, count), old)


def _nearest(pixels: np.ndarray, old: int, new: int) -> np.ndarray:
    centres = (pixels.astype(np.float32) + 0.5) * (np.float32(old) / np.float32(new))
    return np.minimum(centres.astype(np.int64), old - 1)


def _size(pair: Sequence[int] | np.ndarray) -> Size:
    return int(pair[0]), int(pair[1])
