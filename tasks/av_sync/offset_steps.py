"""Plan steps that choose a window of a clip, and shift its audio against its video.

They only narrow the plan, so nothing outside the window is decoded. Each window step adds these scalars, with times and
numbers counted from the start of the conformed clip:

| Feature | Meaning |
|---|---|
| `offset_seconds` | float64: how much later in the clip the audio is taken from, so how early it comes |
| `video_start_seconds` | float64: where the video starts |
| `first_frame`, `first_sample` | int32: where video and audio start. The sample includes the jitter |
| `jitter_samples` | int32: a further shift of the audio, which the labels ignore |
"""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.features import FeatureInfo, Features, changed, openings
from mmpre.core.plans import AudioPlan, VideoPlan
from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_limit, check_numbers
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError
from mmpre.ops import timing
from mmpre.ops.arithmetic import as_float64
from mmpre.preprocessors.descriptions import Settings
from mmpre.preprocessors.expectations import FPS, SAMPLE_RATE, length_of

from . import offsets
from .offsets import Placement, Window
from .segments import Segments


def planned_lengths(example: Example, *, fps: float, sample_rate: int) -> tuple[Example, Any, Any]:
    """Returns the example, checked for these rates, and how many frames and samples it plans (ints if static)."""
    if not AudioPlan(example).exists:
        raise ConfigError("It needs audio. Put probe_clip before it, and set probe_clip.sample_rate.")
    if VideoPlan(example).segments_key:
        raise ConfigError("It must come before plan_segments. Swap them in the recipe.")
    example = AudioPlan(VideoPlan(example).expect_fps(fps)).expect_sample_rate(sample_rate)
    return example, length_of(VideoPlan(example).frames, -1), AudioPlan(example).length


def narrow_frames(example: Example, positions: Any) -> Example:
    """Keeps the planned frames at these positions. Those outside the clip, as a bad row's may be, repeat its ends."""
    plan = VideoPlan(example)
    return plan.with_frames(tf.gather(plan.frames, tf.clip_by_value(positions, 0, tf.size(plan.frames) - 1)))


@step("plan")
def trim_streams(
    example: Example, *, max_seconds: float | None = 10.0, fps: float = FPS, sample_rate: int = SAMPLE_RATE
) -> Example:
    """Keeps the start of the clip for as long as it has both video and audio, and at most any `max_seconds`."""
    example, num_frames, num_samples = planned_lengths(example, fps=fps, sample_rate=sample_rate)
    max_seconds = math.inf if max_seconds is None else max_seconds
    if max_seconds * fps < 1:
        raise ConfigError(f"max_seconds={max_seconds} leaves no frame at {fps} fps.")
    frames, samples = timing.common_length(
        num_frames, num_samples, fps=fps, sample_rate=sample_rate, max_seconds=max_seconds
    )
    message = "its audio does not last for one frame of its video. Remove the row."
    example = reject(example, frames < 1, message, kind="too_short")
    video = VideoPlan(example)
    return AudioPlan(video.with_frames(video.frames[: tf.maximum(frames, 1)])).crop(0, samples)


def _describe_offset(features: Features, settings: Settings) -> Features:
    """Silence has no offset to learn."""
    column = features.get("audio", FeatureInfo("audio")).column
    opening = openings(features).get(column)
    return changed(features, column, "clip", opening=dataclasses.replace(opening, needs_signal=True)) if opening else {}


