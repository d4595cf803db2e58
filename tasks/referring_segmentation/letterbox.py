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
_STRIP_PIXELS = 1 << 19  # Bounds a large image's floats. Smaller strips cost more in calls than they gain in cache.
_PHASES = 32
_PHASE_TAPS, _PHASE_WEIGHTS = separable.cubic_taps(np.arange(_PHASES) / _PHASES)
_BORDER = np.array(BORDER_COLOR, np.uint8)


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
    out[:] = _BORDER[None].repeat(size, axis=0)
    columns, across, strips = _plan_strips(*image.shape[:2], size)
    image = image[:, across.sources]
    width = image.shape[1]
    # One axis after the other is faster than OpenCV's warp. In each pass, a last row of border stands for all outside.
    for rows, down in strips:
        pixels, count = image[down.sources], down.length
        scratch = buffers.empty((max(len(pixels), count) + 1, width + 1, 3), np.float32)
        source = np.ndarray((len(pixels) + 1, width, 3), np.float32, scratch)
        source[:-1], source[-1] = pixels, _BORDER
        turned = np.ndarray((width + 1, 3, count), np.float32, scratch)
        cv2.transpose(down.apply(source).reshape(count, -1), turned[:-1].reshape(-1, count))
        turned[-1] = _BORDER[:, None]
        result = across.apply(turned).reshape(-1, count)
        cv2.threshold(result, 0, 0, cv2.THRESH_TOZERO, result)
        levels = cv2.convertScaleAbs(result)  # The fastest way to round to levels.
        cv2.transpose(levels, out[rows, columns].reshape(count, -1))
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
    step = max(1, _STRIP_PIXELS // (width * -(-max(height, width) // size)))
    strips = [slice(top, min(top + step, rows.stop)) for top in range(rows.start, rows.stop, step)]
    if columns.start == columns.stop:
        strips = []
    return columns, _weights(xs[columns], width), [(strip, _weights(ys[strip], height)) for strip in strips]


def _weights(positions: np.ndarray, side: int) -> Weights:
    pixels, phases = np.divmod((positions * _PHASES).astype(np.int32), _PHASES)
    return Weights(pixels[:, None] + _PHASE_TAPS[0], _PHASE_WEIGHTS.take(phases, axis=0), side, border=True)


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
