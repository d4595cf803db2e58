"""Seconds, frames and samples: the arithmetic that keeps video and audio on one clock.

Published offsets and checkpoints depend on the last bit of these values (`int(1.16 * 25)` is 28), so everything is
float64, in a fixed order, and truncates toward zero. All functions work on scalars and, elementwise, on vectors.
"""

from typing import Any

import tensorflow as tf

from mmpre.ops.arithmetic import as_float64, divide


def to_index(seconds: Any, rate: Any) -> tf.Tensor:
    """Returns the int32 number of the frame or sample at a time, truncated toward zero."""
    return tf.cast(as_float64(seconds) * as_float64(rate), tf.int32)


def to_seconds(index: Any, rate: Any) -> tf.Tensor:
    """Returns the float64 time of a frame or sample."""
    return divide(index, rate)


def round_to_hundredths(seconds: Any) -> tf.Tensor:
    """Rounds as Python's `round(x, 2)` does, on the exact binary value: 0.015 gives 0.01. Never gives -0.0."""
    seconds = as_float64(seconds)
    has_fraction = tf.abs(seconds) < 2.0**52  # Larger values would print more digits than TensorFlow parses.
    text = tf.strings.as_string(tf.where(has_fraction, seconds, 0), precision=2)
    rounded = tf.where(has_fraction, tf.strings.to_number(text, tf.float64), seconds)
    return tf.where(rounded == 0, tf.zeros_like(rounded), rounded)


def common_length(
    num_frames: Any, num_samples: Any, *, fps: float, sample_rate: int, max_seconds: float = 10.0
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns how many frames and samples to keep so that both last equally long, and at most `max_seconds`.

    Truncation can cost a frame: of 232 frames at 25 fps, 231 are kept.
    """
    seconds = tf.minimum(to_seconds(num_samples, sample_rate), to_seconds(num_frames, fps))
    frames = to_index(tf.minimum(seconds, as_float64(max_seconds)), fps)
    return frames, tf.cast(to_seconds(as_float64(frames) * sample_rate, fps), tf.int32)


def jitter_range(
    first_sample: Any, num_samples: Any, *, window_samples: int, sample_rate: int, max_seconds: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the least and the greatest shift, in samples, that keep a window inside audio of `num_samples`."""
    most = to_index(max_seconds, sample_rate)
    return -tf.minimum(first_sample, most), tf.minimum(num_samples - window_samples - first_sample, most)
