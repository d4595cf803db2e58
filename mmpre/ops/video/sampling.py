"""Which frames of a video a classifier sees.

Every function takes `num_frames`, integers >= 1 of any shape [...], and returns int32 frame indices from 0. A random
sampler takes its `draws` as float64 values in [0, 1). Arithmetic is float64 in the published order, since indices are
truncated and the last bit can move one.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.ops.arithmetic import divide


def random_segments(num_frames: Any, length: int, draws: Any) -> tf.Tensor:
    """Returns [..., length]: a frame from each of `length` equal, whole segments, by `draws` [..., length].

    The last `num_frames % length` frames belong to no segment. A short video is padded with its first frame.
    """
    total = _column(num_frames)
    return _from_segments(total, length, tf.floor(draws * (total // length)))


def segment_centers(num_frames: Any, length: int) -> tf.Tensor:
    """Returns [..., length]: the middle frame of each segment of `random_segments`."""
    total = _column(num_frames)
    return _from_segments(total, length, total // length // 2)


def _from_segments(total: tf.Tensor, length: int, offsets: tf.Tensor) -> tf.Tensor:
    steps = np.arange(length, dtype=np.float64)
    padded = tf.maximum(steps + total - length, 0)
    return tf.cast(tf.where(total < length, padded, steps * (total // length) + offsets), tf.int32)


def even_centers(num_frames: Any, length: int) -> tf.Tensor:
    """Returns [..., length]: the frames at the middles of `length` equal parts of the whole video."""
    return even_views(num_frames, length, 2)[..., 1, :]


def even_views(num_frames: Any, length: int, views: int) -> tf.Tensor:
    """Returns [..., views, length]: evenly spaced frames. View v starts v / views of a spacing late."""
    spacing = divide(_column(num_frames)[..., None], length)
    return tf.cast(divide(_view_numbers(views) * spacing, views) + spacing * np.arange(length), tf.int32)


def random_sparse(num_frames: Any, length: int, draws: Any) -> tf.Tensor:
    """Returns [..., length]: a frame from each of `length` spans, which share their ends, by `draws` [..., length]."""
    last = _column(num_frames) - 1
    edges = tf.round(divide(last, length) * np.arange(length + 1))
    low, high = edges[..., :-1], edges[..., 1:]
    return tf.cast(tf.minimum(low + tf.floor(draws * (high - low + 1)), last), tf.int32)


def sparse_views(num_frames: Any, length: int, views: int) -> tf.Tensor:
    """Returns [..., views, length]. View v lies (v + 1) / (views + 1) of the way through each of the spans."""
    last = _column(num_frames)[..., None] - 1
    span = divide(last, length)
    offsets = tf.floor(divide(span, views + 1) * (_view_numbers(views) + 1))
    return tf.cast(tf.minimum(tf.round(span * np.arange(length)) + offsets, last), tf.int32)


def random_dense(num_frames: Any, length: int, stride: int, draws: Any) -> tf.Tensor:
    """Returns [..., length]: frames spread over a window of `length * stride` frames, placed by `draws` [..., 1].

    They reach both ends of the window, so they lie a little more than `stride` apart. A video no longer than the
    window gives `num_frames // stride` frames spread over all of it, then repeats its last frame.
    """
    total = _column(num_frames)
    return _from_window(total, length, stride, tf.floor(draws * (total - length * stride)))


def central_dense(num_frames: Any, length: int, stride: int) -> tf.Tensor:
    """Returns [..., length]: `random_dense` with the window in the middle of the video."""
    total = _column(num_frames)
    return _from_window(total, length, stride, (total - length * stride) // 2)


def _from_window(total: tf.Tensor, length: int, stride: int, start: tf.Tensor) -> tf.Tensor:
    window, steps = length * stride, np.arange(length, dtype=np.float64)
    inside = tf.minimum(steps * (window / max(length - 1, 1)) + start, start + window - 1)
    points = total // stride
    spread = tf.where(steps < points, tf.minimum(steps * divide(total, points - 1), total - 1), total - 1)
    return tf.cast(tf.where(total > window, inside, spread), tf.int32)


def dense_views(num_frames: Any, length: int, stride: int, views: int) -> tf.Tensor:
    """Returns [..., views, length]: frames `stride` apart, in windows spread from the video's start to its end.

    A single view is central. A window that runs past the end repeats the last frame it took.
    """
    total = _column(num_frames)[..., None]
    slack = tf.maximum(total - length * stride, 0)
    start = slack // 2 if views == 1 else tf.floor(_view_numbers(views) * divide(slack, views - 1))
    steps = tf.minimum(np.arange(length, dtype=np.float64), (total - 1 - start) // stride)
    return tf.cast(start + steps * stride, tf.int32)


def _column(num_frames: Any) -> tf.Tensor:
    return tf.cast(num_frames, tf.float64)[..., None]


def _view_numbers(views: int) -> np.ndarray:
    return np.arange(views, dtype=np.float64)[:, None]
