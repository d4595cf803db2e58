"""The multi-scale crop of Temporal Segment Networks, as VideoMAE and Counterfactual World Models use it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.errors import ConfigError

# In quarters of the room that a box leaves, down and across.
_OFFSETS = np.array([(i, j) for i, j in itertools.product(range(5), repeat=2) if i % 2 == j % 2], np.int32)


def candidate_boxes(height: Any, width: Any, *, size: int, scales: Sequence[float]) -> tf.Tensor:
    """Returns every box that the crop may take from a frame, int32 [n, 4] as (top, left, height, width).

    A side is the frame's short side times a scale, or `size` if within 2 pixels of that and the frame has room. A box's
    two sides have equal or neighbouring scales, and it lies at one of 13 places.
    """
    if not (isinstance(scales, Sequence) and scales) or not all(0 < scale <= 1 for scale in scales):
        raise ConfigError(f"scales lists shares of the short side, above 0 and at most 1; got {scales}.")
    frame = tf.cast(tf.stack([height, width]), tf.int32)
    sides = tf.cast(tf.cast(tf.reduce_min(frame), tf.float64) * np.array(scales, np.float64), tf.int32)
    sides = tf.where(tf.abs(sides - size) <= 2, size, sides)
    ranks = [(i, j) for i, j in itertools.product(range(len(scales)), repeat=2) if abs(i - j) <= 1]
    shapes = tf.gather(sides, np.array(ranks).repeat(len(_OFFSETS), axis=0))
    shapes = tf.maximum(tf.minimum(shapes, frame), 1)
    return tf.concat([np.tile(_OFFSETS, (len(ranks), 1)) * ((frame - shapes) // 4), shapes], axis=1)


def draw_box(seed: Any, height: Any, width: Any, *, size: int, scales: Sequence[float]) -> tf.Tensor:
    """Draws one of the `candidate_boxes` uniformly: int32 [4]."""
    boxes = candidate_boxes(height, width, size=size, scales=scales)
    return tf.gather(boxes, seeds.integer(seed, 0, boxes.shape[0] - 1))
