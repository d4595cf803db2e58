"""The steps that deal with class labels: their check, and mixup and CutMix with soft targets."""

from collections.abc import Sequence

import tensorflow as tf

from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_counts, check_numbers, check_ranges
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError

from . import mixing


@step("plan")
def check_label(example: Example, *, training: bool, num_classes: int) -> Example:
    """Makes the row bad if its `label` is not below `num_classes`, or in training if it has none (-1)."""
    check_counts(num_classes=num_classes)
    label = example["label"]
    if training:
        message = "it has no label, which training needs. Add one, or remove the row."
        example = reject(example, label == -1, message, kind="bad_label")
    message = "its label {} is outside 0..{}. Correct it, or set NUM_CLASSES to the number of classes."
    return reject(example, (label < -1) | (label >= num_classes), message, label, num_classes - 1, kind="bad_label")


@step("batch", only="training")
def mix_clips(
    batch: Example,
    *,
    seed: tf.Tensor,
    num_classes: int,
    mixup_alpha: float = 0.8,
    cutmix_alpha: float = 1.0,
    cutmix_sides: Sequence[float] | None = None,
    probability: float = 1.0,
    switch_probability: float = 0.5,
    mode: str = "batch",
    smoothing: float = 0.1,
) -> Example:
    """Mixes clip j of `video` [B, ..., H, W] with clip B - 1 - j, and adds `target`, float32 [B, num_classes].

    `target` is the one-hot `label`, smoothed by `smoothing` and mixed as the pixels are. `label` stays the clip's own.
    The other settings are those of `ops.mixing.draw`.
    """
    check_counts(num_classes=num_classes)
    check_numbers(0, mixup_alpha=mixup_alpha, cutmix_alpha=cutmix_alpha)
    check_numbers(0, 1, probability=probability, switch_probability=switch_probability, smoothing=smoothing)
    if cutmix_sides is not None:
        check_ranges(1, cutmix_sides=cutmix_sides)
    if missing := [key for key in ("video", "label") if key not in batch]:
        raise ConfigError(f"It needs {missing[0]!r}. Add that to recipe.outputs, or remove the step from recipe.batch.")
    video = batch["video"]
    if video.dtype != tf.float32 or video.shape.rank != 5 or 3 not in video.shape[1:3]:
        raise ConfigError(
            f"It takes float32 clips [B, 3, T, H, W], not {video.dtype.name} {video.shape}. "
            "It must come after finish_crops and flatten_repeats."
        )
    count, *_, height, width = video.shape
    mix = mixing.draw(
        seed,
        count,
        (height, width),
        mixup_alpha=mixup_alpha,
        cutmix_alpha=cutmix_alpha,
        cutmix_sides=cutmix_sides,
        probability=probability,
        switch_probability=switch_probability,
        mode=mode,
    )
    target = mixing.soft_targets(batch["label"], mixing.own_shares(mix, (height, width)), num_classes, smoothing)
    return {**batch, "video": mixing.mix_pixels(video, mix), "target": target}
