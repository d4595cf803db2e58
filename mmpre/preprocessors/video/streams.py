"""Steps that change the rates, the range or the axes of decoded video and audio.

`probe_clip` and `finish_video` do most of this at less cost, while decoding and batching. These are for recipes that
need another order, or data that does not come from a file.
"""

import dataclasses
import functools
from collections.abc import Sequence
from operator import itemgetter

import einops
import tensorflow as tf

from mmpre.core.features import Features, changed
from mmpre.core.plans import AudioPlan, VideoPlan
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops import rates
from mmpre.ops.image import framing, pixels
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.descriptions import Settings, sets
from mmpre.preprocessors.expectations import FPS, SAMPLE_RATE, evaluate_statically, length_of


def _with_fps(example: Example, key: str, fps: float, new_fps: float) -> Example:
    plan = VideoPlan(example, key)
    if plan.segments_key:
        raise ConfigError("It would move the frames that plan_segments chose. Put segment_video before it.")
    if not new_fps > 0:
        raise ConfigError(f"new_fps must be positive, not {new_fps!r}.")
    example, video = plan.expect_fps(fps), example[key]
    index = evaluate_statically(
        functools.partial(rates.resampled_frames, fps=fps, new_fps=new_fps), length_of(video, -4)
    )
    video = tf.gather(video, index, axis=video.shape.rank - 4)
    return VideoPlan({**example, key: video}, key).with_fps(new_fps)


def _with_sample_rate(example: Example, key: str, sample_rate: int, new_rate: int) -> Example:
    plan = AudioPlan(example, key)
    if plan.segments_key:
        raise ConfigError("It would move the samples that plan_segments chose. Put segment_audio before it.")
    check_counts(new_rate=new_rate)
    plan = AudioPlan(plan.expect_sample_rate(sample_rate), key)
    audio = rates.resample_audio(example[key], sample_rate=sample_rate, new_rate=new_rate)
    return AudioPlan(plan.retimed(audio, sample_rate / new_rate), key).with_sample_rate(new_rate)


@step("tensor", describe=sets("video", rate=itemgetter("new_fps")))
def resample_video(example: Example, *, fps: float = FPS, new_fps: float = FPS, key: str = "video") -> Example:
    """Drops or repeats frames of a video, [..., T, H, W, 3], to go from `fps` to `new_fps`."""
    return _with_fps(example, key, fps, new_fps)


@step("tensor", describe=sets("audio", rate=itemgetter("new_rate")))
def resample_audio(
    example: Example, *, sample_rate: int = SAMPLE_RATE, new_rate: int = SAMPLE_RATE, key: str = "audio"
) -> Example:
    """Resamples audio, [..., samples], from `sample_rate` to `new_rate`."""
    return _with_sample_rate(example, key, sample_rate, new_rate)


def _describe_conformed(features: Features, settings: Settings) -> Features:
    plan = VideoPlan({}, settings["key"])
    audio = changed(features, plan.audio.key, "audio", rate=settings["new_rate"])
    return {**audio, **changed(features, plan.key, "video", rate=settings["new_fps"])}


@step("tensor", describe=_describe_conformed)
def conform_streams(
    example: Example,
    *,
    fps: float = FPS,
    new_fps: float = FPS,
    sample_rate: int = SAMPLE_RATE,
    new_rate: int = SAMPLE_RATE,
    size: int | Sequence[int] = 224,
    key: str = "video",
) -> Example:
    """Resamples a video to `new_fps` and its audio to `new_rate`, and letterboxes the video."""
    example = _with_sample_rate(example, VideoPlan(example, key).audio.key, sample_rate, new_rate)
    example = _with_fps(example, key, fps, new_fps)
    return {**example, key: framing.letterbox(example[key], *height_and_width(size))}


@step("tensor", describe=sets(mean=0.0, std=1.0))
def video_to_unit(example: Example, *, dtype: str = "float32", key: str = "video") -> Example:
    """Divides uint8 pixels by 255, in "float32" or "float16"."""
    check_choice("dtype", dtype, ("float16", "float32"))
    return {**example, key: pixels.to_unit(example[key], dtype)}


@step("tensor", describe=sets(mean=itemgetter("mean"), std=itemgetter("std")))
def normalize_video(
    example: Example, *, mean: pixels.PerChannel = 0.5, std: pixels.PerChannel = 0.5, key: str = "video"
) -> Example:
    """Takes (x - mean) / std of float pixels, whose last axis is their channels."""
    return {**example, key: pixels.normalize(example[key], mean, std)}


def _patterns(audio: str | None, video: str | None, key: str) -> dict[str, str]:
    patterns = {VideoPlan({}, key).audio.key: audio, key: video}
    return {name: pattern for name, pattern in patterns.items() if pattern is not None}


def _describe_permuted(features: Features, settings: Settings) -> Features:
    patterns = _patterns(**settings).items()
    return {key: dataclasses.replace(features[key], permutation=each) for key, each in patterns if key in features}


@step("tensor", describe=_describe_permuted)
def permute_streams(
    example: Example, *, audio: str | None = None, video: str | None = None, key: str = "video"
) -> Example:
    """Rearranges the axes of the `video` or its `audio` by an einops pattern, such as "s f t -> s 1 f t"."""
    permuted = dict(example)
    for name, pattern in _patterns(audio, video, key).items():
        try:
            permuted[name] = einops.rearrange(example[name], pattern)
        except einops.EinopsError as error:
            raise ConfigError(f"The pattern {pattern!r} does not suit {name}, {example[name].shape}.") from error
    return permuted


@step("tensor")
def do_nothing(example: Example) -> Example:
    """Stands in for a tensor step that a macro turns off."""
    return example
