"""SigLIP 2's NaFlex: an image keeps its aspect ratio, as nearly as whole patches allow, and becomes a list of them."""

import math
from operator import itemgetter

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.finishing import FLAT, Finish
from mmpre.core.kernels import kernel
from mmpre.core.plans import ImagePlan
from mmpre.core.setting_checks import check_counts, check_limit, check_ranges
from mmpre.core.steps import Example, step
from mmpre.errors import check_choice
from mmpre.ops.image import pixels, resizing
from mmpre.preprocessors.descriptions import sets
from mmpre.preprocessors.expectations import uint8_pixels
from mmpre.preprocessors.image.cropping import place_crop

LAYOUT = "patches"

# The search must stop where that of transformers does, or a side could differ by a patch.
_PRECISION = 1e-5
_LARGEST_SCALE = 100.0


@kernel("naflex_grid")
def _grid(size: np.ndarray, patch_size: int, max_patches: int) -> np.ndarray:
    """Returns the rows and columns of patches at the largest scale that gives at most `max_patches`."""

    def grid_at(scale: float) -> list[int]:
        return [max(1, math.ceil(side * scale / patch_size)) for side in size.tolist()]

    fits, too_large = _PRECISION / 10, _LARGEST_SCALE
    while too_large - fits >= _PRECISION:
        middle = (fits + too_large) / 2
        fits, too_large = (middle, too_large) if math.prod(grid_at(middle)) <= max_patches else (fits, middle)
    return np.array(grid_at(fits), np.int32)


@kernel("naflex_patches")
def _patches(image: np.ndarray, side: int, max_patches: int) -> np.ndarray:
    rows, columns = image.shape[0] // side, image.shape[1] // side
    blocks = image[: rows * side, : columns * side].reshape(rows, side, columns, side * 3).swapaxes(1, 2)
    listed = blocks.reshape(-1, 3 * side * side)[:max_patches]
    out = buffers.zeros((max_patches, 3 * side * side), np.uint8)
    out[: len(listed)] = listed
    return out


@step("plan")
def resize_to_patches(
    example: Example, *, patch_size: int = 16, max_patches: int = 256, method: str = "pillow", key: str = "pixel_values"
) -> Example:
    """Plans a resize to whole patches of `patch_size`: as many as the aspect ratio allows, up to `max_patches`."""
    check_counts(patch_size=patch_size, max_patches=max_patches)
    check_limit("frame_pixels", max_patches * patch_size**2, f"the number of pixels in {max_patches} patches")
    check_choice("method", method, resizing.METHODS)
    plan = ImagePlan(example, key)
    grid = _grid(plan.size, patch_size, max_patches, returns=tf.TensorSpec([2], tf.int32))
    return plan.scale(grid * patch_size, method)


@step("plan", only="training")
def zoom_in(
    example: Example,
    *,
    seed: tf.Tensor,
    scale: tuple[float, float] = (0.9, 1.0),
    method: str = "pillow",
    key: str = "pixel_values",
) -> Example:
    """Plans a random resized crop that keeps the planned size. `scale` bounds the share of the image that it shows."""
    check_ranges(1, scale=scale)
    check_choice("method", method, resizing.METHODS)
    plan = ImagePlan(example, key)
    zoom = tf.math.rsqrt(seeds.uniform(seeds.fold(seed, "area"), *scale))
    enlarged = plan.scale(tf.cast(tf.round(tf.cast(plan.size, tf.float64) * zoom), tf.int32), method)
    return place_crop(ImagePlan(enlarged, key), plan.size[0], plan.size[1], seeds.fold(seed, "corner"))


@step("tensor", describe=sets("image", layout=LAYOUT, mean=itemgetter("mean"), std=itemgetter("std")))
def list_patches(
    example: Example,
    *,
    patch_size: int = 16,
    max_patches: int = 256,
    mean: pixels.PerChannel = 0.5,
    std: pixels.PerChannel = 0.5,
    key: str = "pixel_values",
) -> tuple[Example, Finish]:
    """Normalises an image, and lists its patches of `patch_size` row by row, padded with zeros to `max_patches`.

    That is float32 [max_patches, patch_size * patch_size * 3].
    It adds `pixel_attention_mask`, int32 [max_patches], and `spatial_shapes`, the rows and columns.
    """
    check_counts(patch_size=patch_size, max_patches=max_patches)
    image = uint8_pixels(example, key)
    spec = tf.TensorSpec([max_patches, 3 * patch_size**2], tf.uint8)
    grid = tf.shape(image, tf.int64)[:2] // patch_size
    shown = tf.sequence_mask(tf.reduce_prod(grid), max_patches)
    finish = Finish(key, pixels.normalization_table(mean, std), FLAT, fill=0.0)
    return {
        **example,
        key: _patches(image, patch_size, max_patches, returns=spec),
        finish.inputs["shown"]: shown,
        "pixel_attention_mask": tf.cast(shown, tf.int32),
        "spatial_shapes": grid,
    }, finish
