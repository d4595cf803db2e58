"""A clip's length, from its header where that has one."""

import av

from mmpre.errors import MediaError
from mmpre.media.blobs import Blob, BlobFile
from mmpre.media.containers import matroska, mp4
from mmpre.media.containers.ffmpeg import open_container
from mmpre.media.locators import find_path, supplied
from mmpre.media.opener import open_clip
from mmpre.media.suffixes import CLIP_SUFFIXES


def duration_seconds(source: str, template: str, frames: int | None = None) -> float:
    """Returns how long a clip's video lasts, or its audio. Raises MediaError if it cannot be opened.

    Args:
        source: A path or a locator.
        template: The names of the frames in a folder, or "" to ask for the audio.
        frames: How many of its frames count, if not all.
    """
    found = supplied(source)
    if isinstance(found, str):
        path, status = find_path(found, CLIP_SUFFIXES)
        found = found if status.is_folder else Blob(path, path, status.size)
    if isinstance(found, Blob) and not frames and (seconds := _stated(BlobFile(found), is_video=bool(template))):
        return seconds
    clip = open_clip(source, template=template) if template else open_clip(source)
    if not template:
        if not clip.info.has_audio:
            raise MediaError(source, "has no audio. Use a file with audio.", "no_audio")
        return clip.audio_length(clip.info.sample_rate) / clip.info.sample_rate
    return (
        float(clip.info.frame_seconds[frames])
        if frames and frames < clip.info.num_frames
        else clip.info.duration_seconds
    )


def _stated(file: BlobFile, *, is_video: bool) -> float | None:
    """Only these containers state a length. For others, such as MP3, FFmpeg may guess it from the bit rate."""
    head = file.at(0, 12)
    if not (mp4.matches(head) or matroska.matches(head) or head.startswith(b"fLaC") or head[8:] in (b"WAVE", b"AVI ")):
        return None
    with open_container(file) as container:
        streams = container.streams.video if is_video else container.streams.audio
        if not streams:
            return None
        if streams[0].duration and streams[0].time_base:
            return float(streams[0].duration * streams[0].time_base)
        return container.duration and container.duration / av.time_base
