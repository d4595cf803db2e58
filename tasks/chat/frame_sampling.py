"""Which frames of a video a model sees, and when each is shown."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from mmpre.errors import MediaError
from mmpre.media import images
from mmpre.media.opener import open_clip
from mmpre.ops import decoding

FRAME_TEMPLATE = "img_{:05}.jpg"


@dataclasses.dataclass(frozen=True)
class Timeline:
    """A video, or a time range of one, as if it had been cut out: its first frame is shown at 0.

    Attributes:
        first: The file's number for that frame.
        count: Its frames.
        fps: Their mean rate.
        size: (height, width).
        seconds: When each is shown, if the rate varies.
        is_sampled: Whether it is a list of frames, which somebody has sampled already.
    """

    first: int
    count: int
    fps: float
    size: tuple[int, int]
    seconds: np.ndarray | None = None
    is_sampled: bool = False

    @property
    def duration_seconds(self) -> float:
        return self.count / self.fps

    def frames_at(self, ticks: np.ndarray) -> tuple[list[int], list[float]]:
        """Returns the file's numbers for the frames on screen at the times `ticks / fps`, and when each begins."""
        seconds = ticks / self.fps
        if self.seconds is not None:
            ticks = np.searchsorted(self.seconds, seconds + decoding.TIME_SLACK_SECONDS, "right") - 1
            seconds = self.seconds[ticks]
        return (self.first + ticks).tolist(), seconds.tolist()


def open_video(path: str, start: float, end: float) -> Timeline:
    """Reads a file's index. NaN leaves an end of the range open. Raises MediaError."""
    found = decoding.find_timeline(path, FRAME_TEMPLATE, start, end, 0, 0, False)
    info = open_clip(path, template=FRAME_TEMPLATE, with_audio=False).info
    first, count, size = int(found.frames[0]), len(found.frames), (info.height, info.width)
    if info.constant_rate:
        return Timeline(first, count, info.fps, size)
    seconds = info.frame_seconds[first : first + count]
    duration = float(np.fmin(end, info.duration_seconds) - seconds[0])
    return Timeline(first, count, count / duration, size, seconds - seconds[0])


def open_frames(paths: list[str], start: float, end: float, fps: float) -> Timeline:
    """Reads the header of the first of some listed frames, which are taken to be `1 / fps` apart."""
    seconds = np.arange(len(paths)) / fps + decoding.TIME_SLACK_SECONDS
    inside = np.flatnonzero(~(seconds < start) & ~(seconds >= end))
    if not len(inside):
        cause = f"none of these {len(paths)} frames, at {fps:g} a second, lies in the time range. Correct it, or FPS."
        raise MediaError(paths[0], cause, "bad_range")
    return Timeline(int(inside[0]), len(inside), fps, images.image_size(paths[inside[0]]), is_sampled=True)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How frames are sampled.

    Attributes:
        rule: One of RULES.
        fps: Frames a second.
        min_frames: The fewest, if the video has as many.
        max_frames: The most.
    """

    rule: str
    fps: float
    min_frames: int
    max_frames: int

    def ticks(self, timeline: Timeline) -> np.ndarray:
        """Returns ascending places among the timeline's frames, at least one."""
        if timeline.is_sampled:
            return _from_end_to_end(timeline.count, min(timeline.count, self.max_frames))
        return RULES[self.rule](self, timeline)

    def count(self, timeline: Timeline, *, in_pairs: bool) -> int:
        wanted = int(timeline.duration_seconds * self.fps)
        count = min(max(wanted, self.min_frames), self.max_frames, timeline.count)
        return max(1, count - count % 2 * in_pairs)


def _from_end_to_end(total: int, count: int) -> np.ndarray:
    return np.linspace(0, total - 1, count).round().astype(np.int64)


def _qwen2(sampling: Sampling, timeline: Timeline) -> np.ndarray:
    count = sampling.count(timeline, in_pairs=True)
    return np.arange(count) * timeline.count // count


def _qwen3(sampling: Sampling, timeline: Timeline) -> np.ndarray:
    return _from_end_to_end(timeline.count, sampling.count(timeline, in_pairs=False))


def _qwen_vl_utils(sampling: Sampling, timeline: Timeline) -> np.ndarray:
    return _from_end_to_end(timeline.count, sampling.count(timeline, in_pairs=True))


def _smolvlm(sampling: Sampling, timeline: Timeline) -> np.ndarray:
    count = min(max(round(sampling.fps * timeline.duration_seconds), sampling.min_frames), sampling.max_frames)
    first, last = 0, timeline.count - 1
    # A long video loses its first and last second. The processor does multiply the frames by the rate here.
    if timeline.duration_seconds - 2 > sampling.max_frames * sampling.fps:
        inner = math.floor(timeline.fps), min(last, int(timeline.count - timeline.fps))
        first, last = inner if inner[0] < inner[1] else (first, last)
    return np.unique(np.linspace(first, last, count, dtype=np.int64))


RULES: dict[str, Callable[[Sampling, Timeline], np.ndarray]] = {
    "qwen2": _qwen2,
    "qwen3": _qwen3,
    "qwen_vl_utils": _qwen_vl_utils,
    "smolvlm": _smolvlm,
}
