"""The steps that cut a classifier's clips from one decode: repeats in training, views and crops in test.

Training plans a crop for each of R repeats, decodes whole frames, augments them, and carries out the plan last:

| Feature | Meaning |
|---|---|
| `repeat_flipped` | bool [R]: which repeats are mirrored. Absent means one repeat, not mirrored |
| `crop_boxes`, `crop_scaled_sizes`, `crop_corners` | The other fields of `ops.resized_crop.Crops` |
| `crop_picture`, `crop_source` | Empty tensors with the size of a finished frame, and of those it is cut from |
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_counts, check_numbers, check_ranges
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError
from mmpre.ops.image import geometry, pixels
from mmpre.ops.image.geometry import height_and_width
from mmpre.ops.video import resized_crop
from mmpre.preprocessors.expectations import require_before, uint8_pixels
from mmpre.preprocessors.video.clips import narrow_picture, picture_size

_PLAN = ("repeat_flipped", "crop_boxes", "crop_scaled_sizes", "crop_corners", "crop_picture", "crop_source")


def _flipped(example: Example) -> tf.Tensor:
    return example.get("repeat_flipped", tf.constant([False]))


def repeat_count(example: Example) -> int:
    """Returns how many repeats are planned."""
    return _flipped(example).shape[0]


def repeated_frames(example: Example) -> tf.Tensor:
    """Returns the decoded `video` as uint8 [R, T, H, W, 3], where R is 1 while all repeats are the same."""
    video = uint8_pixels(example, "video")
    return video[None] if video.shape.rank == 4 else video


@step("plan", only="training")
def repeat_clip(example: Example, *, repeats: int = 2) -> Example:
    """Plans repeated augmentation: later steps draw for each of `repeats` clips, which share their decoded frames."""
    check_counts(repeats=repeats)
    require_before(example, "crop_boxes", "the crop")
    return {**example, "repeat_flipped": tf.zeros([repeats], tf.bool)}


@step("plan", only="training")
def flip_repeats(example: Example, *, seed: tf.Tensor, probability: float = 0.5) -> Example:
    """Plans to mirror each repeat with the given probability, after its crop."""
    check_numbers(0, 1, probability=probability)
    if "crop_boxes" not in example:
        raise ConfigError("It must come after random_resized_crop or jitter_short_side. Without one, use flip_frames.")
    flips = seeds.coin(seed, probability, shape=[repeat_count(example)])
    return {**example, "repeat_flipped": _flipped(example) ^ flips}


def _plan_crops(example: Example, size: tuple[int, int], boxes: Any, scaled_sizes: Any, corners: Any) -> Example:
    if "crop_boxes" in example:
        raise ConfigError("A crop has been planned already. Keep one of random_resized_crop and jitter_short_side.")
    repeats = repeat_count(example)
    # Marks the picture as cropped, so that a later resize, which would move the boxes, is refused.
    example = narrow_picture(example, [0, 0], *tf.unstack(picture_size(example)))
    return {
        **example,
        "crop_boxes": tf.broadcast_to(boxes, [repeats, _length(example), 4]),
        "crop_scaled_sizes": tf.broadcast_to(scaled_sizes, [repeats, 2]),
        "crop_corners": tf.broadcast_to(corners, [repeats, 2]),
        "crop_picture": tf.zeros([*size, 0], tf.uint8),
        "crop_source": example["picture"],
    }


def _length(example: Example) -> int:
    if example["frames"].shape.rank != 1 or example["frames"].shape[0] is None:
        raise ConfigError("It must come after a step that samples a fixed number of frames, such as sample_sparse.")
    return example["frames"].shape[0]


@step("plan", only="training")
def random_resized_crop(
    example: Example,
    *,
    seed: tf.Tensor,
    size: int | Sequence[int] = 224,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (0.75, 1.3333),
    motion_shift: bool = False,
) -> Example:
    """Plans a random box for each repeat, which `finish_crops` resizes to `size`.

    Args:
        example: A plan with sampled frames.
        seed: Supplied.
        size: One side, or (height, width).
        scale: The least and the greatest share of the frame.
        ratio: The least and the greatest width / height.
        motion_shift: Draws two boxes, and moves from one to the other over the clip.
    """
    check_ranges(1, scale=scale)
    check_ranges(ratio=ratio)

    def draw(name: str) -> tf.Tensor:
        size, repeats = picture_size(example), repeat_count(example)
        return resized_crop.draw_boxes(seeds.fold(seed, name), size, repeats, scale=scale, ratio=ratio)

    first, sides = draw("first"), height_and_width(size)
    boxes = resized_crop.moving_boxes(first, draw("last"), _length(example)) if motion_shift else first[:, None]
    return _plan_crops(example, sides, boxes, sides, 0)


@step("plan", only="training")
def jitter_short_side(
    example: Example,
    *,
    seed: tf.Tensor,
    size: int | Sequence[int] = 224,
    short_side: Sequence[int] = (256, 320),
    inverse: bool = False,
    position: int | None = None,
) -> Example:
    """Plans, for each repeat, a resize to a random short side and then a crop. It replaces `random_resized_crop`.

    Args:
        example: A plan with sampled frames.
        seed: Supplied.
        size: The crop: one side, or (height, width).
        short_side: The least and the greatest.
        inverse: Draws uniformly in 1 / side.
        position: 0, 1 or 2 crops at the start, middle or end of the long side, and None at random.
    """
    sides = height_and_width(size)
    check_ranges(short_side=short_side)
    if round(short_side[0]) < max(sides):
        raise ConfigError(f"A short side of {short_side[0]} cannot hold a crop of {size}. Raise short_side.")
    if position not in (None, 0, 1, 2):
        raise ConfigError(f"position must be 0, 1, 2 or None, not {position!r}.")
    repeats, frame = repeat_count(example), picture_size(example)
    short_sides = resized_crop.draw_short_sides(seeds.fold(seed, "side"), repeats, *short_side, inverse=inverse)
    scaled = resized_crop.jittered_size(frame, short_sides)
    if position is None:
        corners = [geometry.random_corner(scaled[i], sides, seeds.fold(seed, f"corner {i}")) for i in range(repeats)]
    else:
        corners = resized_crop.fixed_corner(scaled, sides, position)
    return _plan_crops(example, sides, tf.pad(frame, [[2, 0]]), scaled, corners)


@step("tensor", only="training")
def finish_crops(
    example: Example, *, mean: pixels.PerChannel = pixels.IMAGENET_MEAN, std: pixels.PerChannel = pixels.IMAGENET_STD
) -> Example:
    """Normalises `video` and carries out the planned crops and flips, in one pass: float32 [R, 3, T, height, width]."""
    if "crop_boxes" not in example:
        raise ConfigError("No crop is planned. Add random_resized_crop or jitter_short_side to recipe.plan.")
    frames = repeated_frames(example)
    if frames.shape[2:4] != example["crop_source"].shape[:2]:
        raise ConfigError("The frames changed size after their crop was planned. Plan that crop last.")
    crops = resized_crop.Crops(
        example["crop_boxes"], example["crop_scaled_sizes"], example["crop_corners"], _flipped(example)
    )
    size = example["crop_picture"].shape[:2]
    video = resized_crop.render(frames, crops, size, mean=mean, std=std, error=error_of(example))
    return {key: value for key, value in example.items() if key not in _PLAN} | {"video": video}


@step("tensor", only="evaluation")
def cut_test_crops(example: Example, *, size: int = 224, crops: int = 3) -> Example:
    """Cuts `crops` squares, spread along the long side, from each view: uint8 [views * crops, T, size, size, 3]."""
    check_counts(size=size, crops=crops)
    views = repeated_frames(example)
    height, width = tf.unstack(tf.shape(views)[2:4])
    message = "its {}x{} picture (width x height) is too small for test crops of {}. Resize it first, or crop less."
    example = reject(example, tf.minimum(height, width) < size, message, width, height, size, kind="too_small")
    return {**example, "video": resized_crop.spread_crops(views, size, crops, error_of(example))}


@step("batch", only="training")
def flatten_repeats(batch: Example) -> Example:
    """Turns `video` [B, R, ...] into [B * R, ...], and repeats the other features. A row's clips are neighbours."""
    if batch["video"].shape.rank != 6:
        raise ConfigError(f"`video` has shape {batch['video'].shape}, with no axis of repeats. Add finish_crops.")
    count, repeats, *shape = batch["video"].shape
    rows = tf.range(count * repeats) // repeats
    repeated = {key: tf.gather(value, rows) for key, value in batch.items() if key not in ("seed", "video")}
    return {**batch, **repeated, "video": tf.reshape(batch["video"], [count * repeats, *shape])}
