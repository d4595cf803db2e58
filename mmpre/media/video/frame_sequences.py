"""Clips that lie in pieces in a larger file: an image for each frame, and audio as plain samples or as a file.

A locator with `PREFIX` stands for a `Directory`, as JSON in an index file, which says where those pieces are.
"""

import dataclasses
import functools
import json
from collections.abc import Sequence

import numpy as np

from mmpre import limits
from mmpre.errors import MediaError
from mmpre.media.audio.samples import window_at
from mmpre.media.blobs import Blob
from mmpre.media.clips import MediaInfo, corrupt, no_audio
from mmpre.media.containers.tf_examples import numbers
from mmpre.media.files import FileClip
from mmpre.media.images import image_size
from mmpre.media.locators import HIDDEN, RANGE_PREFIX, open_range, range_locator
from mmpre.media.video.frame_folders import FOLDER_FPS, ImageClip

PREFIX = f"{HIDDEN}pieces:"

Ranges = Sequence[Sequence[int]]  # Each is a start and a size.


@dataclasses.dataclass(frozen=True)
class Directory:
    """Where a clip's pieces lie.

    Attributes:
        file: The file that holds them.
        checksum: Its `locators.file_checksum`.
        frames: The encoded images.
        fps: Their rate.
        audio: An encoded file, or runs of samples with the channels interleaved.
        audio_kind: "file"; "float"; or "int" for 16-bit samples as protobuf writes integers.
        sample_rate: Of the samples.
        channels: Of the samples.
        samples: How many each channel has.
    """

    file: str
    checksum: int
    frames: Ranges = ()
    fps: float = FOLDER_FPS
    audio: Ranges = ()
    audio_kind: str = "file"
    sample_rate: int = 0
    channels: int = 1
    samples: int = 0

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()


class _SequenceClip(ImageClip):
    def __init__(self, name: str, directory: Directory) -> None:
        self.name, self.directory = name, directory
        count, fps = len(directory.frames), directory.fps
        limits.check(name, "file_packets", count, "the number of frames")
        self._file = None
        if directory.audio and directory.audio_kind == "file":
            self._file = FileClip(Blob(name, directory.file, *reversed(directory.audio[0])))
        info = MediaInfo()
        if self._file and (own := self._file.info).has_audio:
            info = MediaInfo(has_audio=True, sample_rate=own.sample_rate, channels=own.channels)
            info = dataclasses.replace(info, audio_codec=own.audio_codec, audio_priming=own.audio_priming)
        elif directory.samples:
            info = MediaInfo(has_audio=True, sample_rate=directory.sample_rate, channels=directory.channels)
            info = dataclasses.replace(info, audio_codec="pcm", duration_seconds=directory.samples / info.sample_rate)
        if count:
            height, width = image_size(self._frame(0), orient=False)
            info = dataclasses.replace(info, num_frames=count, height=height, width=width, fps=fps, has_video=True)
            info = dataclasses.replace(
                info, frame_seconds=np.arange(count) / fps, duration_seconds=count / fps, video_codec="images"
            )
        elif not info.has_audio:
            raise MediaError(name, "has neither frames nor audio. Write it again, or leave it out.", "empty")
        super().__init__(name, info, self._frame)

    def _read(self, start: int, size: int) -> bytes:
        return Blob(self.name, self.directory.file, size, start).read()

    def _frame(self, number: int) -> Blob:
        return Blob.from_bytes(self._read(*self.directory.frames[number]), f"{self.name} (frame {number})")

    def audio_length(self, rate: int) -> int:
        """See `Clip.audio_length`."""
        if self._file:
            return self._file.audio_length(rate)
        return -(-self.directory.samples * int(rate) // (self.directory.sample_rate or 1))

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """See `Clip.audio`."""
        if self._file:
            return self._file.audio(rate, start, count)
        if not self.info.has_audio:
            raise no_audio(self.name)
        length = self.audio_length(rate)
        count = max(0, length - start) if count is None else count
        return window_at(self.name, self._samples, self.info.sample_rate, length, int(rate), int(start), int(count))

    def _samples(self, start: int, stop: int) -> np.ndarray:
        """Returns the mean of the channels, and zero outside the audio."""
        directory, window = self.directory, np.zeros(stop - start, np.float32)
        low, high = (min(max(each, 0), directory.samples) * directory.channels for each in (start, stop))
        if low == high:
            return window
        first = directory.audio[0][0]
        if directory.audio_kind == "float" and len(directory.audio) == 1:
            values = numbers(self._read(first + 4 * low, 4 * (high - low)), "float")
        else:
            data = self._read(first, sum(directory.audio[-1]) - first)
            packed = b"".join(data[at - first : at - first + size] for at, size in directory.audio)
            values = numbers(packed, directory.audio_kind)[low:high]
        if directory.audio_kind == "int":
            if np.abs(values).max() > 1 << 15:
                cause = "has whole-number samples of over 16 bits, of unknown scale. Store them as floats in -1..1."
                raise MediaError(self.name, cause, "unsupported")
            values = values.astype(np.float32) / (1 << 15)
        if not np.isfinite(values).all():
            raise corrupt(self.name, "its audio holds samples that are not numbers")
        mono = values.reshape(-1, directory.channels).mean(axis=1)
        window[max(0, -start) :][: len(mono)] = mono
        return window


def open_sequence(locator: str) -> ImageClip:
    """Returns the clip that a locator with `PREFIX` stands for."""
    blob, directory = _directory(locator)
    open_range(range_locator(RANGE_PREFIX, directory.file, 0, 0, directory.checksum, blob.name))  # It may have changed.
    return _clip(locator, limits.current())


# An example's probe and decode follow each other closely, so a short memory spares a second reading.
@functools.lru_cache(maxsize=256)
def _directory(locator: str) -> tuple[Blob, Directory]:
    blob = open_range(locator)
    return blob, Directory(**json.loads(blob.read()))


@functools.lru_cache(maxsize=256)
def _clip(locator: str, _: limits.Limits) -> _SequenceClip:
    blob, directory = _directory(locator)
    return _SequenceClip(blob.name, directory)
