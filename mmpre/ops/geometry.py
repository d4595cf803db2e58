"""Sizes and offsets of resizes and crops. Sizes are int32 (height, width); arithmetic is float64."""

from typing import Any

import tensorflow as tf

from mmpre.ops import seeds


def short_side_size(size: Any, short_side: Any) -> tf.Tensor:
    """Returns the size [..., 2] with that short side, and a long side of int(short_side * long / short)."""
    size = tf.cast(size, tf.float64)
    short = tf.reduce_min(size, axis=-1, keepdims=True)
    return tf.cast(tf.cast(short_side, tf.float64)[..., None] * size / short, tf.int32)


def center_corner(size: Any, crop_size: Any) -> tf.Tensor:
    """Returns (top, left) of a central crop, rounding half to even. It is 0 on a side that is too short."""
    slack = tf.maximum(tf.cast(size, tf.float64) - tf.cast(crop_size, tf.float64), 0)
    return tf.cast(tf.round(slack / 2), tf.int32)


def random_corner(size: Any, crop_size: Any, seed: Any) -> tf.Tensor:
    """Draws (top, left) uniformly among the places where the crop fits. It is 0 on a side that is too short."""
    return seeds.integer(seed, 0, tf.cast(size, tf.int32) - tf.cast(crop_size, tf.int32), shape=[2])
