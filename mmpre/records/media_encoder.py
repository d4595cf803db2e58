"""Turns a media file into what a cache keeps of it. `stored_media` describes the format."""

import base64
import dataclasses
import math
from typing import Any

import numpy as np
import simplejpeg

from mmpre.errors import MediaError
from mmpre.media.blobs import Blob
from mmpre.media.clips import Clip, MediaInfo
from mmpre.media.files import FileClip
from mmpre.media.locators import find_blob
from mmpre.media.opener import open_clip
from mmpre.media.video.animations import AnimationClip
from mmpre.media.video.frame_folders import ImageClip
from mmpre.records.encodings import Piece, raw
from mmpre.records.stored_media import StoredFile, encode_seconds, in_chunks

# A record is one protobuf message, which must stay under 2 GB.
_MAX_BYTES = 2_000_000_000
# A range's audio starts with its first frame, which may come a little late, and ends as much later.
_AUDIO_MARGIN_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class ClipFormat:
    """How clips are stored.

    Attributes:
        media: "original" or "frames".
        quality: Of the JPEG frames, 1..100.
        short_side: Larger frames are shrunk to it.
        sample_rate: Of the decoded audio, or 0 for none.
        template: The names of the frames in a folder, or "" if only audio is read.
    """

    media: str
    quality: int
    short_side: int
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
    clip = open_clip(path, template=stored_as.template) if stored_as.template else open_clip(path)
    start, end = np.nan_to_num(start_seconds), np.nan_to_num(end_seconds, nan=math.inf)
    if stored_as.media != "frames" and isinstance(clip, AnimationClip):
        return StoredFile({"kind": "bytes"}, in_chunks(_read(clip.blob)))
    if stored_as.media == "frames" or not isinstance(clip, FileClip):
        return _store_frames(path, clip, start, end, stored_as)
    data, index = clip.cut(start, end) if start > 0 or end < math.inf else (_read(clip.blob), clip.index)
    _check_size(path, len(data))
    return StoredFile({"kind": "packets", "index": base64.b64encode(index.to_bytes()).decode()}, in_chunks(data))


def _read(blob: Blob) -> bytes:
    _check_size(blob.name, blob.size)
    return blob.read()


def _check_size(path: str, size: int) -> None:
    if size > _MAX_BYTES:
        raise MediaError(path, "it needs over 2 GB in a cache. List it as several rows with time ranges.", "limit")


def _store_frames(path: str, clip: Clip, start: float, end: float, stored_as: ClipFormat) -> StoredFile:
    info = clip.info
    first, stop = np.searchsorted(info.frame_seconds, [start, end], side="right").tolist()
    numbers = range(max(0, first - 1), stop) if stored_as.template else range(0)
    size = _stored_size(info, stored_as)
    # Images that are already of the right size are kept, since encoding them again would only lose detail.
    kept = isinstance(clip, ImageClip) and size == (info.height, info.width)
    chunks: list[Piece] = []
    total = 0
    for image in map(clip.read_frame, numbers) if kept else _jpegs(clip, numbers, size, stored_as.quality):  # type: ignore[attr-defined]
        chunks.append(image.read() if isinstance(image, Blob) else image)
        _check_size(path, total := total + len(chunks[-1]))

    stored_info = {
        **vars(info),
        "height": size[0],
        "width": size[1],
        "frame_seconds": encode_seconds(info.frame_seconds),
    }
    entry: dict[str, Any] = {"kind": "frames", "info": stored_info, "first": numbers.start, "count": len(numbers)}
    entry |= {"encoded_here": not kept, "rate": stored_as.sample_rate, "audio_length": 0, "audio_range": [0, 0]}
    if rate := stored_as.sample_rate if info.has_audio else 0:
        length = clip.audio_length(rate)
        lateness = info.frame_seconds[first] - start if stored_as.template and first < info.num_frames else 0
        low, high = (int(min(length, time * rate)) for time in (start, end + lateness + _AUDIO_MARGIN_SECONDS))
        low = max(0, low - rate // 100)
        entry |= {"audio_length": length, "audio_range": [low, high]}
        chunks += in_chunks(raw(clip.audio(rate, low, high - low)))
    return StoredFile(entry, chunks)


def _stored_size(info: MediaInfo, stored_as: ClipFormat) -> tuple[int, int]:
    short = min(info.height, info.width)
    if stored_as.media != "frames" or short <= stored_as.short_side:
        return info.height, info.width
    return stored_as.short_side * info.height // short, stored_as.short_side * info.width // short


def _jpegs(clip: Clip, numbers: range, size: tuple[int, int], quality: int) -> Any:
    scaled = None if size == (clip.info.height, clip.info.width) else size
    for frame in clip.frames(numbers, size=scaled) if numbers else ():
        yield simplejpeg.encode_jpeg(np.ascontiguousarray(frame), quality, colorsubsampling="420", fastdct=False)
