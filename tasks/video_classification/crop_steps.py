"""The steps that cut a classifier's clips from one decode: repeats in training, views and crops in test.

Training plans a crop for each of R repeats, decodes whole frames, augments them, and carries out the plan last.
"""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.finishing import Finish, Unfinished
from mmpre.core.plans import VideoPlan
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_counts, check_limit, check_numbers, check_ranges
from mmpre.core.steps import BIND, Example, configurable, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image import geometry, pixels
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.descriptions import finished, sets
from mmpre.preprocessors.expectations import uint8_pixels
from mmpre.preprocessors.video.clips import finish_video

from . import crops as cropping


@configurable
def as_finish_video() -> Any:
    """`@layout/as_finish_video()` is `finish_video.layout`, and so on, so that one binding holds in every split."""
    return finish_video(BIND).all_settings[gin.current_scope()[-1]]


def repeated_frames(example: Example, key: str) -> tf.Tensor:
    """Returns a decoded video as uint8 [R, T, H, W, 3], where R is 1 while all repeats are the same."""
    video = uint8_pixels(example, key)
    return video[None] if video.shape.rank == 4 else video


@step("plan", only="training")
def repeat_clip(example: Example, *, repeats: int = 2, key: str = "video") -> Example:
    """Plans repeated augmentation: later steps sample for each of `repeats` clips, which share their decoded frames."""
    check_counts(repeats=repeats)
    check_limit("example_frames", repeats, "the number of repeats")
    return VideoPlan(example, key).repeat(repeats)


@step("plan", only="training")
def flip_repeats(example: Example, *, seed: tf.Tensor, probability: float = 0.5, key: str = "video") -> Example:
    """Plans to mirror each repeat with the given probability, after its crop."""
    check_numbers(0, 1, probability=probability)
    plan = VideoPlan(example, key)
    if not plan.crops:
        raise ConfigError("It must come after random_resized_crop or jitter_short_side. Without one, use flip_frames.")
    return plan.flip_repeats(seeds.coin(seed, probability, shape=[plan.repeats]))


@step("plan", only="training")
def jitter_short_side(
    example: Example,
    *,
    seed: tf.Tensor,
    size: int | Sequence[int] = 224,
    short_side: Sequence[int] = (256, 320),
    inverse: bool = False,
    position: int | None = None,
    key: str = "video",
) -> Example:
    """Plans, for each repeat, a resize to a random short side and then a crop. It replaces `random_resized_crop`.

    Args:
        example: A plan with sampled frames.
        seed: Supplied.
        size: The crop: one side, or (height, width).
        short_side: The least and the greatest.
        inverse: Samples uniformly in 1 / side.
        position: 0, 1 or 2 crops at the start, middle or end of the long side, and None at random.
        key: The video.
    """
    sides = height_and_width(size)
    check_ranges(short_side=short_side)
    if round(short_side[0]) < max(sides):
        raise ConfigError(f"A short side of {short_side[0]} cannot hold a crop of {size}. Raise short_side.")
    if position not in (None, 0, 1, 2):
        raise ConfigError(f"position must be 0, 1, 2 or None, not {position!r}.")
    plan = VideoPlan(example, key)
    repeats, frame = plan.repeats, plan.size
    short_sides = cropping.draw_short_sides(seeds.fold(seed, "side"), repeats, *short_side, inverse=inverse)
    scaled = cropping.jittered_size(frame, short_sides)
    if position is None:
        corners = [geometry.random_corner(scaled[i], sides, seeds.fold(seed, f"corner {i}")) for i in range(repeats)]
    else:
        corners = cropping.fixed_corner(scaled, sides, position)
    return plan.crop_repeats(tf.pad(frame, [[2, 0]]), sides, scaled_sizes=scaled, corners=corners)


@step("tensor", only="training", describe=finished("video"))
def finish_crops(
    example: Example,
    *,
    unfinished: Unfinished,
    mean: pixels.PerChannel = pixels.IMAGENET_MEAN,
    std: pixels.PerChannel = pixels.IMAGENET_STD,
    dtype: str = "float32",
    layout: str = "cthw",
    key: str = "video",
) -> Example | tuple[Example, Finish]:
    """Normalises a video and carries out the planned crops and flips, in one pass: [R, *layout].

    In a compact stream the resized pixels are rounded to whole levels.
    """
    check_choice("dtype", dtype, pixels.DTYPES)
    check_choice("layout", layout, pixels.LAYOUTS)
    plan = VideoPlan(example, key)
    if not (plan.crops and plan.output_size):
        raise ConfigError("No crop is planned. Add random_resized_crop or jitter_short_side to recipe.plan.")
    frames = repeated_frames(example, key)
    if frames.shape[2:4] != plan.crops_source_size:
        raise ConfigError("The frames changed size after their crop was planned. Plan that crop last.")
    if unfinished is not None:
        levels = cropping.render(frames, plan.crops, plan.output_size, **pixels.LEVELS, error=error_of(example))
        finish = Finish(key, pixels.rounded_table(mean, std, dtype), layout)
        return plan.resized(pixels.round_levels(levels, planar=True)), finish
    video = tf.cast(
        cropping.render(frames, plan.crops, plan.output_size, mean=mean, std=std, error=error_of(example)), dtype
    )
    if layout != "cthw":
        video = tf.transpose(video, [0, *(1 + "cthw".index(axis) for axis in layout)])
    return plan.resized(video)


@step("tensor", only="evaluation", describe=sets("video", details=lambda settings: {"crops": settings["crops"]}))
def cut_test_crops(example: Example, *, size: int = 224, crops: int = 3, key: str = "video") -> Example:
    """Cuts `crops` squares, spread along the long side, from each view: uint8 [views * crops, T, size, size, 3]."""
    check_counts(size=size, crops=crops)
    check_limit("example_frames", crops, "the number of crops")
    views = repeated_frames(example, key)
    height, width = tf.unstack(tf.shape(views)[2:4])
    message = "its {}x{} frame (width x height) is too small for test crops of {}. Resize it first, or crop less."
    example = reject(example, tf.minimum(height, width) < size, message, width, height, size, kind="too_small")
    return {**example, key: cropping.spread_crops(views, size, crops, error_of(example))}


@step("tensor", only="training")
def drop_repeat_axis(example: Example, *, unfinished: Unfinished, key: str = "video") -> Example:
    """Turns the one clip that `finish_crops` made, [1, ...], into [...], so that all splits have the same shapes."""
    del unfinished  # It moves uint8 pixels as it does floats.
    video = example[key]
    if video.shape.rank != 5 or video.shape[0] != 1:
        raise ConfigError(f"It takes one repeat from finish_crops, but `{key}` has the shape {video.shape}.")
    return {**example, key: tf.squeeze(video, 0)}


@step("batch", only="training")
def flatten_repeats(batch: Example, *, unfinished: Unfinished) -> Example:
    """Turns `video` [B, R, ...] into [B * R, ...], and repeats the other features. A row's clips are neighbours."""
    del unfinished  # It moves uint8 pixels as it does floats.
    if batch["video"].shape.rank != 6:
        raise ConfigError(f"`video` has shape {batch['video'].shape}, with no axis of repeats. Add finish_crops.")
    count, repeats, *shape = batch["video"].shape
    rows = tf.range(count * repeats) // repeats
    repeated = {key: tf.gather(value, rows) for key, value in batch.items() if key not in ("seed", "video")}
    return {**batch, **repeated, "video": tf.reshape(batch["video"], [count * repeats, *shape])}
