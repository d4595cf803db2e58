"""A clip that a cache keeps as separate images, with decoded sound."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import simplejpeg
import tensorflow as tf

from mmpre.errors import ConfigError, MediaError
from mmpre.media.clips import Box, MediaInfo, Numbers, Size, checked_numbers, crop, no_audio
from mmpre.media.scaling import ANTIALIASED, resize_frame
from mmpre.media.video.frame_folders import ImageClip

_RUN_FRAMES = 16  # Neighbouring frames are fetched together, up to this many.
# TensorFlow's decoder can crop but is slower, so a box must be a small share of the frame to gain by it.
_CROPPED_SHARE = 1 / 6


class FrameClip:
    """A `Clip` that reads only the frames, and the stretch of sound, that are asked for.

    Args:
        name: What errors call it.
        info: The whole file's description, at the stored size.
        entry: Its entry in the record's directory, which says what part of the file is stored.
        read_frames: Gives the stored images from one place up to another.
        read_sound: Gives a length of the sound's bytes from a start.
    """

    def __init__(
        self,
        name: str,
        info: MediaInfo,
        entry: Mapping[str, Any],
        read_frames: Callable[[int, int], list[bytes]],
        read_sound: Callable[[int, int], bytes],
    ) -> None:
        self.info = info
        self._name, self._entry, self._read_frames, self._read_sound = name, entry, read_frames, read_sound

    def frames(self, numbers: Numbers, *, size: Size | None = None, box: Box | None = None) -> Iterator[np.ndarray]:
        """See `Clip.frames`."""
        places = checked_numbers(self._name, self.info, numbers) - self._entry["first"]
        if places.size and not 0 <= places[0] <= places[-1] < self._entry["count"]:
            raise MediaError(self._name, "the cache holds only the row's time range of it.", "out_of_range")
        images = self._images(places.tolist())
        if not self._entry["encoded_here"]:
            return ImageClip(self._name, self.info, lambda _: next(images)).frames(numbers, size=size, box=box)
        whole = (self.info.height, self.info.width)
        if box and size in (None, whole) and box[2] * box[3] <= _CROPPED_SHARE * whole[0] * whole[1]:
            return (_decode_box(image, box) for image in images)
        return (crop(resize_frame(_decode(image), size or whole, ANTIALIASED), box) for image in images)

    def _images(self, places: list[int]) -> Iterator[bytes]:
        runs = itertools.groupby(enumerate(places), lambda pair: (pair[1] - pair[0], pair[0] // _RUN_FRAMES))
        for _, pairs in runs:
            run = [place for _, place in pairs]
            yield from self._read_frames(run[0], run[-1] + 1)

    def audio_length(self, rate: int) -> int:
        """See `Clip.audio_length`."""
        if self.info.has_audio and rate != self._entry["rate"]:
            raise ConfigError(f"The cache has no audio at {rate} Hz. Write it again with this recipe.")
        return self._entry["audio_length"]

    def audio(self, rate: int, start: int = 0, count: int | None = None) -> np.ndarray:
        """See `Clip.audio`."""
        if not self.info.has_audio:
            raise no_audio(self._name)
        length = self.audio_length(rate)
        samples = np.zeros(max(0, length - start) if count is None else count, np.float32)
        first, last = self._entry["audio_range"]
        low, high = max(start, first), min(start + len(samples), last)
        if low < high:
            stored = self._read_sound(4 * (low - first), 4 * (high - low))
            samples[low - start : high - start] = np.frombuffer(stored, "<f4")
        return samples


def _decode(image: bytes) -> np.ndarray:
    # Colour is repeated over its 2x2 pixels, as FFmpeg did for the original. That is closer than smoothing, and faster.
    return simplejpeg.decode_jpeg(image, fastupsample=True)


def _decode_box(image: bytes, box: Box) -> np.ndarray:
    """Decodes just a part of a JPEG, to the same pixels as `_decode`."""
    with tf.device("CPU:0"):
        part = tf.raw_ops.DecodeAndCropJpeg(
            contents=image, crop_window=np.array(box, np.int32), dct_method="INTEGER_ACCURATE", fancy_upscaling=False
        )
    return np.from_dlpack(part)