@step("plan", describe=_describe_offset)
def crop_with_offset(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    seconds: float = 5.0,
    max_offset_seconds: float = 2.0,
    num_classes: int = 21,
    extreme_offset_seconds: float | None = None,
    mode: str = "grid",
    out_of_sync_probability: float = 0.5,
    jitter_seconds: float = 0.0,
    fixed_offsets: bool | None = None,
    fps: float = FPS,
    sample_rate: int = SAMPLE_RATE,
) -> Example:
    """Plans a window whose audio is offset, and labels it.

    Beside the module's features it adds `offset_class` (int64, the nearest class), `offset_label` (float64: that
    class's offset in mode "grid", else the offset itself) and `out_of_sync` (int64: the row's `oos_target` if it has
    one, else whether the offset is outside -0.125 to 0.045 s).

    Offsets are rounded to hundredths of a second.

    Args:
        example: A plan with audio. It may have a row's `offset_sec` and `vstart_sec`, NaN if absent.
        seed: The step's seed.
        training: Whether the split is the training one.
        seconds: The window's length.
        max_offset_seconds: The largest offset, either way.
        num_classes: Evenly spaced classes from the smallest offset to the largest.
        extreme_offset_seconds: The offset of one more class. Synchformer uses the segments' span, 4.8.
        mode: "grid", "uniform" or "uniform_binary".
        out_of_sync_probability: The share of "uniform_binary" offsets that are out of sync.
        jitter_seconds: In training, the largest further shift of the audio; at most half the step between classes.
        fixed_offsets: Whether to use the offset and start of rows that have them. By default, outside training.
        fps: The plan's frame rate.
        sample_rate: The plan's sample rate.
    """
    check_numbers(0, 1, out_of_sync_probability=out_of_sync_probability)
    check_numbers(0, jitter_seconds=jitter_seconds)
    grid = offsets.class_grid(max_offset_seconds, num_classes, extreme_seconds=extreme_offset_seconds)
    drawn = offsets.draw_offset(
        seeds.fold(seed, "offset"),
        mode,
        grid=grid,
        max_offset_seconds=max_offset_seconds,
        out_of_sync_probability=out_of_sync_probability,
    )
    if mode == "grid":
        _check_jitter(jitter_seconds, grid)
    example, fixed = _has_fixed_offset(example, use=not training if fixed_offsets is None else fixed_offsets)
    window = Window(seconds, fps, sample_rate)
    largest = round(float(np.abs(grid).max()), 2) if mode == "grid" else max_offset_seconds
    example = _plan_offset(example, seed, window, fixed, drawn, largest, jitter_seconds if training else 0.0)

    offset, flag = example["offset_seconds"], _column(example, "oos_target")
    offset_class, label = offsets.quantize_offset(offset, grid)
    out_of_sync = tf.where(fixed & ~tf.math.is_nan(flag), flag != 0, offsets.out_of_sync(offset))
    return {
        **example,
        "offset_class": offset_class,
        "offset_label": tf.cast(label, tf.float64) if mode == "grid" else offset,
        "out_of_sync": tf.cast(out_of_sync, tf.int64),
    }


@step("plan", describe=_describe_offset)
def crop_for_syncability(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    max_offset_seconds: float = 2.0,
    num_classes: int = 21,
    segment_frames: int = 16,
    num_segments: int = 13,
    segment_stride: float = 0.5,
    round_window: bool = True,
    jitter_seconds: float = 0.0,
    fixed_offsets: bool = False,
    fps: float = FPS,
    sample_rate: int = SAMPLE_RATE,
) -> Example:
    """Plans a window that just holds the segments. Half the time its audio is offset by the window's whole length.

    Beside the module's features it adds `syncable` (int64: 0 for those windows, 1 for an offset on the grid) and
    `offset_class`.

    Args:
        max_offset_seconds: As for `crop_with_offset`.
        num_classes: Likewise.
        segment_frames: As for `plan_segments`.
        num_segments: Likewise.
        segment_stride: Likewise.
        round_window: Rounds its length to hundredths of a second, as Synchformer does. That can cost a frame, except at
            25 fps.
        jitter_seconds: Training's largest further shift.
        fixed_offsets: Uses rows' own offsets, without jitter. Those up to `max_offset_seconds` are syncable.
    """
    check_numbers(0, jitter_seconds=jitter_seconds)
    grid = offsets.class_grid(max_offset_seconds, num_classes)
    _check_jitter(jitter_seconds, grid)
    span_seconds = Segments(segment_frames, num_segments, segment_stride, fps, sample_rate).span_seconds
    seconds = round(span_seconds, 2)
    syncable = seeds.coin(seeds.fold(seed, "syncable"), 0.5)
    pick = seeds.fold(seed, "offset")
    drawn = tf.where(syncable, offsets.draw_choice(pick, grid), offsets.draw_choice(pick, [-seconds, seconds]))
    example, fixed = _has_fixed_offset(example, use=fixed_offsets)
    jitter = tf.where(~fixed, as_float64(jitter_seconds if training else 0.0), 0)
    window = Window(seconds if round_window else span_seconds, fps, sample_rate)
    example = _plan_offset(example, seed, window, fixed, drawn, max(seconds, max_offset_seconds), jitter)

    offset = example["offset_seconds"]
    syncable = tf.where(fixed, tf.abs(offset) <= max_offset_seconds, syncable)
    return {
        **example,
        "offset_class": offsets.quantize_offset(offset, grid)[0],
        "syncable": tf.cast(syncable, tf.int64),
    }


@step("plan")
def crop_without_offset(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    seconds: float = 5.0,
    jitter_seconds: float = 0.0,
    fps: float = FPS,
    sample_rate: int = SAMPLE_RATE,
) -> Example:
    """Plans a window of `seconds` in sync: central, or in training random and shifted by up to `jitter_seconds`."""
    check_numbers(0, jitter_seconds=jitter_seconds)
    example, num_frames, num_samples = planned_lengths(example, fps=fps, sample_rate=sample_rate)
    window = Window(seconds, fps, sample_rate)
    if training:
        placement = window.at_frame(seeds.integer(seeds.fold(seed, "start"), 0, num_frames - window.frames))
    else:
        placement = window.centred(num_frames)
    example = {**example, "offset_seconds": as_float64(0.0)}
    remedy = "Remove the row, or shorten the window."
    message = "it is too short: it has {} s of video with audio, and the window needs {} s. " + remedy
    is_short = (num_frames < window.frames) | (num_samples < window.samples)
    example = reject(example, is_short, message, _shared_seconds(example, window), seconds, kind="too_short")
    return _cut(example, seed, window, placement, jitter_seconds if training else 0.0, remedy)


