"""Synchformer's own ways to crop and mirror `video`, [..., T, H, W, 3]."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.kernels import kernel
from mmpre.core.plans import VideoPlan
from mmpre.core.setting_checks import is_on
from mmpre.core.steps import Example, step
from mmpre.ops.image import resizing
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.image.cropping import place_crop


@step("plan")
def crop_or_zoom(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    size: int | Sequence[int] = 224,
    zoom_probability: float = 0.0,
    zoom_size: int | Sequence[int] | None = None,
    random: bool | None = None,
) -> Example:
    """Plans a crop as `crop_frames` does, central or `random`, or a smaller one for `enlarge_zoom`.

    Args:
        zoom_probability: Of the smaller crop, in training.
        zoom_size: By default six sevenths of `size`, so 192 for 224.
    """
    plan, sides = VideoPlan(example), height_and_width(size)
    place = seed if (training if random is None else random) else None
    if not (is_on(zoom_probability) and training):
        return place_crop(plan, *sides, place)
    smaller = height_and_width(zoom_size or [round(side * 6 / 7) for side in sides], "zoom_size")
    zoom = seeds.coin(seeds.fold(seed, "zoom"), zoom_probability)
    height, width = tf.unstack(tf.where(zoom, smaller, sides))
    return VideoPlan(place_crop(plan, height, width, place)).resize_to(sides)


@step("tensor")
def enlarge_zoom(example: Example) -> Example:
    """Brings a smaller crop of `crop_or_zoom` to its full size."""
    plan = VideoPlan(example)
    if plan.output_size is None or plan.crops:
        return example
    return plan.resized(resizing.resize(example["video"], *plan.output_size, method="torch"))


@step("tensor", only="training")
def flip_segments(example: Example, *, seed: tf.Tensor, probability: float = 0.5) -> Example:
    """Mirrors each segment that `segment_video` has cut, with the given probability. For clips, see `flip_frames`."""
    if not is_on(probability):
        return example
    chosen = seeds.coin(seed, probability, shape=tf.shape(example["video"])[:-4])
    return {**example, "video": flip_where(chosen, example["video"])}


def flip_where(chosen: Any, frames: tf.Tensor) -> tf.Tensor:
    """Mirrors the groups of frames for which `chosen` is true. It is bool, with some of the frames' leading axes."""
    return _flip(chosen, frames, returns=tf.TensorSpec(frames.shape, frames.dtype))


@kernel("flip_where")
def _flip(chosen: Any, frames: np.ndarray) -> np.ndarray:
    chosen = np.asarray(chosen)
    if not chosen.any() or not frames.size:
        return frames
    result = buffers.empty(frames.shape, frames.dtype)
    for group in np.ndindex(chosen.shape):
        if chosen[group]:
            rows = (-1, *frames.shape[-2:])  # The group's frames, one above the other.
            cv2.flip(frames[group].reshape(rows), 1, dst=result[group].reshape(rows))
        else:
            result[group] = frames[group]
    return result
