"""All that probing learns about a file, and the format in which caches store it.

Version 1 of that format is the bytes `MMIX`, the version as one byte, and a zlib stream. The stream holds a line of
JSON with the fields of `Index`, in which each array stands as its length, and then those arrays in the same order, as
little-endian int64 differences between neighbours.
"""

import dataclasses
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from mmpre.errors import DataError
from mmpre.media.clips import MediaInfo

PLACEHOLDER_BYTES = 8  # An MPEG-4 packet no longer than this may stand for no frame.
_MAGIC = b"MMIX\1"


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One stream's packets, in the order in which they are decoded.

    Attributes:
        stream: The stream's number in its container.
        decoder: The name of FFmpeg's decoder.
        settings: Attributes that set that decoder up. Empty if only the container can do so.
        offsets: int64 [P], each packet's position in the file, or -1.
        sizes: [P] integers, in bytes.
        stamps: int64 [P], timestamps by which the demuxer is told to seek. Empty if `offsets` and `sizes` give the
            packets' very bytes, so that no demuxer is needed.
    """

    stream: int
    decoder: str
    settings: dict[str, Any]
    offsets: np.ndarray
    sizes: np.ndarray
    stamps: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """Which packet gives which frame, and when and how that is shown.

    Attributes:
        numbers: int64 [P], the number of each packet's frame, or -1 if it shows none.
        keys: int64, the packets at which decoding can start, ascending from 0.
        ticks: int64 [N], when each frame is shown, from the first, in units of `time_base` = (numerator, denominator).
        turn: Whether to transpose the stored frame, and then whether to reverse its rows, and its columns.
        reorder_depth: How many frames the decoder must hold back to give them in order.
        skippable: Whether each frame is one packet, so that unwanted ones can be skipped.
    """

    track: Track
    codec: str
    numbers: np.ndarray
    keys: np.ndarray
    ticks: np.ndarray
    time_base: tuple[int, int]
    fps: float
    constant_rate: bool
    height: int
    width: int
    turn: tuple[bool, bool, bool]
    reorder_depth: int
    skippable: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Audio:
    """Where each packet's samples lie, counted at `rate` from the first shown frame.

    Attributes:
        starts: int64 [P], the position of each packet's first sample.
        counts: [P] integers, its samples; 0 if they are not played.
        begin: The first sample after the priming.
        end: The sample after the last.
        kept: The samples (from, to) that the packets cover, if they were cut from a longer track.
        first_packet: The number that the first packet had in that track.
    """

    track: Track
    codec: str
    rate: int
    channels: int
    priming: int
    starts: np.ndarray
    counts: np.ndarray
    begin: int
    end: int
    kept: tuple[int, int] | None = None
    first_packet: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Index:
    """A file's video and audio. `audio_fault` says why its audio is unusable, when its video is fine."""

    video: Video | None
    audio: Audio | None
    audio_fault: str = ""

    def describe(self) -> MediaInfo:
        """Returns the part that users see."""
        fields: dict[str, Any] = {}
        if audio := self.audio:
            fields |= {"has_audio": True, "sample_rate": audio.rate, "channels": audio.channels}
            fields |= {"audio_codec": audio.codec, "audio_priming": audio.priming}
            fields |= {"duration_seconds": audio.end / audio.rate}
        if video := self.video:
            seconds = video.ticks * float(video.time_base[0]) / video.time_base[1]
            fields |= {"has_video": True, "num_frames": len(seconds), "height": video.height, "width": video.width}
            fields |= {"fps": video.fps, "constant_rate": video.constant_rate, "video_codec": video.codec}
            end_seconds = len(seconds) / video.fps if video.constant_rate else 2 * seconds[-1] - seconds[-2]
            fields |= {"frame_seconds": seconds, "duration_seconds": float(end_seconds)}
        return MediaInfo(**fields)

    @property
    def nbytes(self) -> int:
        """About how much memory the index and its description take."""
        return 4096 + sum(array.nbytes for array in _arrays(self)) + (self.video.ticks.nbytes if self.video else 0)

    def to_bytes(self) -> bytes:
        """Returns the stored format."""
        steps = [np.diff(array, prepend=0).astype("<i8").tobytes() for array in _arrays(self)]
        return _MAGIC + zlib.compress(b"".join([json.dumps(self, default=_to_json).encode(), b"\n", *steps]))

    @staticmethod
    def from_bytes(data: bytes) -> "Index":
        """Reads what `to_bytes` wrote. Raises DataError if it is damaged, or of another version."""
        if not data.startswith(_MAGIC):
            raise DataError("A stored media index is damaged, or from a newer mmpre. Write the cache again.")
        try:
            line, _, body = zlib.decompress(data[len(_MAGIC) :]).partition(b"\n")
        except zlib.error as error:
            raise DataError("A stored media index is damaged. Write the cache again.") from error
        steps = np.frombuffer(body, "<i8")

        def from_json(fields: dict[str, Any]) -> Any:
            nonlocal steps
            if "array" in fields:
                array, steps = np.cumsum(steps[: fields["array"]]), steps[fields["array"] :]
                return array
            if "hex" in fields:
                return bytes.fromhex(fields["hex"])
            fields = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
            return _CLASSES[fields.pop("class")](**fields) if "class" in fields else fields

        return json.loads(line, object_hook=from_json)


_CLASSES = {kind.__name__: kind for kind in (Track, Video, Audio, Index)}


def _to_json(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"array": len(value)}
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    return {"class": type(value).__name__, **vars(value)}


def _arrays(part: Any) -> Iterator[np.ndarray]:
    for value in vars(part).values():
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, Track | Video | Audio):
            yield from _arrays(value)
