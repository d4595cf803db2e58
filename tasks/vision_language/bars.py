"""Trims the black or white bars around a video, and converts its frames between dtypes."""

from typing import Any

import tensorflow as tf

from mmpre.errors import check_choice

_THRESHOLDS = {"black": 32, "white": 223}


def remove_bars(
    frames: Any, *, color: str = "black", threshold: float | None = None, max_trim: float = 0.3
) -> tf.Tensor:
    """Cuts off the outer rows and columns that show nothing but the bar's colour in any frame.

    Args:
        frames: [T, H, W, 3], integers in 0..255 or floats in 0..1.
        color: "black" or "white".
        threshold: The level, of 255, from which a pixel is content: at least 32 for black, at most 223 for white.
        max_trim: The largest share of the height or width that one side may lose.
    """
    check_choice("bar color", color, _THRESHOLDS)
    frames = tf.convert_to_tensor(frames)
    level = _THRESHOLDS[color] if threshold is None else threshold
    level = level / 255 if frames.dtype.is_floating else level
    if color == "black":
        content = tf.cast(tf.reduce_max(frames, [0, 3]), tf.float32) >= level
    else:
        content = tf.cast(tf.reduce_min(frames, [0, 3]), tf.float32) <= level
    return frames[:, _kept(tf.reduce_any(content, 1), max_trim), _kept(tf.reduce_any(content, 0), max_trim)]


def _kept(content: tf.Tensor, max_trim: float) -> slice:
    length = tf.size(content)
    places = tf.cast(tf.where(content)[:, 0], tf.int32)
    places = tf.concat([places, tf.fill([1 - tf.minimum(tf.size(places), 1)], length // 2)], 0)
    latest_start, earliest_end = tf.unstack(tf.cast(tf.cast(length, tf.float32) * [max_trim, 1 - max_trim], tf.int32))
    return slice(tf.minimum(places[0], latest_start), tf.maximum(places[-1] + 1, earliest_end))


def convert_video_dtype(frames: Any, dtype: Any) -> tf.Tensor:
    """Casts frames of any shape, rescaling between each integer type's full range and 0..1 for floats."""
    return tf.image.convert_image_dtype(frames, dtype)
