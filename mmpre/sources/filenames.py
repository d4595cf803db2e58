"""What a file's name says about it, and cheap look-ups of a few names that settle a manifest's layout."""

import errno
import re
from collections.abc import Iterable, Sequence

from mmpre import storage

VIDEO_SUFFIXES = (
    *(".mp4", ".webm", ".mkv", ".avi", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".ogv", ".3gp"),
)
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif")
MEDIA_SUFFIXES = VIDEO_SUFFIXES + IMAGE_SUFFIXES
MEDIA_SUFFIX_PATTERN = f"(?i:{'|'.join(map(re.escape, MEDIA_SUFFIXES))})"

_SAMPLE_ROWS = 8


def is_media(name: str) -> bool:
    """Says whether a name ends like a video's or an image's."""
    return name.lower().endswith(MEDIA_SUFFIXES)


def without_suffix(name: str) -> str:
    """Returns a name without its video or image suffix, if it has one."""
    return name.rpartition(".")[0] if is_media(name) else name


def is_present(folder: str, name: str, suffixes: Sequence[str] = ("", *VIDEO_SUFFIXES[:5])) -> bool:
    """Says whether `name`, which may be any text from a manifest, is in `folder` with one of the suffixes."""
    if "://" in name:  # Guessing a layout is no reason to call another server.
        return False
    try:
        return any(storage.exists(storage.join(folder, name.replace("\\", "/") + suffix)) for suffix in suffixes)
    except ValueError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
            raise
        return False


def first_present(folder: str, names: Iterable[str]) -> str | None:
    """Returns the full path of the first of `names` that is in `folder`."""
    return next((storage.join(folder, name) for name in names if is_present(folder, name, [""])), None)


def sample_rows(count: int) -> range:
    """Returns a few row numbers spread over `count` rows, so that some missing files do not hide a layout."""
    return range(0, count, max(1, -(-count // _SAMPLE_ROWS)))
