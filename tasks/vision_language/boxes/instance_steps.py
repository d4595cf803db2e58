"""The steps of `image_boxes`: an image on a padded canvas, with its objects' boxes, labels and masks."""

import json
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.features import FeatureInfo, Features, changed
from mmpre.core.finishing import Finish, Unfinished
from mmpre.core.kernels import kernel
from mmpre.core.plans import ImagePlan
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_counts, check_numbers
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, DataError, check_choice
from mmpre.media.image_modes import ALPHA_CHOICES
from mmpre.ops import decoding
from mmpre.ops.image import coco_masks, image_sizes, pixels
from mmpre.ops.image.geometry import height_and_width
from mmpre.ops.image.pixels import CLIP_MEAN, CLIP_STD, DTYPES, PerChannel
from mmpre.ops.image.placement import Placement
from mmpre.ops.text import sequences
from mmpre.preprocessors.descriptions import Settings
from mmpre.preprocessors.expectations import require_after

from . import coordinates, padded_resize

_ERROR = tf.TensorSpec([], tf.string)


def _canvas_size(example: Example) -> tuple[int, int]:
    if (size := ImagePlan(example).output_size) is None:
        raise ConfigError("It must come after jitter_scale. Add that to the recipe, or swap them.")
    return size


@step("plan")
def jitter_scale(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    size: int | Sequence[int] = 1024,
    enabled: bool = True,
    min_scale: float = 0.1,
    max_scale: float = 2.0,
    cover_probability: float = 0.0,
    shrink_both_sides: bool = True,
    orient: bool | None = None,
) -> Example:
    """Reads the image's header, and plans its place on a canvas of `size` as `image_info`.

    Args:
        example: The row.
        seed: Supplied.
        training: Supplied. Evaluation fits the whole image.
        size: The canvas.
        enabled: If false, training fits the whole image, as evaluation does.
        min_scale: The least factor of the canvas.
        max_scale: The greatest.
        cover_probability: That the image covers the scaled canvas rather than fits it.
        shrink_both_sides: If false, the factor is capped where the image covers the canvas.
        orient: As the annotations are.
    """
    size = height_and_width(size)
    jitter = padded_resize.ScaleJitter(min_scale, max_scale, cover_probability, shrink_both_sides)
    stated = tf.cast([example["height"], example["width"]], tf.int32)
    source, upright, error = image_sizes.probe_annotated(
        example["path"], error_of(example), stated, orient=orient, setting="jitter_scale.orient"
    )
    message = (
        "the image is {}x{}, but its annotations are for one of {}x{}. Use the images that they were made for. If the "
        "sides are swapped, check its EXIF orientation and jitter_scale.orient."
    )
    sides = source[1], source[0], stated[1], stated[0]
    differs = tf.reduce_any((stated > 0) & (stated != source))
    example = reject({**example, "error": error}, differs, message, *sides, kind="bad_annotation")
    random = (jitter, jitter.draw(seed)) if training and enabled else ()
    info, scale = padded_resize.plan_resize(source, size, *random)
    return {**ImagePlan(example).resize_to(size), "image_info": info, "scale": scale, "upright": upright}


@step("plan")
def place_objects(example: Example, *, max_objects: int = 100, crowds: str = "keep") -> Example:
    """Moves the objects' boxes onto the canvas, drops those that leave it, and pads the rest.

    Adds `boxes` [N, 4], `labels`, `is_crowd`, `object_valid` and `object_indices`, each object's place in the row.

    Args:
        example: The plan, with `objects` as JSON.
        max_objects: N. A row with more is a bad row, wherever its cut falls.
        crowds: "keep" or "drop" the objects that are marked as crowds.
    """
    check_choice("crowds", crowds, ("keep", "drop"))
    check_counts(max_objects=max_objects)
    size, info = _canvas_size(example), example["image_info"]
    returns = [tf.TensorSpec([None, 4], tf.float32), tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.bool)]
    fractions, labels, is_crowd = _read_objects(error_of(example), example["objects"], info[3:5], returns=returns)
    wanted = tf.where(~is_crowd | (crowds == "keep"))[:, 0]
    message = "it has {} objects, but the maximum is {}. Raise MAX_OBJECTS."
    example = reject(example, tf.size(wanted) > max_objects, message, tf.size(wanted), max_objects, kind="too_large")
    placed = padded_resize.place_boxes(fractions, info, example["scale"], size)
    kept = tf.cast(tf.gather(wanted, coordinates.non_empty_box_indices(tf.gather(placed, wanted))), tf.int32)
    objects = {key: tf.gather(x, kept) for key, x in {"boxes": placed, "labels": labels, "is_crowd": is_crowd}.items()}
    objects |= {"object_indices": kept, "object_valid": kept >= 0}
    return {**example, **{key: sequences.trim_and_pad(x, max_objects) for key, x in objects.items()}}