def _column(example: Example, name: str) -> tf.Tensor:
    return as_float64(example.get(name, math.nan))


def _check_jitter(jitter_seconds: float, grid: np.ndarray) -> None:
    half_step = float(grid[1] - grid[0]) / 2
    if jitter_seconds > half_step + 1e-6:
        raise ConfigError(
            f"jitter_seconds={jitter_seconds} would move the audio into another class. Keep it to {half_step:.3g} s, "
            "which is half the step between classes."
        )


def _has_fixed_offset(example: Example, *, use: bool) -> tuple[Example, tf.Tensor]:
    if not use:
        return example, tf.constant(False)
    has_offset, has_start = (~tf.math.is_nan(_column(example, name)) for name in ("offset_sec", "vstart_sec"))
    message = "it has only one of offset_sec and vstart_sec. Give both, or neither to have them sampled."
    return reject(example, has_offset ^ has_start, message, kind="bad_offset"), has_offset & has_start


def _plan_offset(
    example: Example, seed: tf.Tensor, window: Window, fixed: tf.Tensor, drawn: Any, largest: float, jitter_seconds: Any
) -> Example:
    """Plans the window at the row's offset and start if they are `fixed`, else at the `drawn` offset and any start."""
    example, num_frames, num_samples = planned_lengths(example, fps=window.fps, sample_rate=window.sample_rate)
    example = reject(
        example,
        ~fixed & ~window.has_room(largest, num_frames, num_samples),
        "it is too short: it has {} s of video with audio, and a {} s window with offsets up to {} s needs {} s. "
        "Remove the row, or shorten the window or the offsets.",
        *(_shared_seconds(example, window), window.seconds, largest, window.seconds + largest),
        kind="too_short",
    )
    offset = timing.round_to_hundredths(tf.where(fixed, _column(example, "offset_sec"), drawn))
    given = window.at(tf.where(fixed, _column(example, "vstart_sec"), 0), offset)
    chosen = window.at_fraction(seeds.uniform(seeds.fold(seed, "start")), offset, num_frames)
    placement = Placement(*(tf.where(fixed, *pair) for pair in zip(given, chosen, strict=True)))
    remedy = tf.where(fixed, "Correct offset_sec and vstart_sec.", "Make the window a whole number of frames long.")
    return _cut({**example, "offset_seconds": offset}, seed, window, placement, jitter_seconds, remedy)


def _shared_seconds(example: Example, window: Window) -> tf.Tensor:
    video = timing.to_seconds(tf.size(VideoPlan(example).frames), window.fps)
    return tf.minimum(video, timing.to_seconds(AudioPlan(example).length, window.sample_rate))


def _cut(
    example: Example, seed: tf.Tensor, window: Window, placement: Placement, jitter_seconds: Any, remedy: Any
) -> Example:
    """Jitters the audio, rejects a window that leaves the clip, and narrows the plan to it."""
    check_limit("example_frames", window.frames, "the number of frames in the window")
    num_frames, num_samples = tf.size(VideoPlan(example).frames), tf.convert_to_tensor(AudioPlan(example).length)
    low, high = window.jitter_range(placement, num_samples, jitter_seconds)
    # Jitter must not rescue a window that starts too early, or that ends too late by more than it can shift.
    can_jitter = (placement.first_sample >= 0) & (low <= high) & (as_float64(jitter_seconds) > 0)
    jitter = tf.where(can_jitter, seeds.integer(seeds.fold(seed, "jitter"), low, high), 0)
    placement = placement._replace(first_sample=placement.first_sample + jitter)
    example = reject(
        example,
        ~window.fits(placement, num_frames, num_samples),
        "a {} s window from {} s, with an offset of {} s, does not fit in its {} s of video with audio. {}",
        *(window.seconds, placement.start_seconds, example["offset_seconds"], _shared_seconds(example, window), remedy),
        kind="bad_offset",
    )
    example = narrow_frames(example, placement.first_frame + tf.range(window.frames))
    return {
        **AudioPlan(example).crop(placement.first_sample, window.samples),
        "video_start_seconds": placement.start_seconds,
        "first_frame": example.get("first_frame", 0) + placement.first_frame,
        "first_sample": example.get("first_sample", 0) + placement.first_sample,
        "jitter_samples": jitter,
    }
