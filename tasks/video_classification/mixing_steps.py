"""The step for mixup and CutMix, with soft targets."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from mmpre.core.finishing import Finish, Unfinished
from mmpre.core.setting_checks import check_counts, check_limit, check_numbers, check_ranges
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError

from . import mixing


@step("batch", only="training")
def mix_clips(
    batch: Example,
    *,
    seed: tf.Tensor,
    unfinished: Unfinished,
    num_classes: int,
    mixup_alpha: float = 0.8,
    cutmix_alpha: float = 1.0,
    cutmix_sides: Sequence[float] | None = None,
    probability: float = 1.0,
    switch_probability: float = 0.5,
    mode: str = "batch",
    smoothing: float = 0.1,
    layout: str = "cthw",
) -> Example | tuple[Example, Finish]:
    """Mixes clip j of `video` with clip B - 1 - j, and adds `target`, float32 [B, num_classes].

    `target` is the one-hot `label`, smoothed and mixed as the pixels are. `label` stays the clip's own. A multi-hot or
    real-valued `label` is mixed without smoothing, and `target` has its shape.

    Args:
        batch: With `video` and `label`.
        seed: Supplied.
        num_classes: The width of `target`.
        mixup_alpha: Of Mixup's Beta distribution. 0 turns it off.
        cutmix_alpha: Likewise for CutMix.
        cutmix_sides: The least and greatest share of each side for CutMix's box, in place of its alpha.
        probability: Of mixing at all.
        switch_probability: Of CutMix, when mixing.
        mode: Samples once for the "batch", for each "pair" or for each clip ("elem").
        smoothing: Label smoothing.
        layout: That of `finish_crops`.
    """
    check_counts(num_classes=num_classes)
    check_limit("example_bytes", 4 * num_classes, f"the size in bytes of a target for {num_classes} classes")
    check_numbers(0, mixup_alpha=mixup_alpha, cutmix_alpha=cutmix_alpha)
    check_numbers(0, 1, probability=probability, switch_probability=switch_probability, smoothing=smoothing)
    if cutmix_sides is not None:
        check_ranges(1, cutmix_sides=cutmix_sides)
    if missing := [key for key in ("video", "label") if key not in batch]:
        raise ConfigError(f"It needs {missing[0]!r}. Add that to recipe.outputs, or remove the step from recipe.batch.")
    finish, last = (unfinished or {}).get("video"), layout == "thwc"
    if finish and finish.mixes:
        raise ConfigError("A compact stream can mix only once. Keep one mix_clips, or leave out `compact`.")
    video = tf.TensorSpec(finish.shape_of(batch, 1), finish.table.dtype) if finish else batch["video"]
    if not video.dtype.is_floating or video.shape.rank != 5 or 3 not in (video.shape[4:] if last else video.shape[1:3]):
        raise ConfigError(
            f"It takes normalised clips in the layout {layout!r}, not {video.dtype.name} {video.shape}. "
            "It must come after finish_crops and flatten_repeats."
        )
    count, *_, height, width = video.shape[:-1] if last else video.shape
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
    if finish:
        finish = dataclasses.replace(finish, mixes=True)
        draws = {finish.inputs["mix_blend"]: mix.blend, finish.inputs["mix_boxes"]: mix.boxes}
        return {**batch, **draws, "target": target}, finish
    clips = tf.cast(video, tf.float32)
    if last:  # With its channels, a row of pixels is three times as wide.
        clips, mix = tf.reshape(clips, [*video.shape[:-2], width * 3]), mix._replace(boxes=mix.boxes * [1, 3, 1, 3])
    mixed = tf.reshape(mixing.mix_pixels(clips, mix), video.shape)
    return {**batch, "video": tf.cast(mixed, video.dtype), "target": target}
