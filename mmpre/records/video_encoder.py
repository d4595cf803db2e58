"""Re-encodes what a row needs of a clip as H.264 that is cheap to decode. `video_clips` reads it."""

import base64
import dataclasses
import functools
import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np

from mmpre.media.clips import Box, Clip, Size
from mmpre.media.files import FileClip
from mmpre.media.index import Audio, Index, Track, Video
from mmpre.ops.decoding import scaled_frames
from mmpre.records import media_encoder
from mmpre.records.media_encoder import ClipFormat
from mmpre.records.stored_media import StoredFile, encode_info, in_chunks

# Frames from one key frame to the next. Reading a frame decodes those before it in its group, but key frames are large.
_SPARSE_GROUP, _DENSE_GROUP = 4, 16
_DENSE_STRIDE = 2
_CRF_BY_QUALITY = {1: 51, 90: 20, 100: 4}
_SAMPLED_CRF_GAIN = 3  # x264 takes frames that lie far apart for fast motion, in which a viewer would miss no detail.
_NOMINAL_FPS = 25  # The stored frames are known by number, but x264 weighs their quality by how long each is shown.
_PCM_PACKET_SAMPLES = 1 << 14


@dataclasses.dataclass(frozen=True)
class PlannedFrames:
    """What a recipe's plan says of one file. A field is None if the plan leaves it open, or it changes by epoch.

    Attributes:
        numbers: The frames that it decodes, ascending and distinct.
        stride: How far apart those typically are, even if they change.
        size: To which it scales each frame.
        method: How it scales them.
        box: What it keeps of the scaled frame.
        short_side: What is enough for the crops that it resizes after decoding.
    """

    numbers: list[int] | None = None
    stride: float | None = None
    size: Size | None = None
    method: str = "ffmpeg"
    box: Box | None = None
    short_side: int | None = None


def store_video(
    path: str, start_seconds: float, end_seconds: float, stored_as: ClipFormat, planned: PlannedFrames
) -> StoredFile:
    """Stores what a row needs of a clip. The times are NaN where the row gives none."""
    clip, start, end = media_encoder.open_range(path, start_seconds, end_seconds, stored_as)
    info, in_range = clip.info, media_encoder.frames_in_range(clip.info, start, end, stored_as)
    own = shown = (info.height, info.width)
    if short_side := stored_as.short_side or (planned.short_side if planned.size == own else None):
        shown = media_encoder.shrunk_size(info, short_side)
        planned = dataclasses.replace(planned, size=shown, method="ffmpeg", box=None)
    size, sampled = planned.size or own, planned.numbers
    box = planned.box if sampled else None
    if math.prod(box[2:] if box else size) > math.prod(own):
        size, box = own, None  # Enlarged frames would only take more bytes.
    box = box or (0, 0, *size)

    data, index = _audio(path, clip, start, end, stored_as) if stored_as.sample_rate else (b"", Index(None, None))
    stored = bytearray(data)
    if numbers := sampled or list(in_range):
        is_dense = sampled or (planned.stride or math.inf) <= _DENSE_STRIDE
        crf = float(np.interp(stored_as.quality, list(_CRF_BY_QUALITY), list(_CRF_BY_QUALITY.values())))
        frames = scaled_frames(clip, numbers, size, planned.method, box)
        encoder = _new_encoder(
            box[2:], crf - _SAMPLED_CRF_GAIN * bool(sampled), _DENSE_GROUP if is_dense else _SPARSE_GROUP
        )
        index = dataclasses.replace(index, video=_encode(path, frames, encoder, stored))
    entry = {"kind": "video", "info": encode_info(info, shown), "index": base64.b64encode(index.to_bytes()).decode()}
    place = {"first": in_range.start, "sampled": sampled, "size": size, "box": box}
    return StoredFile(entry | place, in_chunks(bytes(stored)))


