"""The boxes of Inception's random resized crop.

Sizes are (height, width), corners (top, left), boxes (top, left, height, width), all int32.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.ops.arithmetic import divide

_TRIES = 10


def draw_aspects(seed: Any, ratio: Sequence[float], shape: Sequence[int]) -> tf.Tensor:
    """Draws float64 values between the two ends of `ratio`, uniformly in their logarithm."""
    return tf.exp(seeds.uniform(seed, *np.log(ratio).tolist(), shape=shape))


def box_size(size: Any, areas: Any, aspects: Any, ratio: Sequence[float]) -> tf.Tensor:
    """Returns the size [..., 2] of the first try that fits in a frame, or else that of `fallback_size`.

    Args:
        size: [2], of the frame.
        areas: float64 [..., tries], as shares of the frame.
        aspects: float64 [..., tries], width / height.
        ratio: The least and the greatest aspect.
    """
    sizes, found = _first_fitting(size, areas, aspects)
    return tf.where(found, sizes, fallback_size(size, ratio))


def _first_fitting(size: Any, areas: Any, aspects: Any) -> tuple[tf.Tensor, tf.Tensor]:
    size = tf.cast(size, tf.float64)
    area = areas * (size[0] * size[1])
    tries = tf.round(tf.sqrt(tf.stack([area / aspects, area * aspects], axis=-1)))
    return first_accepted(tf.cast(tries, tf.int32), tf.reduce_all((tries > 0) & (tries <= size), axis=-1))


def first_accepted(tries: tf.Tensor, accepted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the first of `tries` [..., n, 2] that is `accepted` [..., n], or zeros; and if there is one, [..., 1]."""
    first = accepted & tf.equal(tf.cumsum(tf.cast(accepted, tf.int32), axis=-1), 1)
    return tf.reduce_sum(tf.where(first[..., None], tries, 0), axis=-2), tf.reduce_any(accepted, -1, keepdims=True)


def fallback_size(size: Any, ratio: Sequence[float]) -> tf.Tensor:
    """Returns the size [2] of the largest box in the frame whose aspect lies within `ratio`."""
    height, width = tf.unstack(tf.cast(size, tf.float64), 2)
    limits = tf.stack([divide(width, ratio[0]), height * ratio[1]])
    return tf.clip_by_value(tf.cast(tf.round(limits), tf.int32), 1, tf.cast(size, tf.int32))


def draw_boxes(seed: Any, size: Any, count: int, *, scale: Sequence[float], ratio: Sequence[float]) -> tf.Tensor:
    """Draws [count, 4] boxes whose share of the frame lies in `scale` and whose aspect lies in `ratio`.

    If ten tries do not fit, the box is central and of `fallback_size`.
    """
    size = tf.cast(size, tf.int32)
    areas = seeds.uniform(seeds.fold(seed, "area"), *scale, shape=[count, _TRIES])
    aspects = draw_aspects(seeds.fold(seed, "aspect"), ratio, [count, _TRIES])
    sizes = box_size(size, areas, aspects, ratio)
    anywhere = seeds.integer(seeds.fold(seed, "corner"), 0, size - sizes, shape=[count, 2])
    corners = tf.where(_first_fitting(size, areas, aspects)[1], anywhere, (size - sizes) // 2)
    return tf.concat([corners, sizes], axis=-1)


def moving_boxes(first: Any, last: Any, length: int) -> tf.Tensor:
    """Returns [..., length, 4]: boxes that move linearly from `first` to `last`, each [..., 4]."""
    first, last = tf.cast(first, tf.float32)[..., None, :], tf.cast(last, tf.float32)[..., None, :]
    step = tf.cast(tf.math.divide_no_nan(last - first, length - 1.0), tf.float64)
    # As torch.linspace does it: each half from its own end, with one rounding to float32. Truncation shows both.
    frame = np.arange(length)[:, None]
    early = frame < max(length // 2, 1)
    values = tf.cast(tf.where(early, first, last), tf.float64) + step * np.where(early, frame, frame - (length - 1))
    return tf.cast(tf.cast(values, tf.float32), tf.int32)
