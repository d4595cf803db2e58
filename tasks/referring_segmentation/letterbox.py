"""CRIS's letterbox: scale an image to fit a square and centre it, and the way back. NumPy, for kernels and metrics.

OpenCV 4 rounds a warp's sampling positions to 1/32 pixel and OpenCV 5 does not, which moves results by a few levels.
Published models saw the former, so the positions are rounded here.
"""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from mmpre.core import buffers
from mmpre.errors import DataError
from mmpre.ops.image import separable
from mmpre.ops.image.separable import Weights

BORDER_COLOR = (123, 117, 104)  # CLIP's mean, in levels.

_LONGEST_SIDE = 32766  # The most that OpenCV's remap takes.
_TAP_REACH = 2  # No tap lies this far from its position.
_CACHED_SIZES = 1024  # Under 50 kB each.
_STRIP_ROWS = 84  # A strip's floats stay in the processor's cache, and outweigh the cost of calling SciPy.


def matrices(height: int, width: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the affine maps of (x, y, 1) from an image into the square, and back. Each is float64 [2, 3]."""

    def fit(side: int) -> tuple[float, float]:
        scaled = side * min(size / height, size / width)
        margin = (size - scaled) / 2
        # The original fits its matrix to float32 corners, which now and then decides how a position is rounded.
        near, far = float(np.float32(margin)), float(np.float32(scaled + margin))
        return (far - near) / side, near

    (sx, bx), (sy, by) = fit(width), fit(height)
    return np.array([[sx, 0, bx], [0, sy, by]]), np.array([[1 / sx, 0, -bx / sx], [0, 1 / sy, -by / sy]])


def warp_image(image: np.ndarray, size: int) -> np.ndarray:
    """Letterboxes uint8 [h, w, 3] to [size, size, 3]: bicubic, not antialiased, on BORDER_COLOR."""
    out = buffers.empty((size, size, 3), np.uint8)
    out[0] = BORDER_COLOR
    out[1:] = out[0]
    columns, across, strips = _plan_strips(*image.shape[:2], size)
    image = image[:, across.sources]
    # One axis after the other is faster than OpenCV's warp. In each pass, a last row of border stands for all outside.
    border = np.tile(np.array(BORDER_COLOR, np.float32), (max(image.shape[1], _STRIP_ROWS), 1))
    tallest = max((down.sources.stop - down.sources.start for _, down in strips), default=0)
    scratch = buffers.empty((max(tallest, _STRIP_ROWS) + 1, image.shape[1] + 1, 3), np.float32)
    for rows, down in strips:
        pixels, place = image[down.sources], out[rows, columns]
        source = np.ndarray((len(pixels) + 1, image.shape[1], 3), np.float32, scratch)
        source[:-1], source[-1] = pixels, border[: image.shape[1]]
        turned = np.ndarray((image.shape[1] + 1, len(place), 3), np.float32, scratch)
        cv2.transpose(down.apply(source), turned[:-1])
        turned[-1] = border[: len(place)]
        result = across.apply(turned)
        cv2.threshold(result, 0, 0, cv2.THRESH_TOZERO, result)
        cv2.transpose(cv2.convertScaleAbs(result), place)  # The fastest way to round to levels.
    return out


def warp_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """Letterboxes the nonzero pixels of uint8 [h, w] to float32 [size, size]: bilinear, 0 to 1 in steps of 1/255."""
    xs, ys = _positions(*mask.shape, size)
    # Only the object's box is worked on. OpenCV would copy a column-major mask to find it.
    if mask.flags.c_contiguous:
        left, top, width, height = cv2.boundingRect(mask)
    else:
        top, left, height, width = cv2.boundingRect(mask.T)
    levels = np.multiply(mask[top : top + height, left : left + width] != 0, np.uint8(255), order="C")
    warped = _sample(levels, xs - left, ys - top, cv2.INTER_LINEAR, (0,))
    return np.divide(warped, np.float32(255), out=buffers.empty(warped.shape, np.float32))


def restore_probability(logits: np.ndarray, height: int, width: int, size: int) -> np.ndarray:
    """Turns a model's logits for the square into probabilities for the original image.

    Args:
        logits: [a, b], of any resolution. Their sigmoid is enlarged to the square bicubically, corners aligned.
        height: The image's height.
        width: The image's width.
        size: The square's side.

    Returns:
        float32 [height, width]. Bicubic sampling may leave [0, 1] a little.
    """
    probability = (1 + np.tanh(np.asarray(logits, np.float32) / 2)) / 2
    if probability.shape != (size, size):
        rows, columns = (separable.cubic_matrix(side, size, align_corners=True) for side in probability.shape)
        probability = rows.astype(np.float32) @ probability @ columns.T.astype(np.float32)
    return _sample(probability, *_positions(height, width, size, back=True), cv2.INTER_CUBIC, (0,))


@functools.lru_cache(_CACHED_SIZES)
def _positions(height: int, width: int, size: int, back: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each column and each row of a warp's result reads its source, as float32."""
    if max(height, width, size) > _LONGEST_SIDE:
        raise DataError(f"a side of more than {_LONGEST_SIDE} pixels cannot be warped. Scale the image down")
    forward, inverse = matrices(height, width, size)
    to_source, rows, columns = (forward, height, width) if back else (inverse, size, size)
    # OpenCV 4 rounds each term to 1/1024, and their sum to 1/32. A row's two terms are one to it.
    xs = np.rint(to_source[0, 0] * np.arange(columns) * 1024) + np.rint(to_source[0, 2] * 1024)
    ys = np.rint((to_source[1, 1] * np.arange(rows) + to_source[1, 2]) * 1024)
    return ((xs + 16) // 32 / 32).astype(np.float32), ((ys + 16) // 32 / 32).astype(np.float32)


@functools.lru_cache(_CACHED_SIZES)
def _plan_strips(height: int, width: int, size: int) -> tuple[slice, Weights, list[tuple[slice, Weights]]]:
    """Returns the square's columns that show the image and their weights, and the same for each strip of its rows."""
    xs, ys = _positions(height, width, size)
    rows, columns = _reach(ys, height), _reach(xs, width)
    strips = [slice(top, min(top + _STRIP_ROWS, rows.stop)) for top in range(rows.start, rows.stop, _STRIP_ROWS)]
    if columns.start == columns.stop:
        strips = []
    pixels, values = separable.cubic_taps(ys.astype(np.float64))
    across = Weights(*separable.cubic_taps(xs[columns].astype(np.float64)), width, border=True)
    return columns, across, [(strip, Weights(pixels[strip], values[strip], height, border=True)) for strip in strips]


def _sample(
    source: np.ndarray, xs: np.ndarray, ys: np.ndarray, interpolation: int, border: Sequence[int]
) -> np.ndarray:
    """Samples an image on the grid of ascending positions. Taps outside it read `border`."""
    out = buffers.empty((len(ys), len(xs), *source.shape[2:]), source.dtype)
    out[0] = border
    out[1:] = out[0]
    rows, columns = _reach(ys, source.shape[0]), _reach(xs, source.shape[1])
    inner = out[rows, columns]
    if inner.size and source.size:
        maps = buffers.empty((2, *inner.shape[:2]), np.float32)
        maps[0], maps[1] = xs[columns], ys[rows, None]
        cv2.remap(source, maps[0], maps[1], interpolation, inner, cv2.BORDER_CONSTANT, border)
    return out


def _reach(positions: np.ndarray, side: int) -> slice:
    """Returns the positions that may have a tap inside the source. The others are plain border."""
    return slice(*positions.searchsorted([-_TAP_REACH, side - 1 + _TAP_REACH]).tolist())
