"""Sizes and offsets of resizes and crops. Sizes are int32 (height, width); arithmetic is float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.setting_checks import check_limit
from mmpre.errors import ConfigError
from mmpre.ops.arithmetic import as_float64, divide


def height_and_width(size: int | Sequence[int], name: str = "size") -> tuple[int, int]:
    """Returns (height, width) for a setting that is one side or a pair. Raises ConfigError for anything else."""
    sides = list(size) if isinstance(size, Sequence) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise ConfigError(f"{name} must be a positive whole number or a (height, width) pair, not {size!r}.")
    height, width = map(int, sides)
    check_limit("frame_pixels", height * width, f"the number of pixels in a {name} of {width}x{height}")
    return height, width


def short_side_size(size: Any, short_side: Any) -> tf.Tensor:
    """Returns the size [..., 2] with that short side, and a long side of int(short_side * long / short)."""
    size = tf.cast(size, tf.float64)
    short = tf.reduce_min(size, axis=-1, keepdims=True)
    return tf.cast(divide(as_float64(short_side)[..., None] * size, short), tf.int32)


def center_corner(size: Any, crop_size: Any, *, rounding: str = "even") -> tf.Tensor:
    """Returns (top, left) of a central crop, rounding half to "even" or "down". It is 0 on a side that is too short."""
    slack = tf.maximum(tf.cast(size, tf.float64) - tf.cast(crop_size, tf.float64), 0)
    return tf.cast(tf.round(slack / 2) if rounding == "even" else slack // 2, tf.int32)


def random_corner(size: Any, crop_size: Any, seed: Any) -> tf.Tensor:
    """Draws (top, left) uniformly among the places where the crop fits. It is 0 on a side that is too short."""
    return seeds.integer(seed, 0, tf.cast(size, tf.int32) - tf.cast(crop_size, tf.int32), shape=[2])
