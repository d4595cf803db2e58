"""Short-side jitter, the crops of test views, and the kernel that carries out planned `Crops`."""

from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.kernels import kernel
from mmpre.core.plans import Crops
from mmpre.media.scaling import resize_frame
from mmpre.ops.arithmetic import divide
from mmpre.ops.image import pixels


def draw_short_sides(seed: Any, count: int, low: int, high: int, *, inverse: bool) -> tf.Tensor:
    """Draws [count] sides from low..high: uniformly, or uniformly in 1 / side, then rounded."""
    if inverse:
        return tf.cast(tf.round(1 / seeds.uniform(seed, 1 / high, 1 / low, shape=[count])), tf.int32)
    return tf.cast(tf.round(seeds.uniform(seed, low, high, shape=[count])), tf.int32)


def jittered_size(size: Any, short_side: Any) -> tf.Tensor:
    """Returns [..., 2]: `size` with this short side. The long one is int(long / short * short_side), in that order."""
    size, side = tf.cast(size, tf.float64), tf.cast(short_side, tf.float64)[..., None]
    short = tf.reduce_min(size, axis=-1, keepdims=True)
    return tf.cast(tf.where(tf.equal(short, side), size, divide(size, short) * side), tf.int32)


def fixed_corner(size: Any, crop_size: Any, position: int) -> tf.Tensor:
    """Returns the corner [..., 2] of a crop at the start (0), middle (1) or end (2) of the long side.

    The middle rounds up, and the width counts as the long side of a square.
    """
    size = tf.cast(size, tf.int32)
    slack, tall = size - crop_size, size[..., 0] > size[..., 1]
    middle = (slack + 1) // 2
    return tf.where(tf.stack([tall, ~tall], axis=-1), [0 * slack, middle, slack][position], middle)


def spread_offsets(slack: Any, count: int) -> tf.Tensor:
    """Returns [count] offsets from 0 to `slack`, evenly spaced and truncated. A single one is central."""
    slack = tf.cast(slack, tf.float64)
    offsets = [slack / 2] if count == 1 else np.arange(count) * divide(slack, count - 1)
    return tf.cast(offsets, tf.int32)


@kernel("cut_crops")
def _cut(views: np.ndarray, corners: np.ndarray, side: int, error: str) -> np.ndarray:
    shape = (len(views) * len(corners), views.shape[1], side, side, 3)
    if error:
        return buffers.zeros(shape, np.uint8)
    out = buffers.empty(shape, np.uint8)
    for crop, (top, left) in enumerate(corners.tolist()):
        out[crop :: len(corners)] = views[:, :, top : top + side, left : left + side]
    return out


def spread_crops(views: tf.Tensor, side: int, count: int, error: Any = "") -> tf.Tensor:
    """Cuts `count` squares, spread along the long side and central on the other, from each view.

    Args:
        views: uint8 [V, T, H, W, 3], with H and W at least `side`.
        side: Of each square.
        count: Squares per view.
        error: If not empty, the frames are ignored and the result is zeros.

    Returns:
        uint8 [V * count, T, side, side, 3], ordered by view and then by crop.
    """
    slack = tf.shape(views)[2:4] - side
    tall = slack[0] > slack[1]
    corners = tf.where([tall, ~tall], spread_offsets(tf.reduce_max(slack), count)[:, None], slack // 2)
    spec = tf.TensorSpec([views.shape[0] * count, views.shape[1], side, side, 3], tf.uint8)
    return _cut(views, corners, side, error, returns=spec)


@kernel("render_crops")
def _render(frames: np.ndarray, height: int, width: int, table: np.ndarray, error: str, *fields: Any) -> np.ndarray:
    crops = Crops(*fields)
    shape = (len(crops.boxes), 3, frames.shape[1], height, width)
    if error:
        return buffers.zeros(shape, np.float32)
    out = buffers.empty(shape, np.float32)
    clips = np.broadcast_to(frames, (len(out), *frames.shape[1:]))
    for planes, clip, *crop in zip(out, clips, *(field.tolist() for field in crops), strict=True):
        _render_clip(planes, clip, Crops(*crop), table)
    return out


def _render_clip(out: np.ndarray, frames: np.ndarray, crop: Crops, table: np.ndarray) -> None:
    # Normalisation is linear, and OpenCV scales several times faster than it looks up.
    offsets, scales = table[:, 0].tolist(), ((table[:, 255].astype(np.float64) - table[:, 0]) / 255).tolist()
    (height, width), (scaled_height, scaled_width), (top, left) = out.shape[2:], crop.scaled_sizes, crop.corners
    # Mirroring commutes with the resize, and is cheapest while the pixels are bytes.
    left = scaled_width - width - left if crop.flipped else left
    whole = (scaled_height, scaled_width) == (height, width)
    floats = scaled = None  # OpenCV fills these again for as long as their size stays the same.
    planes: list[np.ndarray] = []
    for number, (y, x, box_height, box_width) in enumerate(crop.boxes):
        if not planes or planes[0].shape != (box_height, box_width):
            planes = buffers.planes(box_height, box_width)
        cv2.split(frames[number, y : y + box_height, x : x + box_width], planes)
        for channel, plane in enumerate(planes):
            if crop.flipped:
                cv2.flip(plane, 1, dst=plane)
            floats = cv2.addWeighted(plane, scales[channel], plane, 0, offsets[channel], floats, cv2.CV_32F)
            if whole:
                place = out[channel, number]
                place[...] = resize_frame(floats, (height, width), "opencv", place)
            else:
                scaled = resize_frame(floats, (scaled_height, scaled_width), "opencv", scaled)
                out[channel, number] = scaled[top : top + height, left : left + width]


def render(
    frames: Any,
    crops: Crops,
    size: tuple[int, int],
    *,
    mean: pixels.PerChannel,
    std: pixels.PerChannel,
    error: Any = "",
) -> tf.Tensor:
    """Normalises, crops, resizes and mirrors R clips in one pass. The resize is bilinear, in float32, not antialiased.

    Args:
        frames: uint8 [R, T, H, W, 3], or [1, T, H, W, 3] if all clips are cut from the same frames.
        crops: Whose boxes lie within the frames, and whose windows lie within the resized boxes.
        size: Of the window.
        mean: As in (x / 255 - mean) / std.
        std: Likewise.
        error: If not empty, the frames are ignored and the result is zeros.

    Returns:
        float32 [R, 3, T, *size].
    """
    frames, boxes = tf.convert_to_tensor(frames), tf.convert_to_tensor(crops.boxes)
    spec = tf.TensorSpec([boxes.shape[0], 3, frames.shape[1], *size], tf.float32)
    return _render(frames, *size, pixels.normalization_table(mean, std), error, *crops, returns=spec)
