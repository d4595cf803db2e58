"""The steps that every video recipe shares: probe, plan the picture, decode, finish.

`probe_clip` starts a plan that holds the whole clip, and later plan steps narrow it:

| Feature | Meaning |
|---|---|
| `frames` | int32 [..., T]: the file's numbers of the frames to decode. Narrow it by indexing |
| `fps` | float64: their rate |
| `picture` | An empty [height, width, 0] tensor with the planned picture's size. Narrow it with `narrow_picture` |
| `scaled_size`, `scale_method` | How the whole frame is scaled first |
| `corner` | int32 (top, left) of the picture in the scaled frame, once it has been cropped |
| `flipped` | bool: whether the picture is mirrored |
| `sound` | An empty [samples, 0] tensor with the planned sound's length. Narrow it with `narrow_sound` |
| `audio_start`, `sample_rate` | int64 first sample, and int32 rate. Like `sound`, only if the recipe reads sound |

`picture` and `sound` carry sizes as shapes so that a size which is fixed stays static, through any step, for the batch.
"""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.finishing import Finish
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_counts, check_numbers
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops import decoding
from mmpre.ops.image import geometry, pixels, resizing
from mmpre.preprocessors.expectations import require_before, uint8_pixels

_PLAN_ONLY = ("picture", "scaled_size", "scale_method", "corner", "flipped", "sound", "frame_template")


def picture_size(example: Example) -> tf.Tensor:
    """Returns the planned picture's int32 (height, width)."""
    return tf.shape(example["picture"])[:2]


def sound_length(example: Example) -> tf.Tensor:
    """Returns the planned sound's length in samples, int32."""
    return tf.shape(example["sound"])[0]


def narrow_picture(example: Example, corner: Any, height: Any, width: Any) -> Example:
    """Plans a crop at (top, left) of the picture as planned so far. A crop that does not fit makes the row bad."""
    size, corner = picture_size(example), tf.cast(corner, tf.int32)
    example = reject(
        example,
        tf.reduce_any((corner < 0) | (corner + tf.stack([height, width]) > size)),
        "its {}x{} picture (width x height) is too small for a {}x{} crop. Resize it first (SHORT_SIDE), or crop less.",
        *(size[1], size[0], width, height),
        kind="too_small",
    )
    left = tf.where(example["flipped"], size[1] - width - corner[1], corner[1])
    corner = example.get("corner", 0) + tf.stack([corner[0], left])
    return {**example, "corner": corner, "picture": tf.zeros([height, width, 0], tf.uint8)}


def narrow_sound(example: Example, start: Any, length: Any) -> Example:
    """Plans `length` samples from sample `start` of the sound as planned so far. The caller checks that they fit."""
    audio_start = example["audio_start"] + tf.cast(start, tf.int64)
    return {**example, "audio_start": audio_start, "sound": tf.zeros([length, 0], tf.uint8)}


def _scale(example: Example, size: tf.Tensor, method: str) -> Example:
    picture = tf.zeros([size[0], size[1], 0], tf.uint8)
    return {**example, "picture": picture, "scaled_size": size, "scale_method": tf.constant(method)}


def plan_crop(example: Example, height: Any, width: Any, seed: tf.Tensor | None) -> Example:
    """Plans a crop of this size: at a random place if there is a `seed`, and else in the centre."""
    size = picture_size(example)
    if seed is None:
        return narrow_picture(example, geometry.center_corner(size, [height, width]), height, width)
    return narrow_picture(example, geometry.random_corner(size, [height, width], seed), height, width)


@step("plan")
def probe_clip(
    example: Example,
    *,
    fps: float | None = None,
    short_side: int | None = None,
    sample_rate: int | None = None,
    legacy_audio_skip: bool = False,
    template: str = "img_{:05}.jpg",
) -> Example:
    """Reads the file's index and plans the whole clip, or the row's time range in it.

    A clip that differs from the rates or size given here is conformed while it is decoded; one that has them is not
    touched.

    Args:
        example: A row with `path`, and optionally `start_seconds`, `end_seconds` and `frame_count`.
        fps: The frame rate to conform to. Frame k is the one on screen k / fps after the start.
        short_side: The short side to conform to, antialiased.
        sample_rate: The rate at which to read sound. None reads no sound.
        legacy_audio_skip: Drops the first 1024 samples of files that mark priming, as PyAV 9 did when Synchformer's
            released checkpoints were trained.
        template: The file names in a folder of frames, numbered from 1.
    """
    for name, value in {"fps": fps, "short_side": short_side, "sample_rate": sample_rate}.items():
        if value is not None and not value > 0:
            raise ConfigError(f"{name} must be positive or None, not {value!r}.")
    timeline, error = decoding.probe_timeline(
        example["path"],
        error_of(example),
        template=template,
        start_seconds=example.get("start_seconds", math.nan),
        end_seconds=example.get("end_seconds", math.nan),
        fps=fps,
        sample_rate=sample_rate,
        legacy_audio_skip=legacy_audio_skip,
    )
    example = {
        **example,
        "error": error,
        "frames": timeline.frames,
        "fps": timeline.fps,
        "frame_template": tf.constant(template),
        "flipped": tf.constant(False),
    }
    if "frame_count" in example:
        example = _keep_listed_frames(example)
    if sample_rate:
        sound = tf.zeros([tf.cast(timeline.audio_length, tf.int32), 0], tf.uint8)
        example |= {"audio_start": timeline.audio_start, "sound": sound, "sample_rate": tf.constant(sample_rate)}
    size = geometry.short_side_size(timeline.size, short_side) if short_side else timeline.size
    return _scale(example, size, "ffmpeg")


