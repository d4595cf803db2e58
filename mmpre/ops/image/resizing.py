"""Resizing tensors, by the methods of `media.scaling`, or by "tensorflow_bilinear" and TensorFlow's other filters.

Those are antialiased, and work in float32.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, check_choice
from mmpre.media.scaling import METHODS, UINT8_METHODS, resize_frame

TENSORFLOW_FILTERS = ("area", "bicubic", "bilinear", "gaussian", "lanczos3", "lanczos5", "mitchellcubic", "nearest")


def resize(frames: Any, height: Any, width: Any, *, method: str) -> tf.Tensor:
    """Resizes uint8 or floats [..., H, W, 3] to [..., height, width, 3] of the same dtype. Levels are rounded."""
    check_choice("resize method", method, [*METHODS, *(f"tensorflow_{name}" for name in TENSORFLOW_FILTERS)])
    frames = tf.convert_to_tensor(frames)
    if method in UINT8_METHODS and frames.dtype != tf.uint8:
        raise ConfigError(f"The method {method!r} resizes uint8, not {frames.dtype.name}. Resize before normalising.")
    shape = [*frames.shape[:-3], *map(tf.get_static_value, (height, width)), frames.shape[-1]]
    if method in METHODS:
        return _resize(frames, height, width, method, returns=tf.TensorSpec(shape, frames.dtype))

    def resize_one(frame: tf.Tensor) -> tf.Tensor:
        resized = tf.image.resize(frame, [height, width], method.removeprefix("tensorflow_"), antialias=True)
        return (
            tf.cast(resized, frame.dtype)
            if frame.dtype.is_floating
            else tf.saturate_cast(tf.round(resized), frame.dtype)
        )

    if frames.shape.rank == 3:
        return resize_one(frames)
    # Frame by frame, so that the clip is never held as float32.
    sides = tf.shape(frames)
    resized = tf.map_fn(resize_one, tf.reshape(frames, [-1, sides[-3], sides[-2], sides[-1]]))
    return tf.ensure_shape(tf.reshape(resized, tf.concat([sides[:-3], [height, width, sides[-1]]], axis=0)), shape)


@kernel("resize")
def _resize(frames: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    if frames.shape[-3:-1] == (height, width):
        return frames
    shape = (*frames.shape[:-3], height, width, frames.shape[-1])
    if not frames.size:
        return buffers.zeros(shape, frames.dtype)
    out = buffers.empty(shape, frames.dtype)
    for index in np.ndindex(frames.shape[:-3]):
        out[index] = resize_frame(frames[index], (height, width), method, out[index])
    return out
