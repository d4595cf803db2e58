"""Pillow's colour operations on uint8 clips [T, H, W, 3], for use inside kernels.

Most are look-up tables, uint8: [256] if all pixels share one, [T, 256, 1] or [T, 256, 3] if it depends on the frame's
statistics. The others, and `look_up`, change their frames in place and take views with gaps between rows.
"""

import cv2
import numpy as np

from .warping import TRUNCATE

_LEVELS = np.arange(256, dtype=np.uint8)
_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def invert_table() -> np.ndarray:
    """Makes a negative."""
    return 255 - _LEVELS


def posterize_table(bits: float) -> np.ndarray:
    """Keeps the top `bits` bits, 0 to 8."""
    return _LEVELS & (0xFF00 >> int(bits) & 0xFF)


def solarize_table(threshold: float) -> np.ndarray:
    """Inverts the levels from `threshold` up."""
    return np.where(threshold <= _LEVELS, 255 - _LEVELS, _LEVELS)


def solarize_add_table(amount: float) -> np.ndarray:
    """Adds `amount` to the levels below 128."""
    return np.where(_LEVELS < 128, np.minimum(_LEVELS + float(amount), 255), _LEVELS).astype(np.uint8)


def brightness_table(factor: float) -> np.ndarray:
    """Scales the distance from black."""
    return _blend_levels(np.float32(0), factor)


def contrast_tables(frames: np.ndarray, factor: float) -> np.ndarray:
    """Scales the distance from each frame's mean grey."""
    means = [int(cv2.mean(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))[0] + 0.5) for frame in frames]
    return _blend_levels(np.array(means, np.float32)[:, None], factor)[..., None]


def _blend_levels(base: np.ndarray | np.float32, factor: float) -> np.ndarray:
    return (base + np.float32(factor) * (_LEVELS - base)).clip(0, 255).astype(np.uint8)


def autocontrast_tables(frames: np.ndarray) -> np.ndarray:
    """Stretches each channel of each frame to 0..255. A flat channel is left alone."""
    # Reducing whole rows first is many times faster than reducing both axes at once.
    low, high = frames.min(axis=1).min(axis=1, keepdims=True), frames.max(axis=1).max(axis=1, keepdims=True)
    scale = 255 / np.maximum(high - low, 1)
    stretched = (_LEVELS[:, None] * scale - low * scale).clip(0, 255).astype(np.uint8)
    return np.where(high > low, stretched, _LEVELS[:, None])


def equalize_tables(frames: np.ndarray) -> np.ndarray:
    """Flattens the histogram of each channel of each frame. One with too few pixels below its top is left alone."""
    histograms = [cv2.calcHist([frame], [channel], None, [256], [0, 256]) for frame in frames for channel in range(3)]
    counts = np.array(histograms, np.int64).reshape(-1, 3, 256).swapaxes(1, 2)
    below = counts.cumsum(axis=1) - counts
    step = np.where(counts > 0, below, 0).max(axis=1, keepdims=True) // 255
    flattened = np.minimum((step // 2 + below) // np.maximum(step, 1), 255).astype(np.uint8)
    return np.where(step > 0, flattened, _LEVELS[:, None])


def look_up(frames: np.ndarray, tables: np.ndarray) -> None:
    """Replaces each level by its entry in `tables`."""
    for number, frame in enumerate(frames):
        cv2.LUT(frame, tables if tables.ndim == 1 else np.ascontiguousarray(tables[number])[None], dst=frame)


def saturate(frames: np.ndarray, factor: float) -> None:
    """Scales each pixel's distance from its grey."""
    for frame in frames:
        _blend(frame, cv2.cvtColor(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB), factor)


def sharpen(frames: np.ndarray, factor: float) -> None:
    """Scales each pixel's distance from a 3x3 blur. The outermost pixels stay as they are."""
    if min(frames.shape[1:3]) < 3:
        return
    for frame in frames:
        _blend(frame[1:-1, 1:-1], cv2.filter2D(frame, -1, _SMOOTHING)[1:-1, 1:-1], factor)


def _blend(frame: np.ndarray, base: np.ndarray, factor: float) -> None:
    cv2.addWeighted(frame, factor, base, 1 - factor, TRUNCATE, dst=frame)
