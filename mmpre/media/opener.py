"""Opens any source as a clip, and remembers recent ones so that a file is probed once."""

import collections
import os
import threading

from mmpre import limits, storage
from mmpre.media.blobs import Blob, reading
from mmpre.media.clips import Clip
from mmpre.media.files import FileClip
from mmpre.media.indexer import build_index
from mmpre.media.locators import Source, find_path, register_scheme, supplied
from mmpre.media.suffixes import CLIP_SUFFIXES
from mmpre.media.video.frame_folders import open_folder

__all__ = ["Clip", "forget_clips", "open_clip", "register_scheme"]

_REMEMBERED_BYTES = 64 << 20
_FOLDER_BYTES_PER_FRAME = 80  # A time, and at worst a name.


class _RecentClips:
    """The clips that were used last, up to a total size."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._clips: collections.OrderedDict[object, tuple[Clip, int]] = collections.OrderedDict()
        self._bytes = 0

    def get(self, key: object) -> Clip | None:
        with self._lock:
            if key not in self._clips:
                return None
            self._clips.move_to_end(key)
            return self._clips[key][0]

    def put(self, key: object, clip: Clip, size: int) -> None:
        with self._lock:
            if key not in self._clips:
                self._clips[key] = clip, size
                self._bytes += size
            while self._bytes > _REMEMBERED_BYTES and len(self._clips) > 1:
                self._bytes -= self._clips.popitem(last=False)[1][1]


_recent = _RecentClips()
os.register_at_fork(after_in_child=_recent.clear)  # Another thread may have held the lock.


def open_clip(source: Source, *, template: str = "img_{:05}.jpg", with_sound: bool = True) -> Clip:
    """Returns a file, bytes, a folder of frames or a registered locator as a clip.

    A path that does not exist is tried with forward slashes, with its accents composed and decomposed, and with the
    usual suffixes. In a folder, `template` names the frames. Without `with_sound` a video may be opened as if it had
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
        return FileClip(found)
    if isinstance(found, Blob) and not version:  # A range of a larger file.
        with reading(found.name):
            version = storage.status(str(found.source)).version
    key = (found, version, template, limits.current())
    if (clip := _recent.get((key, True)) or _recent.get((key, with_sound))) is None:
        if isinstance(found, Blob):
            clip = FileClip(found, build_index(found, with_sound=with_sound))
            size = clip.index.nbytes
        else:
            clip = open_folder(found, template)
            size = 1024 + _FOLDER_BYTES_PER_FRAME * clip.info.num_frames
        _recent.put((key, with_sound), clip, size)
    return clip


def forget_clips() -> None:
    """Drops the remembered indexes, so that each file is probed again."""
    _recent.clear()
