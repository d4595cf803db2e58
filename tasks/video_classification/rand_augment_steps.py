"""The RandAugment step."""

from collections.abc import Sequence

import tensorflow as tf

from mmpre.core.plans import VideoPlan
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError

from . import rand_augment
from .crop_steps import repeated_frames


@step("tensor", only="training")
def rand_augment_frames(
    example: Example,
    *,
    seed: tf.Tensor,
    config: str | None = "rand-m7-n4-mstd0.5-inc1",
    interpolation: str = "bicubic",
    operations: Sequence[str] | None = None,
    whole_frames: bool = False,
    key: str = "video",
) -> Example:
    """Runs RandAugment on `video`, sampled anew for each planned repeat.

    The string is "rand", followed by any of these fields, each after a "-":
    - m7: the magnitude, from 0 to 10. By default 10.
    - n4: how many operations are picked; by default 2. Each then runs with probability 0.5.
    - mstd0.5: the standard deviation of the magnitude; by default 0.
    - inc1: uses the "Increasing" variants, whose effect grows with the magnitude.
    - w0: picks by timm's weights, without replacement.

    It picks from AutoContrast, Equalize, Invert, Posterize, Solarize, SolarizeAdd, Color, Contrast, Brightness,
    Sharpness, Rotate, ShearX, ShearY, TranslateXRel and TranslateYRel. `operations` may also name PosterizeOriginal,
    TranslateX and TranslateY. A clip's frames share their random choices, but each uses its own statistics. Each
    operation is within one level of Pillow's.

    Args:
        example: With uint8 `video`. It becomes [R, T, H, W, 3] if repeats or their crops are planned.
        seed: Supplied.
        config: timm's string. None turns the step off.
        interpolation: "bilinear", "bicubic" or "random".
        operations: The names to pick from, in place of the usual fifteen.
        whole_frames: Also augments what the planned crop will drop, for a later step that looks at it.
        key: The video.
    """
    if not config:
        return example
    policy = rand_augment.Policy.parse(config, operations)
    plan = VideoPlan(example, key)
    crop_size = min(side or 0 for side in (plan.crops and plan.output_size) or example[key].shape[-3:-1])
    if not crop_size and {"TranslateX", "TranslateY"} & set(policy.names):
        raise ConfigError("TranslateX and TranslateY scale with the crop, so the recipe must plan one.")
    draws = rand_augment.draw(seed, policy, plan.repeats, interpolation=interpolation, crop_size=crop_size)
    boxes = plan.crops.boxes if plan.crops and not whole_frames else None
    video = rand_augment.apply(repeated_frames(example, key), draws, boxes)
    return {**example, key: video if plan.has_repeats else tf.squeeze(video, 0)}
