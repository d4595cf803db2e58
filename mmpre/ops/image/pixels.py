"""From uint8 pixels to the normalised floats that models take, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
LAYOUTS = ("tchw", "cthw", "thwc")
DTYPES = ("bfloat16", "float16", "float32")

PerChannel = float | Sequence[float]

# The normalisation that leaves pixels as levels, 0..255.
LEVELS: Mapping[str, Any] = {"mean": 0.0, "std": 1 / 255}


def to_unit(pixels: Any, dtype: Any = tf.float32) -> tf.Tensor:
    """Divides levels 0..255 by 255, in float32 or float16."""
    return _divide(tf.cast(pixels, dtype), tf.constant(255, dtype))


def normalize(pixels: Any, mean: PerChannel, std: PerChannel, *, axis: int = -1) -> tf.Tensor:
    """Returns (x - mean) / std along the channel axis. Constants and both results are rounded to the input's dtype."""
    pixels = tf.convert_to_tensor(pixels)
    return _divide(pixels - _along(mean, pixels, axis), _along(std, pixels, axis))


def unnormalize(pixels: Any, mean: PerChannel, std: PerChannel, *, axis: int = -1) -> tf.Tensor:
    """Inverts `normalize`."""
    pixels = tf.convert_to_tensor(pixels)
    return pixels * _along(std, pixels, axis) + _along(mean, pixels, axis)


# In a graph, TensorFlow rewrites `x / constant` as a multiplication, which rounds differently. It leaves this op alone.
_divide = tf.math.divide_no_nan


def _along(values: PerChannel, pixels: tf.Tensor, axis: int) -> tf.Tensor:
    if not pixels.dtype.is_floating:
        raise ConfigError(f"Normalisation takes floats in 0..1, not {pixels.dtype.name}. Apply to_unit first.")
    trailing = (axis if axis < 0 else axis - pixels.shape.rank) * -1 - 1
    return tf.constant(np.reshape(values, [-1] + [1] * trailing), pixels.dtype)


def normalization_table(mean: PerChannel, std: PerChannel, dtype: Any = tf.float32) -> np.ndarray:
    """Returns [3, 256]: what `to_unit` and `normalize` make of each level of each channel.

    bfloat16 has too few digits to compute in, so its values are those of float32, rounded.
    """
    if np.size(mean) not in (1, 3) or np.size(std) not in (1, 3) or not np.all(std):
        raise ConfigError(f"mean {mean} and std {std} must each be one number or three, and std must not be 0.")
    with tf.init_scope():  # Eagerly, even while a graph is being traced.
        levels = tf.tile(tf.range(256)[None], [3, 1])
        unit = to_unit(levels, tf.float32 if tf.as_dtype(dtype) == tf.bfloat16 else dtype)
        return tf.cast(normalize(unit, mean, std, axis=0), dtype).numpy()


def rounded_table(mean: PerChannel, std: PerChannel, dtype: Any) -> np.ndarray:
    """Returns the `normalization_table` of a step that computes in float32, and casts to `dtype` last."""
    return normalization_table(mean, std).astype(tf.as_dtype(dtype).as_numpy_dtype)


def round_levels(levels: tf.Tensor, *, planar: bool = False) -> tf.Tensor:
    """Rounds float32 in 0..255 to uint8 [..., H, W, 3]. `planar` levels are clips, [R, 3, T, H, W]."""
    shape = [levels.shape[0], *levels.shape[2:], 3] if planar else levels.shape
    return _round_levels(levels, planar, returns=tf.TensorSpec(shape, tf.uint8))


@kernel("round_levels")
def _round_levels(levels: np.ndarray, planar: bool) -> np.ndarray:
    if not planar:
        out = buffers.empty(levels.shape, np.uint8)
        cv2.convertScaleAbs(levels.reshape(1, -1), out.reshape(1, -1))
        return out
    out = buffers.empty((len(levels), *levels.shape[2:], 3), np.uint8)
    for clip, frame in np.ndindex(out.shape[:2]):
        cv2.merge([cv2.convertScaleAbs(plane) for plane in levels[clip, :, frame]], out[clip, frame])
    return out
