"""One pass over a tar's headers, which finds its members and refuses a tar that is not whole."""

import posixpath
import tarfile
import unicodedata
import zlib
from typing import NamedTuple

from mmpre.errors import ManifestError, MediaError
from mmpre.media.blobs import Blob, BlobFile
from mmpre.sources.problems import show

TEXT_SUFFIXES = ("cls", "json", "txt")
MAX_TEXT_BYTES = 1 << 24

_BLOCK = tarfile.BLOCKSIZE
# Tar pads its end with zeros to a whole record, which is 10 kB unless its writer chose more.
_MAX_PADDING_BYTES = 1 << 22
_COMPRESSORS = {b"\x1f\x8b": "gunzip", b"BZh": "bunzip2", b"\xfd7zXZ\0": "unxz", b"\x28\xb5\x2f\xfd": "unzstd"}
_AGAIN = "Download or write it again."


class Member(NamedTuple):
    """A file in a tar.

    Attributes:
        name: Its path, with forward slashes, composed accents and no leading "./".
        start: Where its data begin in the tar.
        size: Their length in bytes.
        header_checksum: CRC-32 of the 512 bytes before `start`.
        text: An annotation's bytes, each as the character of that number; None for any other file.
    """

    name: str
    start: int
    size: int
    header_checksum: int
    text: str | None


def member_name(written: str) -> str:
    """Returns a name as `Member` spells it."""
    return posixpath.normpath(unicodedata.normalize("NFC", written.replace("\\", "/"))).lstrip("/")


def scan(path: str, size: int) -> list[Member]:
    """Returns the files of a tar of `size` bytes, in order. Raises ManifestError if it is compressed or not whole."""
    try:
        return _members(BlobFile(Blob(path, path, size)))
    except MediaError as error:
        raise ManifestError(str(error)) from error


def _members(file: BlobFile) -> list[Member]:
    path, size = file.blob.name, file.blob.size
    members: list[Member] = []
    by_name: dict[str, Member] = {}
    end = 0
    try:
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="replace") as archive:  # type: ignore[call-overload]
            while (entry := archive.next()) is not None and entry.size >= 0 and archive.offset > end:
                if (end := archive.offset) > size:
                    raise ManifestError(f"{path}: is truncated: it ends inside {show(entry.name)}. {_AGAIN}")
                if not entry.isdir():
                    members.append(_member(file, entry, by_name))
                    by_name[members[-1].name] = members[-1]
    except (ManifestError, MediaError):
        raise
    except (tarfile.TarError, ValueError, OverflowError, RecursionError):
        pass  # More often tarfile takes a bad header for the end, without a word. Either way, what follows tells.
    _check_end(file, end, members)
    return members


def _member(file: BlobFile, entry: tarfile.TarInfo, earlier: dict[str, Member]) -> Member:
    name = member_name(entry.name)
    if entry.islnk() and (target := earlier.get(member_name(entry.linkname))):
        start, size, checksum = target.start, target.size, target.header_checksum
    elif entry.isreg() and not entry.issparse():
        start, size = entry.offset_data, entry.size
        checksum = zlib.crc32(file.at(start - _BLOCK, _BLOCK))
    else:
        raise ManifestError(
            f"{file.blob.name}: its member {show(name)} is a link, or a sparse or special file, and cannot be read in "
            "place. Pack it again with `tar --dereference`, without `--sparse`."
        )
    is_text = name.rpartition(".")[2].lower() in TEXT_SUFFIXES and size <= MAX_TEXT_BYTES
    return Member(name, start, size, checksum, file.at(start, size).decode("latin-1") if is_text else None)


def _check_end(file: BlobFile, end: int, members: list[Member]) -> None:
    """Raises unless just the end mark and its padding follow the last member."""
    path, left = file.blob.name, file.blob.size - end
    rest = file.at(end, min(left, _MAX_PADDING_BYTES))
    if _BLOCK <= left == rest.count(0):
        return
    if not file.blob.size:
        raise ManifestError(f"{path}: is empty (0 bytes). {_AGAIN}")
    if not end and rest[257:262] != b"ustar":
        for mark, program in _COMPRESSORS.items():
            if rest.startswith(mark):
                raise compressed(path, program)
        raise ManifestError(f"{path}: is not a tar file; it begins with {show(rest[:20])}. {_AGAIN}")
    place = f"after {show(members[-1].name)}" if members else "before its first file"
    if left < _BLOCK:
        raise ManifestError(f"{path}: is truncated: it ends {place}, without a tar's end mark. {_AGAIN}")
    if rest[:_BLOCK].count(0) == _BLOCK:
        raise ManifestError(
            f"{path}: is damaged: it has a gap of zeros at byte {end:,}, {place}. {_AGAIN} "
            "To join tars, use `tar --concatenate`, not `cat`."
        )
    raise ManifestError(f"{path}: is damaged: the header at byte {end:,}, {place}, cannot be read. {_AGAIN}")


def compressed(path: str, program: str = "gunzip or the like") -> ManifestError:
    """Returns the error for a compressed tar."""
    return ManifestError(
        f"{path}: is compressed, so its members cannot be read in place. Make it a plain .tar with {program}."
    )