def _new_encoder(size: Size, crf: float, group_frames: int) -> Any:
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = (side + side % 2 for side in size)
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, _NOMINAL_FPS), Fraction(_NOMINAL_FPS)
    encoder.thread_count = 1  # Rows are encoded side by side, and the bytes then do not depend on the number of cores.
    options = {"preset": "veryfast", "tune": "fastdecode", "crf": f"{crf:.1f}", "bf": "0", "g": str(group_frames)}
    encoder.options = options | {"flags": "+global_header"}
    return encoder


def _encode(path: str, frames: Iterable[np.ndarray], encoder: Any, data: bytearray) -> Video:
    """Appends the frames' packets to `data`, and returns the index that finds them there."""
    edges, is_key = [len(data)], []

    def keep(packets: Iterable[av.Packet]) -> None:
        for packet in packets:
            data.extend(memoryview(packet))
            edges.append(len(data))
            is_key.append(packet.is_keyframe)
        media_encoder.check_size(path, len(data))

    for number, pixels in enumerate(frames):
        frame = _to_yuv(pixels, encoder.height, encoder.width)
        frame.pts = number
        keep(encoder.encode(frame))
    keep(encoder.encode(None))
    numbers = np.arange(len(is_key))
    return Video(
        track=Track(0, "h264", {"extradata": encoder.extradata}, np.array(edges[:-1]), np.diff(edges), numbers[:0]),
        codec="h264",
        numbers=numbers,
        keys=np.flatnonzero(is_key),
        ticks=numbers,
        time_base=(1, _NOMINAL_FPS),
        fps=_NOMINAL_FPS,
        constant_rate=True,
        height=encoder.height,
        width=encoder.width,
        turn=(False, False, False),
        reorder_depth=0,
        skippable=True,
    )


def _to_yuv(pixels: np.ndarray, height: int, width: int) -> av.VideoFrame:
    padded = cv2.copyMakeBorder(pixels, 0, height - len(pixels), 0, width - pixels.shape[1], cv2.BORDER_REPLICATE)
    planes = _convert(padded, "rgb24", "yuv420p")
    planes[:height] = cv2.add(planes[:height], _luma_lost())
    return av.VideoFrame.from_ndarray(planes, "yuv420p")


def _convert(pixels: np.ndarray, source: str, target: str) -> np.ndarray:
    frame = av.VideoFrame.from_ndarray(pixels, source)
    return frame.reformat(format=target, interpolation="AREA", threads=1).to_ndarray()


@functools.cache
def _luma_lost() -> int:
    """On x86, FFmpeg's conversion to RGB rounds down by a level. A cached frame passes through it twice."""
    colors = np.random.default_rng(0).integers(32, 224, (32, 32, 3), np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    return round(colors.mean() - _convert(_convert(colors, "rgb24", "yuv420p"), "yuv420p", "rgb24").mean())


def _audio(path: str, clip: Clip, start: float, end: float, stored_as: ClipFormat) -> tuple[bytes, Index]:
    """Returns the audio of a time range at its place in the file: as its own packets, or as samples if smaller."""
    rate, index = stored_as.sample_rate, clip.index if isinstance(clip, FileClip) else Index(None, None)
    if not clip.info.has_audio:
        return b"", Index(None, None, index.audio_fault)
    low, high = media_encoder.samples_in_range(clip, start, end, stored_as)
    if isinstance(clip, FileClip) and (audio := index.audio) and audio.track.settings:
        is_smaller = audio.track.sizes.sum() <= 4 * clip.audio_length(rate)
        if is_smaller:
            return FileClip(clip.blob, Index(None, audio)).cut(low / rate, high / rate)
    media_encoder.check_size(path, 4 * (high - low))
    starts = np.arange(low, high, _PCM_PACKET_SAMPLES)
    counts = np.minimum(high - starts, _PCM_PACKET_SAMPLES)
    track = Track(0, "pcm_f32le", {"sample_rate": rate, "layout": "mono"}, 4 * (starts - low), 4 * counts, starts[:0])
    audio = Audio(track, "pcm_f32le", rate, 1, 0, starts, counts, 0, clip.audio_length(rate))
    return clip.audio(rate, low, high - low).astype("<f4").tobytes(), Index(None, audio)
