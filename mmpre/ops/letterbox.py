"""CRIS's letterbox: scale a picture to fit a square and centre it, and the way back. NumPy, for kernels and metrics.

OpenCV 4 rounds a warp's sampling positions to 1/32 pixel and OpenCV 5 does not, which moves results by a few levels.
Published models saw the former, so the positions are rounded here, whichever version is installed.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from mmpre.errors import DataError
from mmpre.ops import bicubic, buffers

BORDER_COLOR = (123, 117, 104)  # CLIP's mean, in levels.

_LONGEST_SIDE = 32766  # The most that OpenCV's remap takes.
_TAP_REACH = 2  # No tap lies this far from its position.
_BAND_ROWS = 8
# For a wider source `remap`, which reads only its taps, is the faster, and BLAS would start threads of its own.
_WIDEST_BANDED = 1024


def matrices(height: int, width: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the affine maps of (x, y, 1) from a picture into the square, and back. Each is float64 [2, 3]."""
    sides = np.array([width, height], np.float64)
    scaled = sides * min(size / height, size / width)
    margin = (size - scaled) / 2
    # The original fits its matrix to float32 corners, which now and then decides how a position is rounded.
    near, far = np.array([margin, scaled + margin], np.float32).astype(np.float64)
    scale = (far - near) / sides
    return np.column_stack([np.diag(scale), near]), np.column_stack([np.diag(1 / scale), -near / scale])


def warp_image(image: np.ndarray, size: int) -> np.ndarray:
    """Letterboxes uint8 [h, w, 3] to [size, size, 3]: bicubic, not antialiased, on BORDER_COLOR."""
    return _warp(image, matrices(image.shape[0], image.shape[1], size)[1], (size, size), cv2.INTER_CUBIC, BORDER_COLOR)


def warp_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """Letterboxes the nonzero pixels of [h, w] to float32 [size, size] in [0, 1]: bilinear, in steps of 1/255."""
    # OpenCV turns a column-major mask several times faster than NumPy does.
    levels = cv2.transpose((mask.T != 0).view(np.uint8)) if mask.flags.f_contiguous else (mask != 0).view(np.uint8)
    levels *= 255
    warped = _warp(levels, matrices(mask.shape[0], mask.shape[1], size)[1], (size, size), cv2.INTER_LINEAR, (0,))
    return np.divide(warped, np.float32(255), out=buffers.empty(warped.shape, np.float32))


def restore_probability(logits: np.ndarray, height: int, width: int, size: int) -> np.ndarray:
    """Turns a model's logits for the square into probabilities for the original picture.

    Args:
        logits: [a, b], of any resolution. Their sigmoid is enlarged to the square bicubically, corners aligned.
        height: The picture's height.
        width: The picture's width.
        size: The square's side.

    Returns:
        float32 [height, width]. Bicubic sampling may leave [0, 1] a little.
    """
    probability = (1 + np.tanh(np.asarray(logits, np.float32) / 2)) / 2
    if probability.shape != (size, size):
        rows, columns = (bicubic.resampling_matrix(side, size, align_corners=True) for side in probability.shape)
        probability = rows.astype(np.float32) @ probability @ columns.T.astype(np.float32)
    return _warp(probability, matrices(height, width, size)[0], (height, width), cv2.INTER_CUBIC, (0,))


def _warp(
    source: np.ndarray, to_source: np.ndarray, shape: tuple[int, int], interpolation: int, border: Sequence[int]
) -> np.ndarray:
    if max(*source.shape[:2], *shape) > _LONGEST_SIDE:
        raise DataError(f"a side of more than {_LONGEST_SIDE} pixels cannot be warped. Scale the image down")
    # OpenCV 4 rounds each term to 1/1024, and their sum to 1/32. A row's two terms are one to it.
    xs = np.rint(to_source[0, 0] * np.arange(shape[1]) * 1024) + np.rint(to_source[0, 2] * 1024)
    ys = np.rint((to_source[1, 1] * np.arange(shape[0]) + to_source[1, 2]) * 1024)
    xs, ys = (((positions + 16) // 32 / 32).astype(np.float32) for positions in (xs, ys))
    rows, columns = _reach(ys, source.shape[0]), _reach(xs, source.shape[1])

    out = buffers.empty((*shape, *source.shape[2:]), source.dtype)
    out[0] = border
    out[1:] = out[0]
    inner = out[rows, columns]
    if inner.size and source.ndim == 3 and max(*source.shape, *shape) <= _WIDEST_BANDED:
        inner[...] = _sample_separably(source, xs[columns], ys[rows], border)
    elif inner.size:
        maps = buffers.empty((2, *inner.shape[:2]), np.float32)
        maps[0], maps[1] = xs[columns], ys[rows, None]
        cv2.remap(source, maps[0], maps[1], interpolation, inner, cv2.BORDER_CONSTANT, border)
    return out


def _sample_separably(image: np.ndarray, xs: np.ndarray, ys: np.ndarray, border: Sequence[int]) -> np.ndarray:
    """Does what a bicubic `remap` of uint8 [h, w, 3] does, an axis at a time, which is faster."""
    margin = 2 * _TAP_REACH
    framed = buffers.empty((image.shape[0] + 2 * margin, image.shape[1] + 2 * margin, 3), np.uint8)
    cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_CONSTANT, framed, border)
    turned = _sample_rows(_turn(_sample_rows(framed, ys + margin)), xs + margin)
    levels = buffers.empty(turned.shape, np.uint8)
    cv2.addWeighted(turned, 1, turned, 0, 0, levels, cv2.CV_8U)  # Rounds and clamps in one pass.
    return _turn(levels)


def _sample_rows(source: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Samples [h, w, 3] at ascending rows whose taps lie inside it, as one small matrix product per band of rows."""
    indices, weights = bicubic.taps(positions)
    starts = indices[::_BAND_ROWS, :1]
    places = indices - starts.repeat(_BAND_ROWS, axis=0)[: len(indices)]
    bands = np.zeros((len(places), places.max() + 1), np.float32)
    np.put_along_axis(bands, places, weights, axis=1)

    rows = source.reshape(len(source), -1)
    out = buffers.empty((len(positions), rows.shape[1]), np.float32)
    for number, start in enumerate(starts.ravel().tolist()):
        band, read = slice(number * _BAND_ROWS, (number + 1) * _BAND_ROWS), rows[start : start + bands.shape[1]]
        np.matmul(bands[band, : len(read)], read, out=out[band])
    return out.reshape(-1, *source.shape[1:])


def _turn(picture: np.ndarray) -> np.ndarray:
    return cv2.transpose(picture, buffers.empty((picture.shape[1], picture.shape[0], 3), picture.dtype))


def _reach(positions: np.ndarray, side: int) -> slice:
    """Returns the ascending positions that have a tap inside the source. The others are plain border."""
    return slice(*np.searchsorted(positions, [-_TAP_REACH, side - 1 + _TAP_REACH]).tolist())
