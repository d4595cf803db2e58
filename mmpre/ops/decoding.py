"""The kernels that touch media files.

Each takes the example's `error` so far and returns it, or else the cause of its own failure, beside placeholders of the
promised shapes. A StorageError is not caught: an outage stops the run.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
import tensorflow as tf

from mmpre import limits
from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.core.plans import AudioPlan, ImagePlan, VideoPlan
from mmpre.core.rejection import Rejection
from mmpre.errors import MediaError
from mmpre.media import images
from mmpre.media.clips import Box, Clip, Numbers, Size, crop
from mmpre.media.opener import open_clip
from mmpre.ops.image import resizing

Result = TypeVar("Result")

# Containers round timestamps, Matroska to a millisecond.
TIME_SLACK_SECONDS = 1e-3
# Annotations round a clip's end up, so a range may pass the end of its file by this much.
RANGE_SLACK_SECONDS = 0.5
_LEGACY_SKIP_SAMPLES = 1024
_PLACEHOLDER_SIDE = 32
_NO_AUDIO = "it has no audio, which this recipe needs. Remove the row."
_ERROR = tf.TensorSpec([], tf.string)


class Timeline(NamedTuple):
    """What a file, or a time range in it, has to offer.

    Attributes:
        frames: int32 [N], the file's number for each frame on offer. N >= 1.
        fps: float64, their rate.
        size: int32 [2], (height, width) as displayed.
        audio_start: int64, the sample that goes with the first of those frames.
        audio_length: int64, samples from there on.
    """

    frames: Any
    fps: Any
    size: Any
    audio_start: Any
    audio_length: Any


def read_or_placeholder(
    error: str, read: Callable[[], Result], placeholder: Callable[[], Result]
) -> tuple[Result, str]:
    """Inside a kernel, returns what `read` gives and "", or else a placeholder and the example's first error."""
    if not error:
        try:
            return read(), ""
        except MediaError as failure:
            error = Rejection.from_error(failure).encode()
    return placeholder(), error


def _checked_start(path: str, start: float, end: float, duration: float) -> float:
    """Returns where a time range starts. NaN leaves an end open. Raises MediaError unless it fits in the file."""
    start = 0.0 if math.isnan(start) else start
    if start >= duration or end > duration + RANGE_SLACK_SECONDS:
        wanted = f"from {start:g} s" if math.isnan(end) else f"{start:g} to {end:g} s"
        cause = f"the time range {wanted} does not fit in its {duration:.2f} s. Correct start_seconds and end_seconds."
        raise MediaError(path, cause, "bad_range")
    return start


def find_timeline(
    path: str, template: str, start: float, end: float, fps: float, sample_rate: int, legacy_skip: bool
) -> Timeline:
    """The host side of `probe_timeline`; `fps` and `sample_rate` are 0 for none. Raises MediaError."""
    clip = open_clip(path, template=template, with_audio=bool(sample_rate))
    info = clip.info
    if not info.has_video:
        raise MediaError(path, "it has no video. Remove the row, or point it at a video file.", "no_video")
    if sample_rate and not info.has_audio:
        raise MediaError(path, _NO_AUDIO, "no_audio")
    duration, times = info.duration_seconds, info.frame_seconds
    start, bounded = _checked_start(path, start, end, duration), not math.isnan(end)
    stop = min(end, duration) if bounded else duration
    if fps and not (info.constant_rate and abs(info.fps - fps) < 1e-3):
        count = max(1, math.ceil((stop - start - TIME_SLACK_SECONDS) * fps))
        limits.check(path, "file_packets", count, f"the number of frames at {fps:g} fps")
        shown_at = start + np.arange(count) / fps
        frames = np.searchsorted(times, shown_at + TIME_SLACK_SECONDS, side="right") - 1
    else:
        first, last = np.searchsorted(times, [start - TIME_SLACK_SECONDS, end - TIME_SLACK_SECONDS])
        if first >= last:
            cause = f"no frame starts between {start:g} and {stop:g} s. Widen the time range."
            raise MediaError(path, cause, "bad_range")
        frames = np.arange(first, last)
        # Audio pairs with the first frame, which may start a little after the range does.
        start, end = times[first], end + times[first] - start

    audio_start = audio_end = 0
    if sample_rate:
        audio_start = round(start * sample_rate) + (_LEGACY_SKIP_SAMPLES if legacy_skip and info.audio_priming else 0)
        audio_end = clip.audio_length(sample_rate)
        audio_end = min(audio_end, round(end * sample_rate)) if bounded else audio_end
    size = np.array([info.height, info.width], np.int32)
    audio_length = np.int64(max(0, audio_end - audio_start))
    return Timeline(frames.astype(np.int32), np.float64(fps or info.fps), size, np.int64(audio_start), audio_length)


