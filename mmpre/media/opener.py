"""Opens any source as a clip, and remembers recent ones so that a file is probed once."""

import collections
import os
import threading
from typing import Generic, TypeVar

from mmpre import limits, storage
from mmpre.media.blobs import Blob, BlobFile, reading
from mmpre.media.clips import Clip
from mmpre.media.files import FileClip
from mmpre.media.image_formats import animation_format
from mmpre.media.indexer import build_index
from mmpre.media.locators import Source, find_path, register_scheme, supplied
from mmpre.media.packed_index import PackedIndex
from mmpre.media.suffixes import CLIP_SUFFIXES
from mmpre.media.video import animations, frame_sequences
from mmpre.media.video.animations import AnimationClip
from mmpre.media.video.frame_folders import open_folder

__all__ = ["Clip", "forget_clips", "open_clip", "register_scheme"]

_REMEMBERED_BYTES = 64 << 20
_PACKED_BYTES = 256 << 20  # Over a hundred hours of video with audio.
_LONG_FILE_BYTES = 1 << 18  # An index of this size, some minutes of video, is too expensive to build again and again.
_BYTES_PER_FRAME = 80  # Of a clip that has no index: a time, and at worst a name.

register_scheme(frame_sequences.PREFIX, frame_sequences.open_sequence)

_T = TypeVar("_T")


class _Recent(Generic[_T]):
    """The values that were used last, up to a total size."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._values: collections.OrderedDict[object, tuple[_T, int]] = collections.OrderedDict()
        self._bytes = 0

    def get(self, key: object) -> _T | None:
        with self._lock:
            if key not in self._values:
                return None
            self._values.move_to_end(key)
            return self._values[key][0]

    def put(self, key: object, value: _T, size: int) -> None:
        with self._lock:
            if key not in self._values:
                self._values[key] = value, size
                self._bytes += size
            while self._bytes > self.most_bytes and len(self._values) > 1:
                self._bytes -= self._values.popitem(last=False)[1][1]


_clips = _Recent[Clip](_REMEMBERED_BYTES)
_long_files = _Recent[PackedIndex](_PACKED_BYTES)


def open_clip(source: Source, *, template: str = "img_{:05}.jpg", with_audio: bool = True) -> Clip:
    """Returns a file, bytes, a folder of frames or a registered locator as a clip.

    A path that does not exist is tried with forward slashes, with its accents composed and decomposed, and with the
    usual suffixes. In a folder, `template` names the frames. Without `with_audio` a video may be opened as if it had
    none, which halves the cost.

    Raises:
        MediaError: The source is missing, damaged, not media or over a limit.
        StorageError: The disk or bucket is failing.
    """
    found = supplied(source)
    version = ""
    if isinstance(found, str):
        path, status = find_path(found, CLIP_SUFFIXES)
        version = status.version
        found = path if status.is_folder else Blob(path, path, status.size)
    if not isinstance(found, str | Blob):
        return found
    if isinstance(found, Blob) and isinstance(found.source, bytes):
        return AnimationClip(found) if _is_animation(BlobFile(found)) else FileClip(found)
    if isinstance(found, Blob) and not version:  # A range of a larger file.
        with reading(found.name):
            version = storage.status(str(found.source)).version
    key = (found, version, template, limits.current())
    if clip := _clips.get((key, True)) or _clips.get((key, with_audio)):
        return clip
    if isinstance(found, str):
        clip = open_folder(found, template)
    elif packed := _long_files.get((key, with_audio)) or _long_files.get((key, True)):
        clip = FileClip(found, packed.unpack())
    elif _is_animation(file := BlobFile(found)):
        clip = AnimationClip(found)
    else:
        clip = FileClip(found, index := build_index(file, with_audio=with_audio))
        if index.nbytes >= _LONG_FILE_BYTES:
            packed = PackedIndex(index)
            _long_files.put((key, with_audio), packed, packed.nbytes)
    size = clip.index.nbytes if isinstance(clip, FileClip) else 1024 + _BYTES_PER_FRAME * clip.info.num_frames
    _clips.put((key, with_audio), clip, size)
    return clip


def _is_animation(file: BlobFile) -> bool:
    return animation_format(file) in animations.FORMATS


def forget_clips() -> None:
    """Drops the remembered indexes, so that each file is probed again."""
    _clips.clear()
    _long_files.clear()


os.register_at_fork(after_in_child=forget_clips)  # Another thread may have held a lock.
