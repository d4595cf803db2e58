"""The random erasing step."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.finishing import Finish, Unfinished
from mmpre.core.setting_checks import check_counts, check_numbers, check_ranges
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image.pixels import LAYOUTS

from . import erasing


@step("tensor", only="training")
def erase_rectangles(
    example: Example,
    *,
    seed: tf.Tensor,
    unfinished: Unfinished,
    probability: float = 0.25,
    mode: str = "pixel",
    count: int = 1,
    cube: bool = True,
    area: Sequence[float] = erasing.AREA,
    ratio: Sequence[float] = erasing.RATIO,
    layout: str = "cthw",
    key: str = "video",
) -> Example | tuple[Example, Finish]:
    """Overwrites random rectangles in each repeat of a normalised video, [R, *layout].

    Args:
        example: The result of `finish_crops`.
        seed: Supplied.
        unfinished: Supplied.
        probability: That a clip has anything erased.
        mode: The fill: "const" is 0; "rand" is normal noise for each frame and channel, and "pixel" for each element.
        count: The most rectangles.
        cube: Whether a rectangle runs through all frames. If not, each frame samples its own.
        area: The least and the greatest share of the frame, for all rectangles together.
        ratio: The least and the greatest height / width.
        layout: That of `finish_crops`.
        key: The video.
    """
    check_numbers(0, 1, probability=probability)
    check_counts(count=count)
    check_ranges(1, area=area)
    check_ranges(ratio=ratio)
    check_choice("layout", layout, LAYOUTS)
    check_choice("erasing mode", mode, erasing.MODES)
    finish = (unfinished or {}).get(key)
    if finish and finish.erase_mode:
        raise ConfigError("A compact stream can erase only once. Raise `count`, or leave out `compact`.")
    video = tf.TensorSpec(finish.shape_of(example), finish.table.dtype) if finish else example[key]
    axes = [0, *(1 + layout.index(axis) for axis in "cthw")]
    if not video.dtype.is_floating or video.shape.rank != 5 or video.shape[axes[1]] != 3:
        raise ConfigError(f"It takes normalised repeats in the layout {layout!r}, so it must come after finish_crops.")
    repeats, _, length, *size = (video.shape[axis] for axis in axes)
    boxes = erasing.draw_boxes(
        seed, size, repeats, length, probability=probability, count=count, cube=cube, area=area, ratio=ratio
    )
    seed = seeds.fold(seed, "fill")
    if finish:
        finish = dataclasses.replace(finish, erase_mode=mode)
        return {**example, finish.inputs["erased_boxes"]: boxes, finish.inputs["erase_seed"]: seed}, finish
    return {**example, key: erasing.erase(video, boxes, seed, mode=mode, axes=axes)}