def _keep_listed_frames(example: Example) -> Example:
    """A `folder count label` list decides how many frames are sampled from, as it does in the original loaders."""
    listed, found = tf.cast(example["frame_count"], tf.int32), tf.shape(example["frames"])[0]
    message = "the list gives it {} frames, but it has {}. Correct the count, or extract the frames again."
    example = reject(example, listed > found, message, listed, found, kind="too_short")
    return {**example, "frames": example["frames"][: tf.where(listed > 0, listed, found)]}


@step("plan")
def resize_short_side(example: Example, *, size: int = 224, method: str = "opencv") -> Example:
    """Plans a bilinear resize of the short side to `size`: "opencv" is plain, "pillow" antialiased."""
    check_choice("method", method, resizing.METHODS)
    check_counts(size=size)
    require_before(example, "corner", "any crop")
    return _scale(example, geometry.short_side_size(picture_size(example), size), method)


@step("plan")
def crop_frames(
    example: Example, *, seed: tf.Tensor, training: bool, size: int | Sequence[int] = 224, random: bool | None = None
) -> Example:
    """Plans one crop for the whole clip: central, or at a `random` place, which by default it is in training."""
    is_random = training if random is None else random
    return plan_crop(example, *geometry.height_and_width(size), seed if is_random else None)


@step("plan", only="training")
def flip_frames(example: Example, *, seed: tf.Tensor, probability: float = 0.5) -> Example:
    """Plans to mirror the whole clip, with the given probability."""
    check_numbers(0, 1, probability=probability)
    return {**example, "flipped": example["flipped"] ^ seeds.coin(seed, probability)}


@step("decode")
def decode_clip(example: Example) -> Example:
    """Decodes the plan: `video`, uint8 [..., T, H, W, 3], and if sound was planned `audio`, float32 [samples]."""
    video, error = decoding.decode_frames(
        example["path"],
        error_of(example),
        example["frames"],
        template=example["frame_template"],
        scaled_size=example["scaled_size"],
        method=example["scale_method"],
        box=tf.concat([example.get("corner", [0, 0]), picture_size(example)], axis=0),
        flipped=example["flipped"],
    )
    video.set_shape([*example["frames"].shape, *example["picture"].shape[:2], 3])
    decoded = {key: value for key, value in example.items() if key not in _PLAN_ONLY} | {"video": video}
    if "sound" in example:
        decoded["audio"], error = decoding.decode_audio(
            example["path"],
            error,
            rate=example["sample_rate"],
            start=example["audio_start"],
            count=sound_length(example),
        )
        decoded["audio"].set_shape(example["sound"].shape[:1])
    return {**decoded, "error": error}


@step("tensor")
def finish_video(
    example: Example,
    *,
    mean: pixels.PerChannel = pixels.IMAGENET_MEAN,
    std: pixels.PerChannel = pixels.IMAGENET_STD,
    dtype: str = "float32",
    layout: str = "cthw",
) -> Finish:
    """Gives `video` its final form: (x / 255 - mean) / std, with its last four axes in the order of `layout`.

    If the example has `segment_frames`, int32 [S, L], the frames are also cut into those segments. As a recipe's last
    tensor step this costs no copy of its own, and allows `compact=True`.
    """
    check_choice("dtype", dtype, ("float16", "float32"))
    check_choice("layout", layout, pixels.LAYOUTS)
    uint8_pixels(example, "video")
    index_key = "segment_frames" if "segment_frames" in example else None
    return Finish("video", pixels.normalization_table(mean, std, dtype), layout, index_key)
