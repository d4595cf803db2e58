"""Finds what a path, or a locator with a registered prefix, stands for."""

import base64
import contextlib
import functools
import os
import unicodedata
import zlib
from collections.abc import Callable, Iterator

from mmpre import storage
from mmpre.errors import MediaError
from mmpre.media.blobs import Blob, TarMember, reading
from mmpre.media.clips import Clip
from mmpre.media.suffixes import IMAGE_SUFFIXES, MEDIA_SUFFIXES, suffix_of

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Blob
Opener = Callable[[str], bytes | Blob | Clip]

_GUESSED_SUFFIXES = 8  # So many are tried after a bare id before its folder is listed.
_REMEMBERED_IDS = 1 << 16

# Messages leave out what stands between two of these, so a locator shows as the path that it stands for.
HIDDEN = "\x1e"
TAR_PREFIX = f"{HIDDEN}tar:"
RANGE_PREFIX = f"{HIDDEN}range:"


def range_locator(prefix: str, file: str, start: int, size: int, checksum: int, name: str) -> str:
    """Returns what stands for a range of a larger file. Any process can read it, without that file's index.

    `checksum` is that of the member's header in a tar, and else `file_checksum`.
    """
    return f"{prefix}{start},{size},{checksum},{file}{HIDDEN}{name}"


def file_checksum(file: str) -> int:
    """Returns a number that changes when the file is rewritten."""
    return zlib.crc32(repr(storage.stamp(file)).encode())


def open_range(locator: str) -> Blob:
    """Returns the bytes that a `range_locator` with any prefix stands for, if their file is as it was."""
    name, file, size, start, checksum = _fields(locator)
    with reading(name):
        try:
            is_same = file_checksum(file) == checksum
        except FileNotFoundError:
            cause = f"lies in {file}, which is not there. Start again, where every reader can reach that file."
            raise MediaError(name, cause, "missing") from None
    if not is_same:
        raise MediaError(name, f"lies in {file}, which has changed since it was read. Start again.", "corrupt")
    return Blob(name, file, size, start)


def _fields(locator: str) -> tuple[str, str, int, int, int]:
    place, _, name = locator.partition(":")[2].partition(HIDDEN)
    start, size, checksum, file = place.split(",", 3)
    return name, file, int(size), int(start), int(checksum)


def _open_tar_member(locator: str) -> Blob:
    return TarMember(*_fields(locator))


def _open_data_uri(uri: str) -> Blob:
    header, _, data = uri.partition(",")
    name = f"{header[:60]},..."
    if header.endswith(";base64"):
        with contextlib.suppress(ValueError):
            return Blob.from_bytes(base64.b64decode(data + "==", altchars="-_"), name)
    raise MediaError(name, "is a data URI without valid base64. Write it as data:image/png;base64,DATA.", "corrupt")


_openers: dict[str, Opener] = {TAR_PREFIX: _open_tar_member, RANGE_PREFIX: open_range, "data:": _open_data_uri}


def register_scheme(prefix: str, opener: Opener) -> None:
    """Has `opener(locator)` supply the bytes, Blob or Clip for every locator that starts with `prefix`."""
    _openers[prefix] = opener


