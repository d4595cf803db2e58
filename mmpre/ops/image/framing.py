"""Resizing as PyTorch does it, and letterboxing. Frames are [..., H, W, 3], uint8 or float."""

from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.ops.arithmetic import divide


def resize_bilinear(frames: tf.Tensor, height: Any, width: Any, *, antialias: bool = False) -> tf.Tensor:
    """Resizes in float32, sampling at pixel centres, and keeps the dtype: uint8 is rounded."""
    frames = tf.convert_to_tensor(frames)
    shape = [*frames.shape[:-3], *(tf.get_static_value(side) for side in (height, width)), 3]
    if not antialias:
        return _resize(frames, height, width, returns=tf.TensorSpec(shape, frames.dtype))

    def resize_one(frame: tf.Tensor) -> tf.Tensor:
        resized = tf.image.resize(frame, [height, width], antialias=True)
        return tf.cast(resized if frames.dtype.is_floating else tf.round(resized), frames.dtype)

    # Frame by frame, so that the clip is never held as float32.
    sides = tf.shape(frames)
    resized = tf.map_fn(resize_one, tf.reshape(frames, [-1, sides[-3], sides[-2], 3]))
    return tf.ensure_shape(tf.reshape(resized, tf.concat([sides[:-3], [height, width, 3]], axis=0)), shape)


@kernel("resize_in_float32")
def _resize(frames: np.ndarray, height: int, width: int) -> np.ndarray:
    if frames.shape[-3:-1] == (height, width):
        return frames
    if not frames.size:
        return buffers.zeros((*frames.shape[:-3], height, width, 3), frames.dtype)
    result = buffers.empty((*frames.shape[:-3], height, width, 3), frames.dtype)
    # OpenCV's own uint8 resize works in fixed point, and is a level off in many pixels.
    source, resized = buffers.empty(frames.shape[-3:], np.float32), buffers.empty(result.shape[-3:], np.float32)
    for index in np.ndindex(frames.shape[:-3]):
        source[...] = frames[index]
        cv2.resize(source, (width, height), dst=resized, interpolation=cv2.INTER_LINEAR)
        result[index] = np.rint(resized, out=resized) if frames.dtype == np.uint8 else resized
    return result


def letterbox(frames: tf.Tensor, height: int, width: int, *, antialias: bool = False) -> tf.Tensor:
    """Resizes to fit in height x width, and pads with black. An odd pixel of padding goes to the bottom or right."""
    frames = tf.convert_to_tensor(frames)
    ratio = divide(tf.shape(frames)[-2], tf.shape(frames)[-3])
    wide, tall = tf.stack([divide(width, ratio), width]), tf.stack([height, height * ratio])
    inner = tf.where(ratio > width / height, wide, tall)
    inner = tf.maximum(tf.cast(tf.round(inner), tf.int32), 1)
    spare = [height, width] - inner
    padding = tf.pad(tf.stack([spare // 2, spare - spare // 2], axis=1), [[frames.shape.rank - 3, 1], [0, 0]])
    padded = tf.pad(resize_bilinear(frames, inner[0], inner[1], antialias=antialias), padding)
    return tf.ensure_shape(padded, [*frames.shape[:-3], height, width, 3])
