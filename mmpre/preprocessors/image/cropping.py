"""Plan steps that resize, crop and mirror a video or, with `key="image"`, an image."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.plans import ImagePlan, PixelPlan, pixel_plan
from mmpre.core.setting_checks import check_counts, check_limit, check_numbers, check_ranges
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image import geometry, resizing
from mmpre.ops.image.geometry import height_and_width
from mmpre.ops.video import resized_crop


def place_crop(plan: PixelPlan, height: Any, width: Any, seed: tf.Tensor | None, rounding: str = "even") -> Example:
    """Plans a crop of this size: at a random place if there is a `seed`, and else in the centre."""
    if seed is None:
        corner = geometry.center_corner(plan.size, [height, width], rounding=rounding)
    else:
        corner = geometry.random_corner(plan.size, [height, width], seed)
    return plan.crop(corner[0], corner[1], height, width)


@step("plan")
def resize_short_side(example: Example, *, size: int = 224, method: str = "opencv", key: str = "video") -> Example:
    """Plans a resize of the short side to `size`."""
    check_choice("method", method, resizing.METHODS)
    check_counts(size=size)
    check_limit("frame_pixels", size**2, f"the number of pixels in a frame with a short side of {size}")
    plan = pixel_plan(example, key)
    return plan.scale(geometry.short_side_size(plan.size, size), method)


@step("plan")
def resize_frames(
    example: Example, *, size: int | Sequence[int] = 224, method: str = "pillow", key: str = "video"
) -> Example:
    """Plans a resize of the whole frame to `size`, a side or (height, width), whatever its aspect ratio."""
    check_choice("method", method, resizing.METHODS)
    return pixel_plan(example, key).scale(height_and_width(size), method)


@step("plan")
def crop_frames(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    size: int | Sequence[int] = 224,
    random: bool | None = None,
    rounding: str = "even",
    key: str = "video",
) -> Example:
    """Plans one crop for all frames: central, or at a `random` place, which by default it is in training.

    Args:
        rounding: Of a centre between two pixels: "even" as in torchvision, or "down" as in transformers.
    """
    check_choice("rounding", rounding, ("even", "down"))
    is_random = training if random is None else random
    return place_crop(pixel_plan(example, key), *height_and_width(size), seed if is_random else None, rounding)


@step("plan", only="training")
def flip_frames(example: Example, *, seed: tf.Tensor, probability: float = 0.5, key: str = "video") -> Example:
    """Plans to mirror all frames, with the given probability."""
    check_numbers(0, 1, probability=probability)
    return pixel_plan(example, key).flip(seeds.coin(seed, probability))


@step("plan", only="training")
def random_resized_crop(
    example: Example,
    *,
    seed: tf.Tensor,
    size: int | Sequence[int] = 224,
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (0.75, 1.3333),
    motion_shift: bool = False,
    method: str | None = None,
    key: str = "video",
) -> Example:
    """Plans a random box that is resized to `size`: of an image as it is decoded, of a video by `finish_crops`.

    Args:
        example: With the plan of an image, or of sampled frames. Each repeat of a video gets its own box.
        seed: Supplied.
        size: One side, or (height, width).
        scale: The least and the greatest share of the frame.
        ratio: The least and the greatest width / height.
        motion_shift: Moves from one random box to another over the clip.
        method: For images; by default "pillow".
        key: The video or image.
    """
    check_ranges(1, scale=scale)
    check_ranges(ratio=ratio)

    plan, sides = pixel_plan(example, key), height_and_width(size)

    def draw(name: str, count: int) -> tf.Tensor:
        return resized_crop.draw_boxes(seeds.fold(seed, name), plan.size, count, scale=scale, ratio=ratio)

    if isinstance(plan, ImagePlan):
        if motion_shift:
            raise ConfigError("motion_shift needs a video. Turn it off for an image.")
        check_choice("method", method or "pillow", resizing.METHODS)
        return ImagePlan(plan.crop(*tf.unstack(draw("first", 1)[0], 4)), key).resize_to(sides, method or "pillow")
    if method is not None:
        raise ConfigError("method is for images; finish_crops resizes a video bilinearly. Leave it out.")
    boxes = draw("first", plan.repeats)
    if motion_shift:
        return plan.crop_repeats(resized_crop.moving_boxes(boxes, draw("last", plan.repeats), plan.clip_length), sides)
    return plan.crop_repeats(boxes[:, None], sides)
