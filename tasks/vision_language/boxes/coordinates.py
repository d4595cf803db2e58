"""Boxes [..., 4] as (ymin, xmin, ymax, xmax), in float32. Sizes and other pairs are (y, x), and broadcast."""

from typing import Any

import tensorflow as tf


def denormalize_boxes(boxes: Any, size: Any) -> tf.Tensor:
    """Turns fractions of an image of this size into pixels."""
    return tf.cast(boxes, tf.float32) * _both_corners(size)


def clip_boxes(boxes: Any, size: Any) -> tf.Tensor:
    """Clamps boxes to an image of this size."""
    return tf.maximum(tf.minimum(tf.cast(boxes, tf.float32), _both_corners(size)), 0.0)


def resize_and_crop_boxes(boxes: Any, scale: Any, size: Any, offset: Any, padding: Any) -> tf.Tensor:
    """Returns box * scale - offset + padding, clamped to an image of `size`."""
    moved = tf.cast(boxes, tf.float32) * _both_corners(scale) - _both_corners(offset) + _both_corners(padding)
    return clip_boxes(moved, size)


def non_empty_box_indices(boxes: Any) -> tf.Tensor:
    """Returns the int64 indices of those of the boxes [N, 4] that have both height and width."""
    boxes = tf.convert_to_tensor(boxes)
    return tf.where(tf.reduce_all(boxes[:, 2:] - boxes[:, :2] > 0, axis=1))[:, 0]


def _both_corners(pair: Any) -> tf.Tensor:
    pair = tf.cast(pair, tf.float32)
    return tf.concat([pair, pair], -1)
