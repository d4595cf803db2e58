"""Letterboxing. Frames are [..., H, W, 3], uint8 or float."""

import tensorflow as tf

from mmpre.ops.arithmetic import divide
from mmpre.ops.image import resizing


def bilinear(antialias: bool) -> str:
    """Returns the method of a bilinear resize in float32."""
    return "tensorflow_bilinear" if antialias else "torch"


def letterbox(frames: tf.Tensor, height: int, width: int, *, antialias: bool = False) -> tf.Tensor:
    """Resizes to fit in height x width, and pads with black. An odd pixel of padding goes to the bottom or right."""
    frames = tf.convert_to_tensor(frames)
    ratio = divide(tf.shape(frames)[-2], tf.shape(frames)[-3])
    wide, tall = tf.stack([divide(width, ratio), width]), tf.stack([height, height * ratio])
    inner = tf.where(ratio > width / height, wide, tall)
    inner = tf.maximum(tf.cast(tf.round(inner), tf.int32), 1)
    spare = [height, width] - inner
    padding = tf.pad(tf.stack([spare // 2, spare - spare // 2], axis=1), [[frames.shape.rank - 3, 1], [0, 0]])
    padded = tf.pad(resizing.resize(frames, inner[0], inner[1], method=bilinear(antialias)), padding)
    return tf.ensure_shape(padded, [*frames.shape[:-3], height, width, 3])