@kernel("read_objects")
def _read_objects(error: str, text: str, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    objects = [] if error else json.loads(text)
    x, y, width, height = np.array([item["bbox"] for item in objects], np.float64).reshape(-1, 4).T
    fractions = np.stack([y, x, y + height, x + width], axis=1) / np.tile(size, 2)
    labels = np.array([item["label"] for item in objects], np.int32)
    return fractions.astype(np.float32), labels, np.array([bool(item.get("iscrowd")) for item in objects], bool)


@step("decode", describe=lambda *_: {"image": FeatureInfo("image", "hwc", column="path")})
def decode_annotated_image(example: Example, *, alpha: str = "white") -> Example:
    """Reads the whole `image` as uint8 [h, w, 3]. `alpha` is "white" or "drop", as for `mmpre.media.read_image`."""
    check_choice("alpha", alpha, ALPHA_CHOICES)
    upright = example.get("upright", False)
    image, error = decoding.decode_image(example["path"], error_of(example), orient=upright, alpha=alpha)
    return {**example, "image": image, "error": error}


@step("tensor")
def draw_object_masks(example: Example, *, size: int | Sequence[int] | None = None) -> Example:
    """Adds `masks`, uint8 [N, *size] of 0 and 1, which span the whole canvas.

    `size` defaults to a quarter of the canvas's sides. The mask of an object that has no segmentation is empty.
    """
    require_after(example, "object_indices", "place_objects")
    canvas = _canvas_size(example)
    size = height_and_width([-(-side // 4) for side in canvas] if size is None else size)
    plan = [example[key] for key in ("objects", "object_indices", "image_info")]
    returns = [tf.TensorSpec([*example["object_indices"].shape, *size], tf.uint8), _ERROR]
    masks, fault = _draw_masks(error_of(example), *plan, canvas, size, returns=returns)
    message = "object {}. Correct its segmentation."
    return reject({**example, "masks": masks}, fault != "", message, fault, kind="bad_annotation")


@kernel("draw_object_masks")
def _draw_masks(
    error: str, text: str, indices: np.ndarray, info: np.ndarray, canvas: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, str]:
    masks = buffers.zeros((len(indices), *size), np.uint8)
    if error:
        return masks, ""
    objects, where = json.loads(text), Placement.from_info(info, canvas)
    target, (rows, columns) = padded_resize.mask_indices(where, size)
    for mask, index in zip(masks, indices[indices >= 0].tolist(), strict=False):
        try:
            whole = coco_masks.decode_segmentation(objects[index].get("segmentation") or [], *where.source)
        except DataError as failure:
            return masks, f"{index + 1}: {failure}"
        mask[target] = whole.T[columns][:, rows].T  # `whole` lies column by column in memory.
    return masks, ""


def _describe_canvas(features: Features, settings: Settings) -> Features:
    return changed(features, "image", "image", mean=settings["mean"], std=settings["std"], mask="image_mask")


@step("tensor", describe=_describe_canvas)
def resize_onto_canvas(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    unfinished: Unfinished,
    method: str = "bilinear",
    pad_value: float = 0.0,
    mean: PerChannel = CLIP_MEAN,
    std: PerChannel = CLIP_STD,
    dtype: str = "float32",
) -> Example | tuple[Example, Finish]:
    """Makes `image` the normalised canvas, padded with `pad_value` in 0..1, and adds `image_mask`. Its `method` is one
    of `tf.image.resize`'s, or "random".

    `image` is [H, W, 3], and the mask is true on its own pixels. "random" is any method in training, and otherwise
    bilinear. In a compact stream the resized pixels are rounded to whole levels.
    """
    check_choice("dtype", dtype, DTYPES)
    planned = example["image"], example["image_info"], _canvas_size(example)
    colors = {"mean": mean, "std": std} if unfinished is None else pixels.LEVELS
    image, real = padded_resize.place_image(
        *planned, method=method, seed=seed if training else None, pad_value=pad_value, **colors
    )
    if unfinished is None:
        return {**example, "image": tf.cast(image, dtype), "image_mask": real}
    check_numbers(0, 1, pad_value=pad_value)
    finish = Finish("image", pixels.rounded_table(mean, std, dtype), "hwc")
    return {**example, "image": pixels.round_levels(image), "image_mask": real}, finish