def supplied(source: Source) -> Blob | Clip | str:
    """Returns the blob or clip that `source` is, or that its scheme supplies; or else its path."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Blob.from_bytes(bytes(source))
    if isinstance(source, Blob):
        return source
    locator = os.fspath(source)
    for prefix, opener in tuple(_openers.items()):
        if locator.startswith(prefix):
            found = opener(locator)
            return Blob.from_bytes(found, locator) if isinstance(found, bytes) else found
    # A kernel gets every string as text, a file's own bytes too. No path has a zero byte; every media format does.
    if "\0" in locator and not locator.replace("\0", "").isprintable():
        return Blob.from_bytes(locator.encode(errors="surrogateescape"))
    return locator


def find_path(path: str, suffixes: tuple[str, ...], *, may_list: bool = True) -> tuple[str, storage.Status]:
    """Returns the spelling under which a file or folder exists, and its status. Raises MediaError if none does.

    A bare id is tried with the first few `suffixes`. If `may_list`, its folder is then searched for any, in any case.
    """
    with reading(path):
        if suffixes and _is_bare_id_in_bucket(path) and (found := _find_id(path, suffixes)):
            return found
        for spelling in _spellings(path, suffixes, may_list):
            with contextlib.suppress(FileNotFoundError):
                return spelling, storage.status(spelling)
        if "://" in path and not storage.is_remote(path):
            raise MediaError(path, "is a URL, and only s3:// and gs:// are read. Download it first.", "missing")
        raise FileNotFoundError(path)


def _is_bare_id_in_bucket(path: str) -> bool:
    name = path.rpartition("/")[2]
    is_inside = storage.is_remote(path) and path.count("/") > 2 and name not in ("", ".", "..")
    return is_inside and suffix_of(name) not in MEDIA_SUFFIXES


_endings: dict[tuple[str, tuple[str, ...]], str] = {}  # What each id in a bucket was last found with.


def _find_id(path: str, suffixes: tuple[str, ...]) -> tuple[str, storage.Status] | None:
    """Finds an id in a bucket with one request, where each wrong guess costs two. Returns None if that cannot tell.

    The suffix of the folder's other ids is no guide: with "a.mp4" beside "a.wav", the result would depend on the order.
    """
    if (ending := _endings.get((path, suffixes))) is not None:  # A listing is slower than this, and costs more.
        with contextlib.suppress(FileNotFoundError):
            return path + ending, storage.status(path + ending)
    if (found := storage.namesakes(path)) is None:
        return None
    guessed = ("", *suffixes[:_GUESSED_SUFFIXES])
    rare = sorted(
        (x for x in sorted(found, reverse=True) if x.lower() in suffixes), key=lambda x: suffixes.index(x.lower())
    )
    for ending in (*guessed, *rare):
        storage.note("status", path + ending)
        if status := found.get(ending):
            if len(_endings) >= _REMEMBERED_IDS:
                _endings.clear()
            if not status.is_folder:  # A folder's status takes two requests.
                _endings[path, suffixes] = ending
            return path + ending, status
    if path.isascii() and "\\" not in path:  # It has no other spelling.
        raise FileNotFoundError(path)
    return None


def find_blob(source: Source) -> Blob:
    """Returns the bytes of an image or another single file."""
    found = supplied(source)
    if isinstance(found, Blob):
        return found
    if isinstance(found, str):
        path, status = find_path(found, IMAGE_SUFFIXES)
        if not status.is_folder:
            return Blob(path, path, status.size)
    raise MediaError(str(source), "is a folder or a clip, not an image. Name an image file.", "not_media")


def _spellings(path: str, suffixes: tuple[str, ...], may_list: bool) -> Iterator[str]:
    """Yields the path as written, and then as lists from other systems, or without suffixes, may mean it."""
    yield path
    forward = path.replace("\\", "/")
    folder, name = os.path.split(forward)
    forms = [path, forward]
    for form in ("NFC", "NFD"):
        forms += [unicodedata.normalize(form, forward), os.path.join(folder, unicodedata.normalize(form, name))]
    forms = list(dict.fromkeys(forms))
    yield from forms[1:]
    if not suffixes:
        return
    if (suffix := suffix_of(name)) in suffixes:
        cased = (form[: -len(suffix)] + case for case in (suffix, suffix.upper()) for form in forms)
        yield from (spelling for spelling in cased if spelling not in forms)
        return
    yield from (spelling + suffix for suffix in suffixes[:_GUESSED_SUFFIXES] for spelling in forms)
    if not may_list:
        return
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        rare = _rare_names(folder or ".", storage.status(folder or ".").version, suffixes)
        if found := rare.get(unicodedata.normalize("NFC", name)):
            yield os.path.join(folder, found)


@functools.lru_cache(maxsize=1024)
def _rare_names(folder: str, version: str, suffixes: tuple[str, ...]) -> dict[str, str]:
    """Returns, by their stems, the names in one version of a folder whose suffixes are not found by guessing."""
    guessed = suffixes[:_GUESSED_SUFFIXES]
    names = [name for name in storage.list_folder(folder) if not name.endswith(guessed) and suffix_of(name) in suffixes]
    names.sort(key=lambda name: -suffixes.index(suffix_of(name)))
    return {unicodedata.normalize("NFC", name.rpartition(".")[0]): name for name in names}
