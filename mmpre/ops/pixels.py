"""From uint8 pixels to the normalised floats that models take, and back."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.finishing import Finish, final_shape
from mmpre.ops import buffers
from mmpre.ops.kernels import kernel

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
CLIP_STD = (0.26862954, 0.26130258, 0.27577711)
LAYOUTS = ("tchw", "cthw", "thwc")

PerChannel = float | Sequence[float]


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
    """Returns [3, 256]: what `to_unit` and `normalize` make of each level of each channel."""
    if np.size(mean) not in (1, 3) or np.size(std) not in (1, 3) or not np.all(std):
        raise ConfigError(f"mean {mean} and std {std} must each be one number or three, and std must not be 0.")
    with tf.init_scope():  # Eagerly, even while a graph is being traced.
        levels = tf.tile(tf.range(256)[None], [3, 1])
        return normalize(to_unit(levels, dtype), mean, std, axis=0).numpy()


def write_finished(out: np.ndarray, frames: np.ndarray, table: np.ndarray, layout: str, index: np.ndarray) -> None:
    """Carries out a `Finish` inside a kernel. Each frame is converted once, then copied to its other places.

    Args:
        out: The example's final array, C-contiguous.
        frames: uint8 [..., T, H, W, 3], or one image.
        table: [3, 256], in the dtype of `out`.
        layout: The order of the last axes of `out`.
        index: int32 [S, L], or empty to take the frames as they stand.
    """
    if not out.size:
        return
    if "t" not in layout:
        frames, layout = frames[None], f"t{layout}"
    length, height, width = frames.shape[-4:-1]
    frames = frames.reshape(-1, height, width, 3)
    index = index if index.size else np.arange(len(frames)).reshape(-1, length)
    # OpenCV looks up integers of any width, so the floats go through as their bits.
    bits = np.dtype(f"i{table.itemsize}")
    tables, sides = table.view(bits), {"t": index.shape[1], "h": height, "w": width, "c": 3}
    places = out.view(bits).reshape(len(index), *(sides[axis] for axis in layout))
    places = places.swapaxes(1, 2) if layout == "cthw" else places
    interleaved = np.ascontiguousarray(tables.T)[None]
    planes, rows = list(buffers.empty((3, height, width), np.uint8)), list(tables)
    converted: dict[int, np.ndarray] = {}
    for segment, numbers in zip(places, index.clip(0, len(frames) - 1).tolist(), strict=True):
        for place, number in zip(segment, numbers, strict=True):
            if number in converted:
                place[...] = converted[number]
            elif layout == "thwc":
                cv2.LUT(frames[number], interleaved, dst=place)
            else:
                cv2.split(frames[number], planes)
                for plane, levels, finished in zip(planes, rows, place, strict=True):
                    cv2.LUT(plane, levels, finished)
            converted[number] = place


@kernel("finish_frames")
def _finish(frames: np.ndarray, table: np.ndarray, layout: str, index: np.ndarray) -> np.ndarray:
    out = buffers.empty(final_shape(frames.shape, index.shape, layout), table.dtype)
    write_finished(out, frames, table, layout, index)
    return out


def finish_frames(frames: tf.Tensor, finish: Finish, index: tf.Tensor | None = None) -> tf.Tensor:
    """Carries out a `Finish` on one example's uint8 [..., T, H, W, 3]."""
    frames = tf.convert_to_tensor(frames)
    index = tf.zeros([0], tf.int32) if index is None else tf.convert_to_tensor(index)
    spec = tf.TensorSpec(final_shape(frames.shape, index.shape, finish.layout), finish.table.dtype)
    return _finish(frames, finish.table, finish.layout, index, returns=spec)
