"""Turns a media file into what a cache keeps of it. `stored_media` describes the format."""

import base64
import dataclasses
import math
from typing import Any

import numpy as np
import simplejpeg

from mmpre.errors import MediaError
from mmpre.media.blobs import Blob
from mmpre.media.clips import Clip, MediaInfo, Size
from mmpre.media.files import FileClip
from mmpre.media.locators import find_blob
from mmpre.media.opener import open_clip
from mmpre.media.video.animations import AnimationClip
from mmpre.media.video.frame_folders import ImageClip
from mmpre.records.encodings import Piece, raw
from mmpre.records.stored_media import StoredFile, encode_info, in_chunks

# A record is one protobuf message, which must stay under 2 GB.
_MAX_BYTES = 2_000_000_000
# A range's audio starts with its first frame, which may come a little late, and ends as much later.
_AUDIO_MARGIN_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class ClipFormat:
    """How clips are stored.

    Attributes:
        media: "original", "frames" or "video".
        quality: Of re-encoded frames, 1..100.
        short_side: Larger frames are shrunk to it, if it is given.
        sample_rate: Of the decoded audio, or 0 for none.
        template: The names of the frames in a folder, or "" if only audio is read.
    """

    media: str
    quality: int
    short_side: int | None
    sample_rate: int
    template: str


def store_error(error: MediaError) -> StoredFile:
    """Stores that a file could not be read, so that its row is as bad in the cache as without it."""
    return StoredFile({"kind": "error", "cause": error.cause, "error_kind": error.kind})


def store_bytes(path: str) -> StoredFile:
    """Stores an image or a mask as it is."""
    return StoredFile({"kind": "bytes"}, in_chunks(_read(find_blob(path))))


def store_clip(path: str, start_seconds: float, end_seconds: float, stored_as: ClipFormat) -> StoredFile:
    """Stores what a row needs of a clip. The times are NaN where the row gives none."""
    clip, start, end = open_range(path, start_seconds, end_seconds, stored_as)
    if stored_as.media != "frames" and isinstance(clip, AnimationClip):
        return StoredFile({"kind": "bytes"}, in_chunks(_read(clip.blob)))
    if stored_as.media == "frames" or not isinstance(clip, FileClip):
        return _store_frames(path, clip, start, end, stored_as)
    data, index = clip.cut(start, end) if start > 0 or end < math.inf else (_read(clip.blob), clip.index)
    check_size(path, len(data))
    return StoredFile({"kind": "packets", "index": base64.b64encode(index.to_bytes()).decode()}, in_chunks(data))


def _read(blob: Blob) -> bytes:
    check_size(blob.name, blob.size)
    return blob.read()


def check_size(path: str, size: int) -> None:
    """Raises MediaError if so many bytes do not fit in a record."""
    if size > _MAX_BYTES:
        raise MediaError(path, "it needs over 2 GB in a cache. List it as several rows with time ranges.", "limit")


def open_range(path: str, start_seconds: float, end_seconds: float, stored_as: ClipFormat) -> tuple[Clip, float, float]:
    """Returns a row's clip, and its time range with the open ends at 0 and infinity."""
    clip = open_clip(path, template=stored_as.template) if stored_as.template else open_clip(path)
    return clip, np.nan_to_num(start_seconds), np.nan_to_num(end_seconds, nan=math.inf)


def frames_in_range(info: MediaInfo, start: float, end: float, stored_as: ClipFormat) -> range:
    """Returns the frames that are on screen during a time range, or none if the recipe reads none."""
    first, stop = np.searchsorted(info.frame_seconds, [start, end], side="right").tolist()
    return range(max(0, first - 1), stop) if stored_as.template else range(0)


def samples_in_range(clip: Clip, start: float, end: float, stored_as: ClipFormat) -> tuple[int, int]:
    """Returns the samples (from, to) that a recipe may read for a time range."""
    info, rate = clip.info, stored_as.sample_rate
    first = np.searchsorted(info.frame_seconds, start, side="right")
    lateness = info.frame_seconds[first] - start if stored_as.template and first < info.num_frames else 0
    length = clip.audio_length(rate)
    low, high = (int(min(length, time * rate)) for time in (start, end + lateness + _AUDIO_MARGIN_SECONDS))
    return max(0, low - rate // 100), high


def shrunk_size(info: MediaInfo, short_side: int) -> Size:
    """Returns the frames' size with a short side of at most this."""
    short = min(info.height, info.width)
    if short <= short_side:
        return info.height, info.width
    return short_side * info.height // short, short_side * info.width // short


def _store_frames(path: str, clip: Clip, start: float, end: float, stored_as: ClipFormat) -> StoredFile:
    info, numbers = clip.info, frames_in_range(clip.info, start, end, stored_as)
    size = shrunk_size(info, stored_as.short_side) if stored_as.short_side else (info.height, info.width)
    # Images that are already of the right size are kept, since encoding them again would only lose detail.
    kept = isinstance(clip, ImageClip) and size == (info.height, info.width)
    chunks: list[Piece] = []
    total = 0
    for image in map(clip.read_frame, numbers) if kept else _jpegs(clip, numbers, size, stored_as.quality):  # type: ignore[attr-defined]
        chunks.append(image.read() if isinstance(image, Blob) else image)
        check_size(path, total := total + len(chunks[-1]))

    entry = {"kind": "frames", "info": encode_info(info, size), "first": numbers.start, "count": len(numbers)}
    entry |= {"encoded_here": not kept, "rate": stored_as.sample_rate, "audio_length": 0, "audio_range": [0, 0]}
    if rate := stored_as.sample_rate if info.has_audio else 0:
        low, high = samples_in_range(clip, start, end, stored_as)
        entry |= {"audio_length": clip.audio_length(rate), "audio_range": [low, high]}
        chunks += in_chunks(raw(clip.audio(rate, low, high - low)))
    return StoredFile(entry, chunks)


def _jpegs(clip: Clip, numbers: range, size: tuple[int, int], quality: int) -> Any:
    scaled = None if size == (clip.info.height, clip.info.width) else size
    for frame in clip.frames(numbers, size=scaled) if numbers else ():
        yield simplejpeg.encode_jpeg(np.ascontiguousarray(frame), quality, colorsubsampling="420", fastdct=False)
