"""What a file's name says about it, and cheap look-ups of a few names that settle a manifest's layout."""

import re
from collections.abc import Iterable, Sequence

from mmpre import storage
from mmpre.errors import MediaError
from mmpre.media.locators import find_path
from mmpre.media.suffixes import AUDIO_SUFFIXES, CLIP_SUFFIXES, IMAGE_SUFFIXES, MEDIA_SUFFIXES, VIDEO_SUFFIXES

# The suffixes of the files that a folder or a tar offers, by the media that is wanted.
SUFFIXES = {"clips": VIDEO_SUFFIXES, "videos": VIDEO_SUFFIXES, "audio": AUDIO_SUFFIXES, "images": IMAGE_SUFFIXES}
MEDIA_SUFFIX_PATTERN = f"(?i:{'|'.join(map(re.escape, MEDIA_SUFFIXES))})"

_SAMPLE_ROWS = 8


def modality_of(media: str) -> str:
    """Returns "video", "audio" or "image" for a key of `SUFFIXES`."""
    return {"images": "image", "audio": "audio"}.get(media, "video")


def is_media(name: str) -> bool:
    """Says whether a name ends like that of a video, an audio file or an image, in any case."""
    return name.lower().endswith(MEDIA_SUFFIXES)


def without_suffix(name: str) -> str:
    """Returns a name without its media suffix, if it has one."""
    return name.rpartition(".")[0] if is_media(name) else name


def is_present(folder: str, name: str, suffixes: Sequence[str] = CLIP_SUFFIXES) -> bool:
    """Says whether `name`, which may be any text from a manifest, is in `folder`, perhaps with one of the suffixes."""
    if "://" in name:  # Guessing a layout is no reason to call another server.
        return False
    try:
        find_path(storage.join(folder, name), tuple(filter(None, suffixes)), may_list=not storage.is_remote(folder))
    except (MediaError, ValueError):
        return False
    return True


def first_present(folder: str, names: Iterable[str]) -> str | None:
    """Returns the full path of the first of `names` that is in `folder`."""
    return next((storage.join(folder, name) for name in names if is_present(folder, name, [""])), None)


def sample_rows(count: int) -> range:
    """Returns a few row numbers spread over `count` rows, so that some missing files do not hide a layout."""
    return range(0, count, max(1, -(-count // _SAMPLE_ROWS)))
