"""Steps that change the rates, the range or the axes of decoded `video` and `audio`.

`probe_clip` and `finish_video` do most of this at less cost, while decoding and batching. These are for recipes that
need another order, or data that does not come from a file.
"""

import functools
from collections.abc import Sequence

import einops
import tensorflow as tf

from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops import rates
from mmpre.ops.image import framing, pixels
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.expectations import FPS, SAMPLE_RATE, evaluate_statically, expect_rates, length_of


def _with_fps(example: Example, fps: float, new_fps: float) -> Example:
    if "segment_frames" in example:
        raise ConfigError("It would move the frames that plan_segments chose. Put segment_video before it.")
    if not new_fps > 0:
        raise ConfigError(f"new_fps must be positive, not {new_fps!r}.")
    example, video = expect_rates(example, fps=fps), example["video"]
    index = evaluate_statically(
        functools.partial(rates.resampled_frames, fps=fps, new_fps=new_fps), length_of(video, -4)
    )
    video = tf.gather(video, index, axis=video.shape.rank - 4)
    return {**example, "video": video, "fps": tf.constant(new_fps, tf.float64)}


def _with_sample_rate(example: Example, sample_rate: int, new_rate: int) -> Example:
    if "segment_samples" in example:
        raise ConfigError("It would move the samples that plan_segments chose. Put segment_audio before it.")
    check_counts(new_rate=new_rate)
    example = expect_rates(example, sample_rate=sample_rate)
    audio = rates.resample_audio(example["audio"], sample_rate=sample_rate, new_rate=new_rate)
    return {**example, "audio": audio, "sample_rate": tf.constant(new_rate)}


@step("tensor")
def resample_video(example: Example, *, fps: float = FPS, new_fps: float = FPS) -> Example:
    """Drops or repeats frames of `video`, [..., T, H, W, 3], to go from `fps` to `new_fps`."""
    return _with_fps(example, fps, new_fps)


@step("tensor")
def resample_audio(example: Example, *, sample_rate: int = SAMPLE_RATE, new_rate: int = SAMPLE_RATE) -> Example:
    """Resamples `audio`, [..., samples], from `sample_rate` to `new_rate`."""
    return _with_sample_rate(example, sample_rate, new_rate)


@step("tensor")
def conform_streams(
    example: Example,
    *,
    fps: float = FPS,
    new_fps: float = FPS,
    sample_rate: int = SAMPLE_RATE,
    new_rate: int = SAMPLE_RATE,
    size: int | Sequence[int] = 224,
) -> Example:
    """Does `resample_audio`, `resample_video` and `letterbox_video`."""
    example = _with_fps(_with_sample_rate(example, sample_rate, new_rate), fps, new_fps)
    return {**example, "video": framing.letterbox(example["video"], *height_and_width(size))}


@step("tensor")
def video_to_unit(example: Example, *, dtype: str = "float32") -> Example:
    """Divides uint8 `video` by 255, in "float32" or "float16"."""
    check_choice("dtype", dtype, ("float16", "float32"))
    return {**example, "video": pixels.to_unit(example["video"], dtype)}


@step("tensor")
def normalize_video(example: Example, *, mean: pixels.PerChannel = 0.5, std: pixels.PerChannel = 0.5) -> Example:
    """Takes (x - mean) / std of float `video`, whose last axis is its channels."""
    return {**example, "video": pixels.normalize(example["video"], mean, std)}


@step("tensor")
def permute_streams(example: Example, *, audio: str | None = None, video: str | None = None) -> Example:
    """Rearranges the axes of either stream by an einops pattern, such as "s f t -> s 1 f t"."""
    permuted = dict(example)
    for key, pattern in {"audio": audio, "video": video}.items():
        if pattern is not None:
            try:
                permuted[key] = einops.rearrange(example[key], pattern)
            except einops.EinopsError as error:
                raise ConfigError(f"The pattern {pattern!r} does not suit {key}, {example[key].shape}.") from error
    return permuted


@step("tensor")
def do_nothing(example: Example) -> Example:
    """Stands in for a tensor step that a macro turns off."""
    return example