@kernel("probe_clip")
def _probe(error: str, path: str, template: str, start: float, end: float, fps: float, *audio: Any) -> tuple[Any, ...]:
    def placeholder() -> Timeline:
        size = np.full(2, _PLACEHOLDER_SIDE, np.int32)
        return Timeline(np.zeros(1, np.int32), np.float64(fps or 25), size, np.int64(0), np.int64(0))

    timeline, error = read_or_placeholder(
        error, lambda: find_timeline(path, template, start, end, fps, *audio), placeholder
    )
    return (*timeline, error)


def probe_timeline(
    path: Any,
    error: Any,
    *,
    template: Any,
    start_seconds: Any = math.nan,
    end_seconds: Any = math.nan,
    fps: float | None = None,
    sample_rate: int | None = None,
    legacy_audio_skip: bool = False,
) -> tuple[Timeline, tf.Tensor]:
    """Reads a file's index, and returns its timeline and the error.

    Args:
        path: The file, or a folder of frames.
        error: The example's error so far.
        template: The names of the frames in a folder.
        start_seconds: Where the range starts, or NaN.
        end_seconds: Where it ends, or NaN.
        fps: If given, frame k is the one on screen k / fps after the start. A file at that rate keeps its frames.
        sample_rate: The rate at which to count samples; the file must then have audio.
        legacy_audio_skip: Starts the audio 1024 samples late, if the file marks priming samples.
    """
    specs = Timeline(
        frames=tf.TensorSpec([None], tf.int32),
        fps=tf.TensorSpec([], tf.float64),
        size=tf.TensorSpec([2], tf.int32),
        audio_start=tf.TensorSpec([], tf.int64),
        audio_length=tf.TensorSpec([], tf.int64),
    )
    settings = (float(fps or 0), sample_rate or 0, legacy_audio_skip)
    *timeline, error = _probe(error, path, template, start_seconds, end_seconds, *settings, returns=[*specs, _ERROR])
    return Timeline(*timeline), error


def scaled_frames(clip: Clip, numbers: Numbers, size: Size, method: str, box: Box) -> Iterator[np.ndarray]:
    """Inside a kernel, yields frames as `Clip.frames` does, but scaled by "ffmpeg" or one of `resizing.METHODS`."""
    scales = size != (clip.info.height, clip.info.width)
    is_scaled_already = size == getattr(clip, "stored_size", None)  # As in a cache.
    if scales and method in resizing.METHODS and not is_scaled_already:
        scratch = buffers.empty((*size, 3), np.uint8)
        return (crop(resizing.resize_frame(frame, size, method, scratch), box) for frame in clip.frames(numbers))
    # FFmpeg scales, antialiased, during colour conversion.
    return clip.frames(numbers, size=size if scales else None, box=box)


@kernel("decode_frames")
def _decode_frames(
    error: str,
    path: str,
    template: str,
    numbers: np.ndarray,
    scaled_size: np.ndarray,
    method: str,
    box: np.ndarray,
    flipped: bool,
) -> tuple[np.ndarray, str]:
    top, left, height, width = box.tolist()
    size = (int(scaled_size[0]), int(scaled_size[1]))
    shape = (*numbers.shape, height, width, 3)

    def read() -> np.ndarray:
        limits.check(path, "example_frames", numbers.size, "the number of frames in the example")
        limits.check(path, "example_bytes", math.prod(shape), "the example's size in bytes")
        limits.check(path, "frame_pixels", math.prod(size), "the number of pixels in a resized frame")
        clip = open_clip(path, template=template, with_audio=False)
        out = buffers.empty((numbers.size, height, width, 3), np.uint8)
        places: dict[int, list[int]] = {}
        for place, number in enumerate(numbers.ravel().tolist()):
            places.setdefault(number, []).append(place)
        wanted = sorted(places)
        frames = scaled_frames(clip, wanted, size, method, (top, left, height, width))
        for number, frame in zip(wanted, frames, strict=True):
            first, *repeats = places[number]
            _copy(frame, out[first], flipped)
            for place in repeats:
                out[place] = out[first]
        return out.reshape(shape)

    return read_or_placeholder(error, read, lambda: buffers.zeros(shape, np.uint8))


