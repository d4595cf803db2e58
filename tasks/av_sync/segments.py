"""Runs of equally long, evenly spaced segments of video and audio."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.ops.timing import to_index, to_seconds


@dataclasses.dataclass(frozen=True)
class Segments:
    """A run of segments. Methods take a clip's lengths as int32 scalars.

    Attributes:
        frames: Frames in each segment.
        count: Segments in the run.
        stride: From one segment to the next, in segments: 0.5 overlaps by half, and above 1 leaves gaps.
        fps: Frames per second.
        sample_rate: Samples per second.
    """

    frames: int
    count: int
    stride: float
    fps: float
    sample_rate: int

    def __post_init__(self) -> None:
        if self.frames < 1 or self.count < 1:
            raise ConfigError(f"Cannot cut {self.count} segments of {self.frames} frames: both must be at least 1.")
        if self.stride_frames < 1 or not math.isclose(self.stride * self.frames, self.stride_frames):
            raise ConfigError(
                f"A stride of {self.stride} segments of {self.frames} frames is {self.stride * self.frames:g} frames. "
                "Make it a whole number of at least 1, or the audio would drift from the video."
            )

    @classmethod
    def filling(
        cls, num_frames: int, num_samples: int, *, frames: int, stride: float, fps: float, sample_rate: int
    ) -> "Segments":
        """Returns the longest run that fits a clip. Raises ConfigError if not one segment does."""
        one = cls(frames, 1, stride, fps, sample_rate)
        more = min((num_frames - frames) // one.stride_frames, (num_samples - one.samples) // one.stride_samples)
        if more < 0:
            raise ConfigError(f"No segment of {frames} frames fits in {num_frames} frames and {num_samples} samples.")
        return dataclasses.replace(one, count=more + 1)

    @property
    def samples(self) -> int:
        return int(self.frames / self.fps * self.sample_rate)

    @property
    def stride_frames(self) -> int:
        return round(self.stride * self.frames)

    @property
    def stride_samples(self) -> int:
        return int(self.stride * self.samples)

    @property
    def span_frames(self) -> int:
        """Frames from the start of the first segment to the end of the last."""
        return (self.count - 1) * self.stride_frames + self.frames

    @property
    def span_samples(self) -> int:
        return (self.count - 1) * self.stride_samples + self.samples

    @property
    def span_seconds(self) -> float:
        return (self.count - (1 - self.stride) * (self.count - 1)) * (self.frames / self.fps)

    @property
    def _span_segments(self) -> float:
        return self.count * self.stride + (1 - self.stride)

    def frame_index(self) -> np.ndarray:
        """Returns each segment's frames, counted from the run's first: int32 [count, frames]."""
        return _index(self.count, self.stride_frames, self.frames)

    def sample_index(self) -> np.ndarray:
        """Returns each segment's samples, counted from the run's first: int32 [count, samples]."""
        return _index(self.count, self.stride_samples, self.samples)

    def slack(self, num_frames: Any) -> tf.Tensor:
        """Returns how many frames of a clip the run leaves over."""
        return tf.convert_to_tensor(num_frames - int(self._span_segments * self.frames), tf.int32)

    def centre(self, num_frames: Any) -> tf.Tensor:
        """Returns the first frame of a run in the middle of a clip."""
        return self.slack(num_frames) // 2

    def first_sample(self, first_frame: Any) -> tf.Tensor:
        """Returns the sample that plays with a frame."""
        return to_index(to_seconds(first_frame, self.fps), self.sample_rate)

    def largest_jitter(self, first_sample: Any, num_samples: Any, max_seconds: float) -> tf.Tensor:
        """Returns by how many samples the run's audio can move either way."""
        after = num_samples - first_sample - int(self._span_segments * self.samples)
        return tf.maximum(tf.minimum(to_index(max_seconds, self.sample_rate), tf.minimum(first_sample, after)), 0)

    def fits(self, first_frame: Any, first_sample: Any, num_frames: Any, num_samples: Any) -> tf.Tensor:
        """Returns whether the run's video and audio both lie inside the clip."""
        margins = [
            first_frame,
            first_sample,
            num_frames - self.span_frames - first_frame,
            num_samples - self.span_samples - first_sample,
        ]
        return tf.reduce_min(margins) >= 0


def _index(count: int, stride: int, length: int) -> np.ndarray:
    return stride * np.arange(count, dtype=np.int32)[:, None] + np.arange(length, dtype=np.int32)
