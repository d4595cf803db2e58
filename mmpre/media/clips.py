"""What every kind of clip offers: a file, a folder of frames, or a record of a cache."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from mmpre import limits
from mmpre.errors import MediaError

Numbers = Sequence[int] | np.ndarray
Size = tuple[int, int]
Box = tuple[int, int, int, int]


@dataclasses.dataclass(frozen=True, eq=False)
class MediaInfo:
    """What a video or audio file holds. Without video, or without audio, the fields about it are zero or empty.

    Attributes:
        num_frames: Frames that are shown, whatever the header says.
        height: Of the first frame, as displayed.
        width: Of the first frame, as displayed.
        fps: Frames per second; the mean if the rate varies.
        frame_seconds: float64 [num_frames], when each frame is shown, counted from the first. Read-only.
        duration_seconds: To the end of the last frame; without video, to the end of the audio.
        constant_rate: Whether the frames are evenly spaced, up to the rounding of their timestamps.
        audio_priming: Samples that the file marks as lead-in, at `sample_rate`. They are never returned.
    """

    num_frames: int = 0
    height: int = 0
    width: int = 0
    fps: float = 0.0
    frame_seconds: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0), repr=False)
    duration_seconds: float = 0.0
    constant_rate: bool = True
    has_video: bool = False
    has_audio: bool = False
    sample_rate: int = 0
    channels: int = 0
    video_codec: str = ""
    audio_codec: str = ""
    audio_priming: int = 0

    def __post_init__(self) -> None:
        self.frame_seconds.flags.writeable = False  # Every reader of a file shares it.


class Clip(Protocol):
    """A video or audio file that has been probed. It holds no open file, and threads may share it."""

    info: MediaInfo

    def frames(self, numbers: Numbers, *, size: Size | None = None, box: Box | None = None) -> Iterator[np.ndarray]:
        """Yields the frames with these ascending, distinct numbers, as uint8 [h, w, 3], as displayed.

        Each is scaled (antialiased) to `size` = (h, w), then cut to `box` = (top, left, h, w). It may be a view,
        which is valid until the next is asked for.
        """

    def audio_length(self, rate: int) -> int:
        """Returns the samples from the first shown frame to the audio's end, without decoding. 0 without audio."""

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """Returns mono float32 [count] from sample `start`; by default to the end. Outside the audio it is zero."""


def checked_numbers(name: str, info: MediaInfo, numbers: Numbers) -> np.ndarray:
    """Returns the argument of `Clip.frames` as int64, once it is known that the clip has those frames."""
    array = np.asarray(numbers, np.int64)
    if not info.has_video:
        raise MediaError(name, "has no video. Use a file with frames; cover art does not count.", "no_video")
    if (np.diff(array) <= 0).any():
        raise ValueError("Frame numbers must be ascending and distinct.")
    if array.size and not 0 <= array[0] <= array[-1] < info.num_frames:
        number = array[0] if array[0] < 0 else array[-1]
        cause = f"has no frame {number}. Ask for frames 0 to {info.num_frames - 1}."
        raise MediaError(name, cause, "out_of_range")
    limits.check(name, "example_frames", array.size, "the number of frames asked for")
    return array


def check_pixels(name: str, height: int, width: int) -> None:
    """Raises MediaError if a frame or an image of this size is over the limit."""
    limits.check(name, "frame_pixels", height * width, f"the number of pixels in {width}x{height}")


def crop(frame: np.ndarray, box: Box | None) -> np.ndarray:
    """Returns a view of the part (top, left, height, width) of a frame, which must lie inside it."""
    if box is None:
        return frame
    top, left, height, width = box
    part = frame[top : top + height, left : left + width]
    if top < 0 or left < 0 or part.shape[:2] != (height, width):
        raise ValueError(f"The box {tuple(box)} does not fit in a frame of {frame.shape[0]}x{frame.shape[1]}.")
    return part


def no_audio(name: str) -> MediaError:
    """Returns the error for audio that is asked of a clip without any."""
    return MediaError(name, "has no audio. Use a file with audio, or a recipe that needs none.", "no_audio")


def truncated(name: str, evidence: str) -> MediaError:
    """Returns the error for a file that ends early."""
    return MediaError(name, f"is truncated: {evidence}. Download or copy it again.", "truncated")


def corrupt(name: str, evidence: str) -> MediaError:
    """Returns the error for damaged data."""
    return MediaError(name, f"is corrupt: {evidence}. Download it again, or leave it out.", "corrupt")
