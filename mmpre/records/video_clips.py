"""A clip that a cache keeps as small H.264, beside its audio's own packets."""

import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mmpre.errors import ConfigError, DataError, MediaError
from mmpre.media.clips import Box, MediaInfo, Numbers, Size, check_pixels, checked_numbers, crop
from mmpre.media.files import FileClip
from mmpre.media.scaling import ANTIALIASED, resize_frame

_logger = logging.getLogger("mmpre")


class VideoClip:
    """A `Clip` that describes itself as the file did, so that plans are the same, but holds only some of its pixels.

    Args:
        info: The file's description.
        entry: Its entry in the record's directory. The stored frames are those from `first` on, or else those in
            `sampled`. Each was scaled to `size` and cut to `box`.
        packets: Those frames, numbered from 0 and padded to even sides, and the audio.

    Attributes:
        stored_size: The size that `frames` gives without scaling anything.
        packets: As given.
    """

    def __init__(self, info: MediaInfo, entry: Mapping[str, Any], packets: FileClip) -> None:
        self.info = info
        self.stored_size: Size = tuple(entry["size"])
        self._name, self._entry, self.packets = packets.blob.name, entry, packets

    def frames(self, numbers: Numbers, *, size: Size | None = None, box: Box | None = None) -> Iterator[np.ndarray]:
        """See `Clip.frames`."""
        places = self._places(checked_numbers(self._name, self.info, numbers))
        if not places.size:
            return iter(())
        shown, whole = (self.info.height, self.info.width), (0, 0, *self.stored_size)
        size = size or shown
        if size == self.stored_size:
            return self.packets.frames(places, box=self._in_stored_box(box or whole))
        check_pixels(self._name, *size)
        frames = self.packets.frames(places, box=self._in_stored_box(whole))
        if shown != self.stored_size:
            _warn_of_other_size()
        return (crop(resize_frame(frame, size, ANTIALIASED), box) for frame in frames)

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        if (sampled := self._entry["sampled"]) is not None:
            if not set(sampled).issuperset(numbers.tolist()):
                raise self._not_stored("frames")
            return np.searchsorted(sampled, numbers)
        places = numbers - self._entry["first"]
        if places.size and not 0 <= places[0] <= places[-1] < self.packets.info.num_frames:
            raise MediaError(self._name, "the cache holds only the row's time range of it.", "out_of_range")
        return places

    def _in_stored_box(self, box: Box) -> Box:
        top, left, height, width = self._entry["box"]
        if not (top <= box[0] <= top + height - box[2] and left <= box[1] <= left + width - box[3]):
            raise self._not_stored("part of each frame")
        return box[0] - top, box[1] - left, box[2], box[3]

    def _not_stored(self, what: str) -> DataError:
        return DataError(
            f"{self._name}: the cache holds only the {what} that its recipe samples, and more was asked for. Write it "
            "again with `mmpre cache --overwrite --all_frames`."
        )

    def audio_length(self, rate: int) -> int:
        """See `Clip.audio_length`."""
        return self._with_audio().audio_length(rate)

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """See `Clip.audio`."""
        return self._with_audio().audio(rate, start, count)

    def _with_audio(self) -> FileClip:
        if self.info.has_audio and not self.packets.info.has_audio:
            raise ConfigError("The cache has no audio, since its recipe reads none. Write it again with this recipe.")
        return self.packets


@functools.cache
def _warn_of_other_size() -> None:
    _logger.warning(
        "The cache's frames were scaled for another size than the one that is now read, so they are scaled twice, "
        "which costs time and detail. Write the cache again with these settings."
    )
