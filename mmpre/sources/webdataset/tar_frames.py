"""Clips whose frames are separate members of a tar: `KEY.0001.jpg`, or `KEY/0001.jpg` as in a folder of frames."""

import collections
import contextlib
import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from mmpre import storage
from mmpre.media.locators import file_checksum
from mmpre.media.suffixes import ANIMATION_SUFFIXES, AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from mmpre.media.video.frame_folders import FOLDER_FPS, natural_key
from mmpre.media.video.frame_sequences import Directory
from mmpre.sources.stored.local_copies import local_copy
from mmpre.sources.webdataset.tar_scanner import Member

VERSION = 1
# A clip is named as if it were the member KEY.frames.
SUFFIX = ".frames"

_NUMBERED = re.compile(r"[0-9].*\.")
_WHOLE_TAR = "clip"


class FrameClip(NamedTuple):
    """A clip's images in order; the audio file and the JSON of its key, if any; and whether it is a folder."""

    frames: list[Member]
    audio: Member | None
    document: Member | None
    is_folder: bool


def find_clips(members: Sequence[Member]) -> dict[str, FrameClip]:
    """Returns a tar's clips by their keys. Images beside a video are no clip."""
    samples: dict[str, dict[str, Member]] = collections.defaultdict(dict)
    for member in members:
        stem, _, kind = member.name.rpartition("/")[2].partition(".")
        if stem and kind and not member.name.startswith("__MACOSX/"):
            samples[member.name[: -len(kind) - 1]][kind.lower()] = member
    videos = {key for key, sample in samples.items() if any(f".{kind}".endswith(VIDEO_SUFFIXES) for kind in sample)}
    frames: dict[str, list[Member]] = collections.defaultdict(list)
    folders = set()
    for key, sample in samples.items():
        images = {kind: member for kind, member in sample.items() if f".{kind}".endswith(IMAGE_SUFFIXES)}
        if key in videos or not images:
            continue
        if numbered := [member for kind, member in images.items() if _NUMBERED.search(kind)]:
            frames[key] += numbered
        elif len(sample) == 1 and not videos and not f".{next(iter(sample))}".endswith(ANIMATION_SUFFIXES):
            folders.add(folder := key.rpartition("/")[0] or _WHOLE_TAR)
            frames[folder] += images.values()
    return {
        key: FrameClip(
            sorted(own, key=lambda member: natural_key(member.name)),
            next((each for kind, each in samples.get(key, {}).items() if f".{kind}".endswith(AUDIO_SUFFIXES)), None),
            samples.get(key, {}).get("json"),
            key in folders,
        )
        for key, own in frames.items()
        if len(own) > 1 or key not in folders or key != _WHOLE_TAR
    }


def with_clips(members: Sequence[Member], clips: dict[str, FrameClip]) -> list[Member]:
    """Returns the members with one, `KEY.frames`, in place of each clip's images and audio."""
    owners = {member.name: key for key, clip in clips.items() for member in [*clip.frames, clip.audio] if member}
    waiting, result = set(clips), []
    for member in members:
        if (key := owners.get(member.name)) is None:
            result.append(member)
        elif key in waiting:
            waiting.remove(key)
            result.append(Member(key + SUFFIX, 0, 0, 0, None))
    return result


def index_clips(path: str, clips: dict[str, FrameClip]) -> tuple[str, list[tuple[str, int, int]]]:
    """Returns a local file that holds a `Directory` for each clip, and each one's key, start and size in it."""
    tar, checksum = storage.absolute(path), file_checksum(path)
    entries = [
        Directory(tar, checksum, _ranges(*clip.frames), _frame_rate(clip.document), _ranges(clip.audio)).to_bytes()
        for clip in clips.values()
    ]
    index = local_copy(path, "frame-indexes", VERSION, lambda file, _: file.writelines(entries), size=0)
    sizes = list(map(len, entries))
    return index, list(zip(clips, itertools.accumulate(sizes, initial=0), sizes, strict=False))


def _ranges(*members: Member | None) -> list[tuple[int, int]]:
    return [(member.start, member.size) for member in members if member]


def _frame_rate(document: Member | None) -> float:
    with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):  # Its row reports faulty JSON.
        if document and 0 < (fps := float(json.loads((document.text or "").encode("latin-1"))["fps"])) < math.inf:
            return fps
    return FOLDER_FPS
