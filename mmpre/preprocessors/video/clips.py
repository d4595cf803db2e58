"""The steps that every video recipe shares: probe, decode, finish."""

from typing import Any

import tensorflow as tf

from mmpre.core.features import Features, Opening, changed
from mmpre.core.finishing import Finish
from mmpre.core.plans import VideoPlan
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_limit
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops import decoding
from mmpre.ops.image import geometry, pixels
from mmpre.preprocessors.columns import file_in, time_range
from mmpre.preprocessors.descriptions import Settings, finished, opened
from mmpre.preprocessors.expectations import checked_finish


def _describe_probe(features: Features, settings: Settings) -> Features:
    key, column, rate = settings["key"], settings["column"], settings["sample_rate"]
    features = {**features, **opened(features, column, Opening("probe_clip", settings["template"], rate))}
    audio = changed(features, VideoPlan({}, key).audio.key, "audio", rate=rate, column=column) if rate else {}
    return {**features, **changed(features, key, "video", layout="thwc", rate=settings["fps"], column=column), **audio}


@step("plan", describe=_describe_probe)
def probe_clip(
    example: Example,
    *,
    fps: float | None = None,
    short_side: int | None = None,
    sample_rate: int | None = None,
    legacy_audio_skip: bool = False,
    template: str = "img_{:05}.jpg",
    column: str = "path",
    key: str = "video",
) -> Example:
    """Reads the file's index and plans the whole clip, or the row's time range in it.

    A clip that differs from the rates or size given here is conformed while it is decoded; one that has them is not
    touched.

    Its audio becomes `audio`, or `{key}_audio` for another key. Later steps can read `frames`, `fps` and `sample_rate`;
    for another key they are `{key}_frames` and so on. The time range of a column other than `path` is in the kept
    columns `{column}_start_seconds` and `{column}_end_seconds`. Synchformer's released checkpoints were trained on PyAV
    9's audio.

    Args:
        example: A row with `path`, and optionally `start_seconds`, `end_seconds` and `frame_count`.
        fps: The frame rate to conform to. Frame k is the one on screen k / fps after the start.
        short_side: The short side to conform to, antialiased.
        sample_rate: The rate at which to read its audio. None reads none.
        legacy_audio_skip: Drops the first 1024 samples of files that mark priming, as PyAV 9 did.
        template: The file names in a folder of frames, numbered from 1.
        column: Names the file.
        key: The frames' feature.
    """
    for name, value in {"fps": fps, "short_side": short_side, "sample_rate": sample_rate}.items():
        if value is not None and not value > 0:
            raise ConfigError(f"{name} must be positive or None, not {value!r}.")
    path = file_in(example, column, key)
    timeline, error = decoding.probe_timeline(
        path,
        error_of(example),
        template=template,
        fps=fps,
        sample_rate=sample_rate,
        legacy_audio_skip=legacy_audio_skip,
        **time_range(example, column),
    )
    example, frames, size = {**example, "error": error}, timeline.frames, timeline.size
    if column == "path" and "frame_count" in example:
        example, frames = _keep_listed_frames(example, frames)
    if sample_rate:
        audio = VideoPlan(example, key).audio
        example = audio.start(
            path, first_sample=timeline.audio_start, length=timeline.audio_length, sample_rate=sample_rate
        )
    if short_side:
        check_limit("frame_pixels", short_side**2, f"the number of pixels in a frame with a short side of {short_side}")
        size = geometry.short_side_size(size, short_side)
    plan = VideoPlan(example, key)
    return plan.start(path, size, frames=frames, fps=timeline.fps, template=template, with_audio=bool(sample_rate))


def _keep_listed_frames(example: Example, frames: tf.Tensor) -> tuple[Example, Any]:
    """A `folder count label` list decides how many frames are sampled from, as it does in the original loaders."""
    listed, found = tf.cast(example["frame_count"], tf.int32), tf.shape(frames)[0]
    message = "the list gives it {} frames, but it has {}. Correct the count, or extract the frames again."
    example = reject(example, listed > found, message, listed, found, kind="too_short")
    return example, frames[: tf.where(listed > 0, listed, found)]


@step("decode")
def decode_clip(example: Example, *, key: str = "video") -> Example:
    """Decodes the planned frames, uint8 [..., T, H, W, 3], and any audio that `probe_clip` planned with them."""
    plan = VideoPlan(example, key)
    example = plan.decoded(*decoding.decode_frames(plan, error_of(example)))
    audio = VideoPlan(example, key).audio
    if plan.with_audio and audio.exists:
        return audio.decoded(*decoding.decode_audio(audio, error_of(example)))
    return example


@step("tensor", describe=finished("video"))
def finish_video(
    example: Example,
    *,
    mean: pixels.PerChannel = pixels.IMAGENET_MEAN,
    std: pixels.PerChannel = pixels.IMAGENET_STD,
    dtype: str = "float32",
    layout: str = "cthw",
    key: str = "video",
) -> Finish:
    """Gives a video its final values, (x / 255 - mean) / std, with its last four axes in the order of `layout`.

    If segments are planned, the frames are also cut into those. Among a recipe's last tensor steps this costs no copy
    of its own, and allows `compact=True`.
    """
    check_choice("layout", layout, pixels.LAYOUTS)
    return checked_finish(example, key, mean, std, dtype, layout)
