"""Steps that cut video and audio into segments.

`plan_segments` decides where they lie. A frame that two segments share is decoded once, and the video stays in one
piece until `finish_video` or `segment_video` cuts it. Augmentations draw once per clip before the cut, and once per
segment after it.
"""

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.plans import AudioPlan, VideoPlan
from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_limit, check_numbers
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError
from mmpre.ops import timing
from mmpre.preprocessors.expectations import FPS, SAMPLE_RATE

from .offset_steps import narrow_frames, planned_lengths
from .segments import Segments


@step("plan")
def plan_segments(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    frames: int = 16,
    count: int | None = None,
    stride: float = 1.0,
    random: bool | None = None,
    jitter_seconds: float = 0.0,
    fps: float = FPS,
    sample_rate: int = SAMPLE_RATE,
) -> Example:
    """Narrows the plan to a run of segments.

    It adds `segment_frames` and `segment_samples`, int32 [count, length], which index the decoded video and audio, and
    `segment_first_frames` and `segment_first_samples`, int32 [count], counted from the start of the conformed clip.

    Args:
        example: A plan with audio.
        seed: The step's seed.
        training: Whether the split is the training one.
        frames: Frames in each segment.
        count: Segments. None gives all that fit, and needs an earlier step to have fixed the clip's length.
        stride: From one segment to the next, in segments. It must come to a whole number of frames.
        random: Whether the run starts at a random frame, rather than lying in the middle. By default, in training.
        jitter_seconds: In training, the largest shift of the audio. All segments share it.
        fps: The plan's frame rate.
        sample_rate: The plan's sample rate.
    """
    check_numbers(0, jitter_seconds=jitter_seconds)
    example, num_frames, num_samples = planned_lengths(example, fps=fps, sample_rate=sample_rate)
    fixed_length = isinstance(num_frames, int) and isinstance(num_samples, int)
    if count is not None:
        run = Segments(frames, count, stride, fps, sample_rate)
    elif fixed_length:
        run = Segments.filling(num_frames, num_samples, frames=frames, stride=stride, fps=fps, sample_rate=sample_rate)
    else:
        raise ConfigError("Clips differ in length, but a batch has one shape. Set count, or crop a window first.")
    if fixed_length and "first_frame" in example and run.span_frames > num_frames:
        raise ConfigError(
            f"{run.count} segments span {run.span_frames} frames, but the window has {num_frames}. "
            "Cut fewer segments, or lengthen the window."
        )

    if training if random is None else random:
        first_frame = seeds.integer(seeds.fold(seed, "start"), 0, num_frames - run.span_frames)
    else:
        first_frame = run.centre(num_frames)
    first_sample = run.first_sample(first_frame)
    if training and jitter_seconds > 0:
        most = run.largest_jitter(first_sample, num_samples, jitter_seconds)
        first_sample += seeds.integer(seeds.fold(seed, "jitter"), -most, most)
    example = reject(
        example,
        ~run.fits(first_frame, first_sample, num_frames, num_samples),
        "it is too short: it has {} s of video and {} s of audio, and {} segments need {} s. "
        "Remove the row, or cut fewer segments.",
        *(timing.to_seconds(num_frames, fps), timing.to_seconds(num_samples, sample_rate), run.count, run.span_seconds),
        kind="too_short",
    )

    check_limit("example_frames", run.count * frames, "the number of frames in the segments")
    check_limit("example_bytes", 4 * run.count * round(frames * sample_rate / fps), "the segments' audio, in bytes,")
    frame_index, sample_index = run.frame_index(), run.sample_index()
    distinct = np.unique(frame_index)
    example = AudioPlan(narrow_frames(example, first_frame + distinct)).crop(first_sample, run.span_samples)
    example = VideoPlan(example).with_segments(tf.constant(np.searchsorted(distinct, frame_index), tf.int32))
    return {
        **AudioPlan(example).with_segments(tf.constant(sample_index)),
        "segment_first_frames": example.get("first_frame", 0) + first_frame + frame_index[:, 0],
        "segment_first_samples": example.get("first_sample", 0) + first_sample + sample_index[:, 0],
    }


@step("tensor")
def segment_audio(example: Example) -> Example:
    """Cuts `audio`, [samples], into the planned segments: [count, length]."""
    rest, index = _take_index(example, AudioPlan(example).segments_key)
    if example["audio"].shape.rank != 1:
        raise ConfigError("It cuts a waveform. Put it before mel_spectrogram.")
    return {**rest, "audio": tf.gather(example["audio"], index)}


@step("tensor")
def segment_video(example: Example) -> Example:
    """Cuts `video`, [T, H, W, 3], into the planned segments: [count, frames, H, W, 3].

    Only steps that work per segment need this, since `finish_video` cuts too. It is free unless segments overlap.
    """
    rest, index = _take_index(example, VideoPlan(example).segments_key)
    video = example["video"]
    if video.shape[0] == index.shape.num_elements():
        segments = tf.reshape(video, tf.concat([index.shape, tf.shape(video)[1:]], axis=0))
        return {**rest, "video": tf.ensure_shape(segments, [*index.shape, *video.shape[1:]])}
    return {**rest, "video": tf.gather(video, index)}


def _take_index(example: Example, key: str | None) -> tuple[Example, tf.Tensor]:
    if key is None:
        raise ConfigError("It needs plan_segments among the plan steps, and can cut only once.")
    rest = dict(example)
    return rest, rest.pop(key)
