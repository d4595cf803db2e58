"""Builds the index of a video or audio file."""

from typing import Any

from av.stream import Disposition

from mmpre.errors import MediaError
from mmpre.media.audio.audio_index import index_audio
from mmpre.media.blobs import BlobFile, check_not_empty
from mmpre.media.containers import truncation
from mmpre.media.containers.ffmpeg import open_container
from mmpre.media.containers.scanner import NO_STAMP, Scan, scan
from mmpre.media.index import Index
from mmpre.media.video.video_index import index_video

_NOT_VIDEO = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image


def build_index(file: BlobFile, *, with_audio: bool = True) -> Index:
    """Returns the index of a file's main video and audio. Raises MediaError unless the file is whole.

    Without `with_audio`, a video's index leaves its audio out.
    """
    blob = file.blob
    check_not_empty(blob)
    truncation.check_structure(file)
    with open_container(file) as container:
        format_name = container.format.name
        video_stream = _main_stream([each for each in container.streams.video if not each.disposition & _NOT_VIDEO])
        audio_stream = _main_stream(list(container.streams.audio))
        audio_fault = ""
        with_audio = with_audio or video_stream is None
        if not with_audio and format_name not in truncation.DURATION_SLACK_SECONDS:  # That duration may be the audio's.
            audio_stream = None
        if video_stream is not None and video_stream.codec_context is None:
            raise MediaError(blob.name, _unsupported("video"), "unsupported")
        if audio_stream is not None and audio_stream.codec_context is None:
            audio_stream, audio_fault = None, _unsupported("audio")
        streams = [stream for stream in (video_stream, audio_stream) if stream is not None]
        scans = {found.stream.type: found for found in scan(file, container, streams)} if streams else {}
        if not scans:
            cause = audio_fault or "holds neither frames nor audio. Download it again, or leave it out."
            raise MediaError(blob.name, cause, "unsupported" if audio_fault else "empty")
        found_seconds = max(map(_end_seconds, scans.values()))
        truncation.check_duration(file, format_name, (container.duration or 0) / 1e6, found_seconds)
        video = audio = origin_seconds = None
        if "video" in scans:
            video, origin_seconds = index_video(file, scans["video"], format_name)
        if "audio" in scans and with_audio:
            try:
                audio = index_audio(blob, scans["audio"], format_name, origin_seconds)
            except MediaError as error:
                if video is None or error.kind != "corrupt":
                    raise
                audio_fault = error.cause
    return Index(video, audio, audio_fault)


def _main_stream(streams: list[Any]) -> Any:
    """Returns the first stream that is marked as the default, or else the first."""
    streams = [stream for stream in streams if stream.time_base]
    return min(streams, key=lambda stream: not stream.disposition & Disposition.default, default=None)


def _unsupported(what: str) -> str:
    return f"has {what} in a codec that PyAV cannot decode. Convert it, for example to H.264 and AAC."


def _end_seconds(found: Scan) -> float:
    last = int(found.pts.argmax())
    if found.pts[last] == NO_STAMP:
        return float("inf")
    step = int(found.durations[last]) or int(found.pts[last]) // max(1, len(found.pts) - 1)
    return float((int(found.pts[last]) + step) * found.stream.time_base)
