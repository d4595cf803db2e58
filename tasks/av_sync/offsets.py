"""Windows whose audio is shifted against the video, and the labels that say by how much.

A positive offset takes the audio from later in the clip, so that it comes early.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.errors import ConfigError, check_choice
from mmpre.ops import timing
from mmpre.ops.arithmetic import as_float64
from mmpre.ops.timing import to_index, to_seconds

# The offsets that viewers do not notice.
IN_SYNC_SECONDS = (-0.125, 0.045)
_SLACK = 1e-6  # Keeps 4.6 * 25 = 114.99999999999999 from losing a frame.


def class_grid(max_offset_seconds: float, num_classes: int, *, extreme_seconds: float | None = None) -> np.ndarray:
    """Returns each class's offset, float32: even steps over ±`max_offset_seconds`, then `extreme_seconds` if given."""
    if num_classes < 3 or max_offset_seconds <= 0:
        raise ConfigError(
            f"An offset grid needs at least 3 classes and a positive largest offset, not {num_classes} classes "
            f"up to {max_offset_seconds} s."
        )
    grid = np.linspace(-max_offset_seconds, max_offset_seconds, num_classes)
    return np.append(grid, [] if extreme_seconds is None else [extreme_seconds]).astype(np.float32)


def quantize_offset(offset_seconds: Any, grid: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the nearest class (int64) and its offset (float32). The first of equals wins, compared in float32."""
    distance = tf.abs(grid - tf.cast(as_float64(offset_seconds), tf.float32)[..., None])
    nearest = tf.argmin(distance, axis=-1)
    return nearest, tf.gather(grid, nearest)


def out_of_sync(offset_seconds: Any) -> tf.Tensor:
    """Returns whether viewers would notice an offset."""
    offset = as_float64(offset_seconds)
    return (offset < IN_SYNC_SECONDS[0]) | (offset > IN_SYNC_SECONDS[1])


def draw_choice(seed: Any, choices: Any) -> tf.Tensor:
    """Draws one of the offsets `choices`, each as likely, as float64."""
    return tf.gather(np.asarray(choices, np.float64), seeds.integer(seed, 0, len(choices) - 1))


def draw_offset(
    seed: Any, mode: str, *, grid: np.ndarray, max_offset_seconds: float, out_of_sync_probability: float = 0.5
) -> tf.Tensor:
    """Draws a float64 offset, not yet rounded.

    Mode "grid" picks an entry of `grid`, and "uniform" any value within ±`max_offset_seconds`. "uniform_binary" first
    decides whether to be out of sync, and then draws uniformly outside or inside `IN_SYNC_SECONDS`.
    """
    check_choice("offset mode", mode, ["grid", "uniform", "uniform_binary"])
    if mode == "grid":
        return draw_choice(seed, grid)
    if mode == "uniform":
        return seeds.uniform(seed, -max_offset_seconds, max_offset_seconds)
    low, high = IN_SYNC_SECONDS
    if max_offset_seconds <= -low:
        raise ConfigError(f"max_offset_seconds must be above {-low} to be out of sync, but is {max_offset_seconds}.")
    outside = seeds.uniform(seeds.fold(seed, "outside"), -max_offset_seconds, max_offset_seconds - (high - low))
    outside = tf.where(outside < low, outside, outside + (high - low))
    inside = seeds.uniform(seeds.fold(seed, "inside"), low, high)
    return tf.where(seeds.coin(seed, out_of_sync_probability), outside, inside)


class Placement(NamedTuple):
    """Where a window lies in a clip: its int32 first frame and sample, and the video's float64 start."""

    first_frame: tf.Tensor
    first_sample: tf.Tensor
    start_seconds: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Window:
    """A stretch of `seconds` of video and of audio. Methods take a clip's lengths as int32 scalars or vectors."""

    seconds: float
    fps: float
    sample_rate: int

    def __post_init__(self) -> None:
        if self.frames < 1:
            raise ConfigError(f"A window of {self.seconds} s holds no frame at {self.fps} fps.")

    @property
    def frames(self) -> int:
        return int(self.seconds * self.fps + _SLACK)

    @property
    def samples(self) -> int:
        return int(self.seconds * self.sample_rate + _SLACK)

    def at(self, start_seconds: Any, offset_seconds: Any) -> Placement:
        """Places the video at a given start. Audio that would begin up to a frame before the clip begins at 0."""
        start = as_float64(start_seconds)
        sample = to_index(start + as_float64(offset_seconds), self.sample_rate)
        forgiven = as_float64(sample) >= -self.sample_rate / self.fps
        return Placement(to_index(start, self.fps), tf.where(forgiven, tf.maximum(sample, 0), sample), start)

    def at_frame(self, first_frame: Any, offset_seconds: Any = 0.0) -> Placement:
        """Places the video at a given frame."""
        placement = self.at(to_seconds(first_frame, self.fps), offset_seconds)
        return placement._replace(first_frame=tf.convert_to_tensor(first_frame, tf.int32))

    def at_fraction(self, fraction: Any, offset_seconds: Any, num_frames: Any) -> Placement:
        """Places the video `fraction` of the way through the starts that leave room for the offset."""
        offset, room = as_float64(offset_seconds), to_seconds(num_frames - self.frames, self.fps)
        low, high = tf.maximum(-offset, 0), tf.minimum(room, room - offset)
        return self.at_frame(to_index(low + (high - low) * as_float64(fraction), self.fps), offset)

    def centred(self, num_frames: Any) -> Placement:
        """Places video and audio in the middle. Half a frame rounds to the even one."""
        return self.at_frame(tf.cast(tf.round(as_float64(num_frames - self.frames) / 2), tf.int32))

    def jitter_range(self, placement: Placement, num_samples: Any, max_seconds: float) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the least and the greatest shift of the audio, in samples."""
        return timing.jitter_range(
            placement.first_sample,
            num_samples,
            window_samples=self.samples,
            sample_rate=self.sample_rate,
            max_seconds=max_seconds,
        )

    def fits(self, placement: Placement, num_frames: Any, num_samples: Any) -> tf.Tensor:
        """Returns whether video and audio both lie inside the clip."""
        frame, sample, _ = placement
        return (
            (frame >= 0) & (frame <= num_frames - self.frames) & (sample >= 0) & (sample <= num_samples - self.samples)
        )

    def has_room(self, largest_offset_seconds: float, num_frames: Any, num_samples: Any) -> tf.Tensor:
        """Returns whether a clip is long enough for every offset up to the largest, so that luck decides nothing."""
        needed = self.seconds + largest_offset_seconds - _SLACK
        return (to_seconds(num_frames, self.fps) >= needed) & (to_seconds(num_samples, self.sample_rate) >= needed)
