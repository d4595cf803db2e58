"""Resizes an image onto a padded canvas, with optional scale jitter, and moves its boxes and masks with it.

`plan_resize` finds the geometry from the image's size, the `place_*` functions apply it, and `resize_and_pad` does all.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, DataError, check_choice
from mmpre.ops.image import pixels, placement, resizing
from mmpre.ops.image.geometry import height_and_width
from mmpre.ops.image.pixels import CLIP_MEAN, CLIP_STD, PerChannel
from mmpre.ops.image.placement import Placement

from .. import shuffling
from . import coordinates as box_ops

METHODS = resizing.TENSORFLOW_FILTERS


@dataclasses.dataclass(frozen=True)
class ScaleJitter:
    """The range of a random scale.

    Attributes:
        min_scale: The image is made to fit the canvas times a factor from [min_scale, max_scale).
        max_scale: See above.
        cover_probability: How often it covers that area rather than fits it.
        shrink_both_sides: If off, the factor is capped at the scale at which the image covers the canvas.
    """

    min_scale: float = 0.1
    max_scale: float = 2.0
    cover_probability: float = 0.0
    shrink_both_sides: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.min_scale <= self.max_scale:
            raise ConfigError(f"Scale jitter needs 0 < min_scale <= max_scale, not {self.min_scale}, {self.max_scale}.")

    def draw(self, seed: Any) -> tf.Tensor:
        """Draws float32 [4]: the factor, then a number in [0, 1) each for covering, the top and the left of the cut."""
        return tf.random.stateless_uniform([4], seed, [self.min_scale, 0, 0, 0], [self.max_scale, 1, 1, 1])


class Resized(NamedTuple):
    """What `resize_and_pad` returns. Whatever was not given is None."""

    image: tf.Tensor
    image_mask: tf.Tensor
    image_info: tf.Tensor
    masks: tf.Tensor | None
    boxes: tf.Tensor | None
    labels: tf.Tensor | None
    indices: tf.Tensor | None
    unfiltered_boxes: tf.Tensor | None


def resize_and_pad(
    image: Any,
    size: Sequence[int],
    *,
    masks: Any = None,
    boxes: Any = None,
    labels: Any = None,
    unfiltered_boxes: Any = None,
    mask_size: Sequence[int] | None = None,
    filter_boxes: bool = True,
    jitter: ScaleJitter | None = None,
    seed: Any = None,
    draws: Any = None,
    method: str = "bilinear",
    pad_value: float = 0.0,
    normalize: bool = True,
    mean: PerChannel = CLIP_MEAN,
    std: PerChannel = CLIP_STD,
) -> Resized:
    """Scales an image, keeping its shape, cuts what overhangs `size`, and pads it there evenly.

    Args:
        image: [h, w, 3], uint8 or floats in 0..1.
        size: The canvas, (H, W).
        masks: [h, w, c] or [n, h, w, c]. They are not filtered with the boxes; gather them by `indices`.
        boxes: [N, 4], as fractions of the image. They leave in pixels of the canvas.
        labels: [N, ...], filtered with the boxes.
        unfiltered_boxes: More boxes, of which none is dropped.
        mask_size: The size of the resulting masks, by default the canvas's.
        filter_boxes: Whether to drop the boxes that end up empty. `indices` lists those kept.
        jitter: Makes the scale and the cut random. Without it the whole image is made to fit.
        seed: Needed with `jitter`.
        draws: Replaces `jitter.draw(seed)`.
        method: One of METHODS, or "random": any of them under `jitter`, and otherwise bilinear.
        pad_value: In 0..1. It is normalised like the pixels.
        normalize: Whether to apply `mean` and `std`.
        mean: Per channel.
        std: Per channel.
    """
    image = tf.convert_to_tensor(image)
    if jitter is not None and seed is None and (draws is None or method == "random"):
        raise ConfigError("Scale jitter needs a seed.")
    draws = jitter.draw(seed) if jitter is not None and draws is None else draws
    info, scale = plan_resize(tf.shape(image)[:2], size, jitter, draws)
    mean, std = (mean, std) if normalize else (0.0, 1.0)
    method_seed = None if jitter is None or seed is None else seeds.fold(seed, "method")
    canvas, real = place_image(
        image, info, size, method=method, seed=method_seed, pad_value=pad_value, mean=mean, std=std
    )
    indices = None
    if boxes is not None:
        boxes = place_boxes(boxes, info, scale, size)
        indices = box_ops.non_empty_box_indices(boxes) if filter_boxes else tf.range(tf.shape(boxes)[0])
        boxes, labels = tf.gather(boxes, indices), None if labels is None else tf.gather(labels, indices)
    masks = None if masks is None else place_masks(masks, info, size, mask_size or size)
    unfiltered_boxes = None if unfiltered_boxes is None else place_boxes(unfiltered_boxes, info, scale, size)
    return Resized(canvas, real, info, masks, boxes, labels, indices, unfiltered_boxes)


def plan_resize(
    source: Any, size: Sequence[int], jitter: ScaleJitter | None = None, draws: Any = None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns `image_info` [11] (see `Placement.info`) and the scale, both float32, for an image of size `source`."""
    draws = tf.zeros([0]) if jitter is None else tf.cast(draws, tf.float32)
    jitter = jitter or ScaleJitter()
    options = float(jitter.cover_probability), jitter.shrink_both_sides
    returns = [tf.TensorSpec([11], tf.float32), tf.TensorSpec([], tf.float32)]
    return _plan_resize(source, height_and_width(size), draws, *options, returns=returns)