def decode_frames(plan: VideoPlan, error: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Decodes each distinct frame once, and returns uint8 [*plan.frames.shape, height, width, 3] and the error."""
    cut = (plan.scaled_size, plan.scale_method, plan.box, plan.flipped)
    spec = tf.TensorSpec([*plan.frames.shape, *plan.static_size, 3], tf.uint8)
    return _decode_frames(error, plan.path, plan.template, plan.frames, *cut, returns=[spec, _ERROR])


@kernel("probe_audio")
def _probe_audio(error: str, path: str, start: float, end: float, rate: int) -> tuple[np.int64, np.int64, str]:
    def read() -> tuple[int, int]:
        clip = open_clip(path)
        if not clip.info.has_audio or not (total := clip.audio_length(rate)):
            raise MediaError(path, _NO_AUDIO, "no_audio")
        first = round(_checked_start(path, start, end, total / rate) * rate)
        length = (total if math.isnan(end) else min(total, round(end * rate))) - first
        if length < 1:
            raise MediaError(path, "its time range holds no sample. Widen the time range.", "bad_range")
        if length >= 2**31:
            raise MediaError(path, f"it has {length:,} samples, too many for one row. Give a time range.", "limit")
        return first, length

    (first, length), error = read_or_placeholder(error, read, lambda: (0, 1))
    return np.int64(first), np.int64(length), error


def probe_audio(path: Any, error: Any, *, start_seconds: Any, end_seconds: Any, rate: int) -> tuple[tf.Tensor, ...]:
    """Returns the first sample and the length, int64 and at least 1, of a time range of the audio, and the error."""
    count = tf.TensorSpec([], tf.int64)
    return _probe_audio(error, path, start_seconds, end_seconds, rate, returns=[count, count, _ERROR])


@kernel("decode_audio")
def _decode_audio(error: str, path: str, rate: int, start: int, count: int, length: int) -> tuple[np.ndarray, str]:
    def read() -> np.ndarray:
        samples = open_clip(path).audio(rate, start, count)
        if len(samples) != count:
            raise MediaError(path, "its audio ends before its index says. Download it again.", "truncated")
        if count == length:
            return samples
        padded = buffers.zeros([length], np.float32)
        padded[:count] = samples
        return padded

    return read_or_placeholder(error, read, lambda: np.zeros(length, np.float32))


def decode_audio(plan: AudioPlan, error: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the planned mono float32 samples, with zeros for any padding, and the error."""
    run = (plan.sample_rate, plan.first_sample, plan.unpadded_length, plan.length)
    spec = tf.TensorSpec([plan.length if isinstance(plan.length, int) else None], tf.float32)
    return _decode_audio(error, plan.path, *run, returns=[spec, _ERROR])


@kernel("probe_image")
def _probe_image(error: str, path: str, orient: bool) -> tuple[np.ndarray, str]:
    placeholder = (_PLACEHOLDER_SIDE, _PLACEHOLDER_SIDE)
    size, error = read_or_placeholder(error, lambda: images.image_size(path, orient=orient), lambda: placeholder)
    return np.array(size, np.int32), error


def probe_image(path: Any, error: Any, *, orient: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns an image's int32 (height, width), from its header, and the error."""
    return _probe_image(error, path, orient, returns=[tf.TensorSpec([2], tf.int32), _ERROR])


@kernel("decode_image_part")
def _decode_image_part(
    error: str,
    path: str,
    orient: bool,
    alpha: str,
    scaled_size: np.ndarray,
    scale_method: str,
    box: np.ndarray,
    size: np.ndarray,
    method: str,
    flipped: bool,
) -> tuple[np.ndarray, str]:
    top, left, height, width = box.tolist()
    scaled, sides = tuple(scaled_size.tolist()), tuple(size.tolist())

    def read() -> np.ndarray:
        limits.check(path, "frame_pixels", math.prod(scaled), "the number of pixels in the resized image")
        limits.check(path, "example_bytes", 3 * math.prod(sides), "the example's size in bytes")
        image = resizing.resize_frame(images.read_image(path, orient=orient, alpha=alpha), scaled, scale_method)
        image = resizing.resize_frame(image[top : top + height, left : left + width], sides, method)
        out = buffers.empty((*sides, 3), np.uint8)
        _copy(image, out, flipped)
        return out

    return read_or_placeholder(error, read, lambda: buffers.zeros((*sides, 3), np.uint8))


def decode_planned_image(plan: ImagePlan, error: Any, *, alpha: str) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns uint8 [H, W, 3], scaled, cropped, resized and mirrored as planned, and the error."""
    cut = (plan.scaled_size, plan.scale_method, plan.box, plan.output_size or plan.size, plan.output_method)
    spec = tf.TensorSpec([*(plan.output_size or plan.static_size), 3], tf.uint8)
    return _decode_image_part(error, plan.path, plan.orient, alpha, *cut, plan.flipped, returns=[spec, _ERROR])


def _copy(frame: np.ndarray, out: np.ndarray, flipped: bool) -> None:
    if flipped:
        cv2.flip(frame, 1, dst=out)
    else:
        out[...] = frame


@kernel("decode_image")
def _decode_image(error: str, path: str, orient: bool, alpha: str) -> tuple[np.ndarray, str]:
    shape = (_PLACEHOLDER_SIDE, _PLACEHOLDER_SIDE, 3)
    return read_or_placeholder(
        error, lambda: images.read_image(path, orient=orient, alpha=alpha), lambda: np.zeros(shape, np.uint8)
    )


def decode_image(path: Any, error: Any, *, orient: Any = True, alpha: str = "white") -> tuple[tf.Tensor, tf.Tensor]:
    """Returns uint8 [H, W, 3], as `read_image` does, and the error."""
    return _decode_image(error, path, orient, alpha, returns=[tf.TensorSpec([None, None, 3], tf.uint8), _ERROR])
