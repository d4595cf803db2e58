"""The RandAugment step."""

from collections.abc import Sequence

import tensorflow as tf

from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError
from mmpre.preprocessors.video.resized_crop import repeat_count, repeated_frames

from . import rand_augment


@step("tensor", only="training")
def rand_augment_frames(
    example: Example,
    *,
    seed: tf.Tensor,
    config: str | None = "rand-m7-n4-mstd0.5-inc1",
    interpolation: str = "bicubic",
    operations: Sequence[str] | None = None,
    whole_frames: bool = False,
) -> Example:
    """Runs RandAugment on `video`, with draws of its own for each planned repeat.

    Args:
        example: With uint8 `video`. It becomes [R, T, H, W, 3] if repeats or their crops are planned.
        seed: Supplied.
        config: timm's string. None or "" turns the step off.
        interpolation: Of the geometric operations: "bilinear", "bicubic", or "random" to draw one for each.
        operations: The names to pick from, in place of the usual fifteen.
        whole_frames: Also augments what the planned crop will drop, for a later step that looks at it.
    """
    if not config:
        return example
    policy = rand_augment.Policy.parse(config, operations)
    planned = "crop_boxes" in example
    crop_size = min(side or 0 for side in example["crop_picture" if planned else "video"].shape[-3:-1])
    if not crop_size and {"TranslateX", "TranslateY"} & set(policy.names):
        raise ConfigError("TranslateX and TranslateY scale with the crop, so the recipe must plan one.")
    draws = rand_augment.draw(seed, policy, repeat_count(example), interpolation=interpolation, crop_size=crop_size)
    boxes = example["crop_boxes"] if planned and not whole_frames else None
    video = rand_augment.apply(repeated_frames(example), draws, boxes)
    has_repeats = planned or "repeat_flipped" in example
    return {**example, "video": video if has_repeats else tf.squeeze(video, 0)}
