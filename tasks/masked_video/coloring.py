"""Images of optical flow and of label maps."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.errors import ConfigError, check_choice

_FULL_COLOR_PER_DIAGONAL = 50


def flow_to_rgb(flow: Any, *, background: str = "black", lengths: tuple[float, float] | None = None) -> tf.Tensor:
    """Colours flow: a vector's direction gives the hue, and its length the strength.

    Args:
        flow: [..., H, W, 2], in pixels.
        background: "black" or "white", the colour of strength 0.
        lengths: The lengths that get strength 0 and 1. By default these are each image's shortest length, and that
            plus a fiftieth of its diagonal, so uniform flow shows only the background.

    Returns:
        float32 [..., H, W, 3] in [0, 1].
    """
    check_choice("background", background, ("black", "white"))
    flow = tf.cast(flow, tf.float32)
    length = tf.norm(flow, axis=-1)
    if lengths is None:
        low = tf.reduce_min(length, axis=[-2, -1], keepdims=True)
        span = tf.norm(tf.cast(tf.shape(length)[-2:], tf.float32)) / _FULL_COLOR_PER_DIAGONAL
    else:
        low, span = lengths[0], lengths[1] - lengths[0]
        if not span > 0:
            raise ConfigError(f"lengths is (low, high) with low below high; got {lengths}.")
    strength = tf.clip_by_value((length - low) / span, 0, 1)
    hue = (tf.atan2(flow[..., 0], flow[..., 1]) + math.pi) / (2 * math.pi)
    full = tf.ones_like(hue)
    return tf.image.hsv_to_rgb(tf.stack([hue, strength, full] if background == "white" else [hue, full, strength], -1))


def colorize_labels(labels: Any, palette: Sequence[int]) -> tf.Tensor:
    """Colours integer labels [...] as uint8 [..., 3]. Label k takes entries 3k to 3k + 2 of a flat RGB list.

    As in a palette image, labels run from 0 to 255, and those beyond the palette's end are black.

    Raises:
        tf.errors.InvalidArgumentError: A label is outside 0..255.
    """
    if len(palette) % 3 or len(palette) > 3 * 256 or not all(0 <= level <= 255 for level in palette):
        raise ConfigError("A palette is a flat list of up to 256 colours, each three levels from 0 to 255.")
    colors = np.pad(np.array(palette, np.uint8), (0, 3 * 256 - len(palette))).reshape(256, 3)
    labels = tf.cast(labels, tf.int64)
    fits = tf.debugging.Assert(tf.reduce_all((labels >= 0) & (labels <= 255)), ["Labels must be from 0 to 255."])
    with tf.control_dependencies([fits]):
        return tf.gather(colors, labels)
