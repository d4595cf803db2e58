"""Finds what a path, or a locator with a registered prefix, stands for."""

import base64
import contextlib
import functools
import os
import unicodedata
from collections.abc import Callable, Iterator

from mmpre import storage
from mmpre.errors import MediaError
from mmpre.media.blobs import Blob, TarMember, reading
from mmpre.media.clips import Clip
from mmpre.media.suffixes import IMAGE_SUFFIXES, suffix_of

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | Blob
Opener = Callable[[str], bytes | Blob | Clip]

_GUESSED_SUFFIXES = 8  # So many are tried after a bare id before its folder is listed.

# Messages leave out what stands between two of these, so a locator shows as the path that it stands for.
HIDDEN = "\x1e"
_TAR_PREFIX = f"{HIDDEN}tar:"


def tar_locator(tar: str, start: int, size: int, header_checksum: int, name: str) -> str:
    """Returns what stands for a member of a tar. Any process can read it, without the tar's index."""
    return f"{_TAR_PREFIX}{start},{size},{header_checksum},{tar}{HIDDEN}{name}"


def _open_tar_member(locator: str) -> Blob:
    place, _, name = locator.removeprefix(_TAR_PREFIX).partition(HIDDEN)
    start, size, header_checksum, tar = place.split(",", 3)
    return TarMember(name, tar, int(size), int(start), int(header_checksum))


def _open_data_uri(uri: str) -> Blob:
    header, _, data = uri.partition(",")
    name = f"{header[:60]},..."
    if header.endswith(";base64"):
        with contextlib.suppress(ValueError):
            return Blob.from_bytes(base64.b64decode(data + "==", altchars="-_"), name)
    raise MediaError(name, "is a data URI without valid base64. Write it as data:image/png;base64,DATA.", "corrupt")


_openers: dict[str, Opener] = {_TAR_PREFIX: _open_tar_member, "data:": _open_data_uri}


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
    return locator


def find_path(path: str, suffixes: tuple[str, ...], *, may_list: bool = True) -> tuple[str, storage.Status]:
    """Returns the spelling under which a file or folder exists, and its status. Raises MediaError if none does.

    A bare id is tried with the first few `suffixes`. If `may_list`, its folder is then searched for any, in any case.
    """
    with reading(path):
        for spelling in _spellings(path, suffixes, may_list):
            with contextlib.suppress(FileNotFoundError):
                return spelling, storage.status(spelling)
        if "://" in path and not storage.is_remote(path):
            raise MediaError(path, "is a URL, and only s3:// and gs:// are read. Download it first.", "missing")
        raise FileNotFoundError(path)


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
