"""The steps of masked video modelling: CWM's frame sampler, the multi-scale crop, token masks and their targets."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.features import FeatureInfo
from mmpre.core.plans import VideoPlan
from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_counts, check_limit
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image import resizing
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.expectations import uint8_pixels
from mmpre.preprocessors.image.cropping import place_crop

from . import context_frames as sampler
from . import multiscale_crop, patches
from .token_masks import TokenMasking


@step("plan")
def sample_context_and_target(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    context_frames: int = 2,
    target_frames: int = 1,
    step: float = 150,
    gap: float | Sequence[float] = 150,
    unit: str = "ms",
    first_frame: int = 0,
    random_step: bool = False,
) -> Example:
    """Plans context frames and, after a gap, target frames. A video that is too short is a bad row.

    Milliseconds become frames at the nearest usual rate: 150 ms is 4 frames at 25 or 30 fps, and a video then needs 12
    frames.

    Args:
        example: A probed clip.
        seed: The step's seed.
        training: Training draws the gap and the start. Evaluation takes the middle gap and starts at `first_frame`.
        context_frames: Frames before the gap.
        target_frames: Frames after it.
        step: The time between two context frames, or two target frames.
        gap: The time from the last context frame to the first target, or its bounds (low, high).
        unit: Of `step` and `gap`: "ms" or "frames".
        first_frame: No earlier frame is used.
        random_step: In training, samples the step from 1 frame up to `step`.
    """
    check_choice("unit", unit, ("ms", "frames"))
    check_counts(context_frames=context_frames, target_frames=target_frames)
    check_limit("example_frames", context_frames + target_frames, "the number of frames in an example")
    plan = VideoPlan(example)
    times = [step, *(gap if isinstance(gap, list | tuple) else (gap, gap))]
    if len(times) != 3 or min(times) < 0 or times[1] > times[2] or first_frame < 0:
        raise ConfigError(
            "step, gap and first_frame must not be negative, and gap is one time or (low, high); "
            f"got {step}, {gap} and {first_frame}."
        )
    if unit == "ms":
        times = tf.unstack(sampler.frames_per_interval(times, plan.fps))
    elif not all(isinstance(time, int) for time in times):
        raise ConfigError(f"In frames, step and gap must be whole numbers; got {step} and {gap}.")

    def draw(low: Any, high: Any, choice: str) -> tf.Tensor:
        return seeds.integer(seeds.fold(seed, choice), low, high)

    count = tf.shape(plan.frames)[-1]
    indices, needed = sampler.context_target_indices(
        count,
        context_frames=context_frames,
        target_frames=target_frames,
        step=times[0],
        gap=(times[1], times[2]),
        first_frame=first_frame,
        draw=draw if training else None,
        random_step=random_step,
    )
    message = "the context, gap and targets need {} frames, but it has {}. Remove the row, or shorten the step and gap."
    example = reject(example, needed > count, message, needed, count, kind="too_short")
    return VideoPlan(example).with_frames(tf.gather(plan.frames, indices, axis=-1))


@step("plan")
def crop_multiscale(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    size: int = 224,
    scales: Sequence[float] = (1, 0.875, 0.75, 0.66),
    crop: str | None = None,
) -> Example:
    """Plans one crop for the whole clip, which `stretch_frames` brings to its final size after decoding.

    Args:
        example: A probed clip.
        seed: The step's seed.
        training: Decides the default `crop`.
        size: The final side. A sampled side within 2 pixels of it becomes it.
        scales: The sides on offer, as shares of the short side.
        crop: "multiscale" (training's default) samples a box, "center" (evaluation's) takes the largest central square,
            and "none" keeps the whole frame.
    """
    crop = crop or ("multiscale" if training else "center")
    check_choice("crop", crop, ("multiscale", "center", "none"))
    check_counts(size=size)
    plan = VideoPlan(example)
    if crop == "multiscale":
        box = multiscale_crop.draw_box(seed, plan.size[0], plan.size[1], size=size, scales=scales)
        return plan.crop(*tf.unstack(box, 4))
    if crop == "center":
        side = tf.reduce_min(plan.size)
        return place_crop(plan, side, side, None)
    return example


@step("tensor")
def stretch_frames(example: Example, *, size: int | Sequence[int] = 224, method: str = "pillow") -> Example:
    """Resizes uint8 `video` to `size`, a side or (height, width), whatever its aspect ratio."""
    frames = uint8_pixels(example, "video")
    return {**example, "video": resizing.resize(frames, *height_and_width(size), method=method)}


@step("tensor", describe=lambda _, settings: {"mask": FeatureInfo("patch_mask", details=settings)})
def mask_patches(
    example: Example,
    *,
    seed: tf.Tensor,
    kind: str = "tube",
    ratio: float | str = 0.9,
    tubelet: int = 2,
    patch: patches.Patch = 16,
    masked_frames: int | None = None,
    hide_more: bool = False,
    standardize: bool = True,
) -> Example:
    """Adds `mask`, bool [L], true on hidden tokens, and their pixels as `targets`, float32 [n, tubelet * p * q * 3].

    If the number of hidden tokens is drawn, n is the most that it can be; `targets_mask`, bool [n], is false on the
    zeros that pad the rest.

    On a grid of F x h x w tokens with ratio r, a mask hides a uniform subset of exactly this size:
    - "tube": int(r h w) cells, the same in every frame.
    - "random": int(r F h w) tokens.
    - "tube_row": int(r h) rows, sampled anew for each frame.
    - "random_row": F int(r h) rows from all frames.
    - "factored": int(r h w) cells, sampled anew for each of the last frames.

    The ratio "magvit" is cos(U(0, 1) pi / 2), and "maskvit" is U(0.5, 1).

    Args:
        example: Its `video` is uint8 [T, H, W, 3], and is left as it is.
        seed: The step's seed.
        kind: "tube", "random", "tube_row", "random_row" or "factored".
        ratio: The share to hide, or "magvit" or "maskvit" to sample it.
        tubelet: Frames per token.
        patch: A token's side in pixels, or (height, width).
        masked_frames: For "factored": how many of the last frames of tokens are masked. By default, `tubelet`.
        hide_more: Samples the number to hide, from what the ratio gives up to all.
        standardize: Give each channel of each target mean 0 and deviation 1. Otherwise targets are in [0, 1].
    """
    check_counts(tubelet=tubelet)
    frames, patch = uint8_pixels(example, "video"), height_and_width(patch, "patch")
    if frames.shape.rank != 4 or not frames.shape.is_fully_defined():
        raise ConfigError(
            f"It takes one clip of a fixed length and size, but `video` has shape {frames.shape}. "
            "Sample one view's frames, and crop or stretch them, before it."
        )
    check_limit("example_bytes", 4 * frames.shape.num_elements(), "the size in bytes of the normalised frames")
    grid = patches.token_grid(frames.shape[:3], tubelet=tubelet, patch=patch)
    masking = TokenMasking(kind, grid, ratio, tubelet if masked_frames is None else masked_frames, hide_more)
    mask, length = masking.draw(seed), masking.most_hidden
    targets = patches.patch_targets(frames, mask, length=length, tubelet=tubelet, patch=patch, standardize=standardize)
    targets_mask = tf.range(length) < tf.math.count_nonzero(mask, dtype=tf.int32)
    return {**example, "mask": mask, "targets": targets, "targets_mask": targets_mask}
