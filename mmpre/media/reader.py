"""Whole results from a path, a bucket's URL or bytes. Each function raises MediaError with the path and the cause."""

import numpy as np

from mmpre import limits
from mmpre.errors import ConfigError
from mmpre.media.clips import MediaInfo, Numbers
from mmpre.media.locators import Source
from mmpre.media.opener import open_clip


def probe(path: Source) -> MediaInfo:
    """Describes a video, an audio file or a folder of frames, from its index rather than its header's claims."""
    return open_clip(path).info


def read_frames(path: Source, indices: Numbers) -> np.ndarray:
    """Returns uint8 [n, H, W, 3]: the frames with these numbers, as displayed. Any order and repeats are allowed."""
    numbers = np.asarray(indices)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise ConfigError(f"indices must be a list of whole frame numbers, not {indices!r}.")
    clip = open_clip(path)
    name = "<bytes>" if isinstance(path, bytes | bytearray | memoryview) else str(path)
    shape = (len(numbers), clip.info.height, clip.info.width, 3)
    limits.check(name, "example_frames", len(numbers), "the number of frames asked for")
    limits.check(name, "example_bytes", len(numbers) * shape[1] * shape[2] * 3, "the frames' size in bytes")
    distinct = np.unique(numbers)
    frames = clip.frames(distinct)
    result = np.empty(shape, np.uint8)
    for number, frame in zip(distinct, frames, strict=True):
        result[numbers == number] = frame
    return result


def read_audio(path: Source, rate: int = 16000) -> np.ndarray:
    """Returns the audio as mono float32 at `rate`. Sample 0 is the moment of the first shown frame; gaps are zero."""
    if rate <= 0 or rate != int(rate):
        raise ConfigError(f"rate must be a positive whole number of samples per second, not {rate!r}.")
    return open_clip(path).audio(rate)