@kernel("plan_padded_resize")
def _plan_resize(
    source: np.ndarray, size: np.ndarray, draws: np.ndarray, cover_probability: float, shrink_both_sides: bool
) -> tuple[np.ndarray, np.float32]:
    sizes = tuple(source.tolist()), tuple(size.tolist())
    if min(source) < 1:
        raise DataError(f"Cannot resize an empty image, of size {sizes[0]}.")
    if not draws.size:
        scale = placement.fitting_scale(*sizes)
        return placement.place(*sizes, scale).info(scale), scale
    cover = bool(draws[1] < cover_probability)
    scale = placement.jittered_scale(*sizes, draws[0], cover=cover, shrink_both_sides=shrink_both_sides)
    return placement.place(*sizes, scale, draws[2:]).info(scale), scale


def place_image(
    image: tf.Tensor,
    info: tf.Tensor,
    size: Sequence[int],
    *,
    method: str = "bilinear",
    seed: Any = None,
    pad_value: float = 0.0,
    mean: PerChannel = CLIP_MEAN,
    std: PerChannel = CLIP_STD,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the normalised canvas, float32 [H, W, 3], and bool [H, W], true on the image's own pixels.

    The method "random" needs a seed to choose with, and is bilinear without one.
    """
    check_choice("resize method", method, [*METHODS, "random"])
    size = height_and_width(size)
    if method == "random" and seed is not None:

        def place(image: tf.Tensor, case: int) -> tuple[tf.Tensor, tf.Tensor]:
            return place_image(image, info, size, method=METHODS[case], pad_value=pad_value, mean=mean, std=std)

        return shuffling.apply_with_random_selector(image, place, len(METHODS), seed)
    method = "bilinear" if method == "random" else method
    real = _real_pixels(info, size, returns=tf.TensorSpec(size, tf.bool))
    if method == "bilinear" and image.dtype == tf.uint8 and image.shape[-1] == 3:
        colors = canvas_colors(mean, std, pad_value)
        return _resample(image, info, size, *colors, returns=tf.TensorSpec([*size, 3], tf.float32)), real
    top, left, _, _, _, _, _, y, x, *scaled = tf.unstack(tf.cast(info, tf.int32))
    resized = resizing.resize(tf.image.convert_image_dtype(image, tf.float32), *scaled, method=f"tensorflow_{method}")
    cut = tf.clip_by_value(resized[y : y + size[0], x : x + size[1]], 0.0, 1.0)
    return pixels.normalize(pad_to_bounding_box(cut, top, left, *size, value=pad_value), mean, std), real


def canvas_colors(mean: PerChannel, std: PerChannel, pad_value: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the `table` and `padding` that `placement.render` takes."""
    table = pixels.normalization_table(mean, std)
    return table, (np.full(3, pad_value, np.float32) - np.array(mean, np.float32)) / np.array(std, np.float32)


@kernel("resample_onto_canvas")
def _resample(
    image: np.ndarray, info: np.ndarray, size: np.ndarray, table: np.ndarray, padding: np.ndarray
) -> np.ndarray:
    return placement.render(image, [Placement.from_info(info, size)], table, padding)[0]


@kernel("mark_real_pixels")
def _real_pixels(info: np.ndarray, size: np.ndarray) -> np.ndarray:
    real = buffers.zeros(size.tolist(), bool)
    real[Placement.from_info(info, size).window] = True
    return real


def place_boxes(boxes: Any, info: tf.Tensor, scale: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    """Turns boxes [..., 4] from fractions of the image into pixels of the canvas. They may reach into its padding."""
    boxes = box_ops.denormalize_boxes(boxes, info[3:5])
    return box_ops.resize_and_crop_boxes(boxes, [scale, scale], size, info[7:9], info[:2])


def place_masks(masks: Any, info: tf.Tensor, size: Sequence[int], mask_size: Sequence[int]) -> tf.Tensor:
    """Moves masks [h, w, c] or [n, h, w, c] like their image, padding with 0, and resizes them to `mask_size`."""
    masks, mask_size = tf.convert_to_tensor(masks), height_and_width(mask_size, "mask_size")
    if masks.shape.rank not in (3, 4):
        raise ConfigError(f"Masks must be [h, w, c] or [n, h, w, c], not {masks.shape}.")
    returns = tf.TensorSpec([*masks.shape[:-3], *mask_size, masks.shape[-1]], masks.dtype)
    return _place_masks(masks, info, size, mask_size, returns=returns)


@kernel("place_masks")
def _place_masks(masks: np.ndarray, info: np.ndarray, size: np.ndarray, mask_size: np.ndarray) -> np.ndarray:
    where = Placement.from_info(info, size)
    if masks.shape[-3:-1] != where.source:
        raise DataError(
            f"Masks of shape {masks.shape} do not match an image of size {where.source}. They must be [h, w, c] or "
            "[n, h, w, c]; add a last axis to [n, h, w]."
        )
    out = buffers.zeros((*masks.shape[:-3], *mask_size, masks.shape[-1]), masks.dtype)
    (down, across), (rows, columns) = mask_indices(where, mask_size)
    out[..., down, across, :] = masks.take(rows, axis=-3).take(columns, axis=-2)
    return out


def mask_indices(where: Placement, mask_size: np.ndarray) -> tuple[tuple[slice, ...], tuple[np.ndarray, ...]]:
    """Returns the slices of a mask of `mask_size` that show the image, and the source rows and columns for them."""
    sources = [where.nearest_sources(axis, int(length)) for axis, length in enumerate(mask_size)]
    shown = [np.flatnonzero(axis >= 0) for axis in sources]
    target = tuple(slice(axis[0], axis[-1] + 1) if axis.size else slice(0) for axis in shown)
    return target, tuple(axis[span] for axis, span in zip(sources, target, strict=True))


def pad_to_bounding_box(image: Any, top: Any, left: Any, height: Any, width: Any, *, value: Any = 0) -> tf.Tensor:
    """Puts [h, w, c] or [n, h, w, c] at (top, left) on a canvas of `value`.

    Raises:
        tf.errors.InvalidArgumentError: It does not fit there.
    """
    image = tf.convert_to_tensor(image)
    if image.shape.rank not in (3, 4):
        raise ConfigError(f"An image must be [h, w, c] or [n, h, w, c], not {image.shape}.")
    shape = tf.shape(image)
    margins = [[top, height - top - shape[-3]], [left, width - left - shape[-2]]]
    tf.debugging.assert_non_negative(margins, message="The image does not fit on the canvas at that offset.")
    margins = [*[[0, 0]] * (image.shape.rank - 3), *margins, [0, 0]]
    sides = [side if isinstance(side, int) else None for side in (height, width)]
    padded = tf.pad(image, margins, constant_values=tf.cast(value, image.dtype))
    return tf.ensure_shape(padded, [*image.shape[:-3], *sides, image.shape[-1]])
