"""The bytes of one media file, wherever they lie: in memory, in a file, or in a range of a larger file."""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Iterator

from mmpre import storage
from mmpre.errors import MediaError, StorageError
from mmpre.media.clips import truncated

_KEPT_BLOCKS = 4
_LONGEST_TRAILER = 128  # An ID3v1 tag.
_TAR_HEADER_BYTES = 512


@dataclasses.dataclass(frozen=True)
class Blob:
    """`size` bytes from `start` of `source`, which is a path or the bytes themselves. Errors call it `name`."""

    name: str
    source: str | bytes = dataclasses.field(repr=False)
    size: int
    start: int = 0

    @classmethod
    def from_bytes(cls, data: bytes, name: str | None = None) -> "Blob":
        """Wraps bytes in memory."""
        return cls(name or f"<{len(data)} bytes>", data, len(data))

    @property
    def block_bytes(self) -> int:
        """How much to read at once: a request to a bucket is expensive, and so is fresh memory."""
        return 1 << 21 if isinstance(self.source, str) and storage.is_remote(self.source) else 1 << 18

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        """Returns `length` bytes from `start`, or as many as the blob has from there."""
        length = max(0, min(self.size - start, self.size if length is None else length))
        if isinstance(self.source, bytes):
            return self.source[self.start + start : self.start + start + length]
        with reading(self.name):
            data = storage.read_bytes(self.source, self.start + start, length)
        if len(data) < length:
            raise truncated(self.name, "it is shorter than when it was indexed")
        return data


@dataclasses.dataclass(frozen=True)
class TarMember(Blob):
    """A file in a tar. A read from its start takes its header along, which shows whether it still lies there."""

    header_checksum: int = 0

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        if start:
            return super().read(start, length)
        wanted = max(0, min(self.size, self.size if length is None else length))
        data = Blob(self.name, self.source, _TAR_HEADER_BYTES + wanted, self.start - _TAR_HEADER_BYTES).read()
        if zlib.crc32(data[:_TAR_HEADER_BYTES]) != self.header_checksum:
            cause = "its tar has changed since it was indexed. Run `touch` on the tar and start again to index it anew."
            raise MediaError(self.name, cause, "corrupt")
        return data[_TAR_HEADER_BYTES:]


class BlobFile:
    """A file object over a blob, for one thread. It keeps a few blocks, as parsers read little and jump about."""

    def __init__(self, blob: Blob) -> None:
        self.blob = blob
        self._block_bytes = blob.block_bytes
        self._blocks: dict[int, bytes] = {}
        self._position = 0

    def at(self, start: int, length: int) -> bytes:
        """Returns `length` bytes from `start`, or fewer at the end, without moving the position."""
        if length > self._block_bytes:
            return self.blob.read(start, length)
        if not 0 <= start < self.blob.size:
            return b""
        number, offset = divmod(start, self._block_bytes)
        if (block := self._blocks.get(number)) is None:
            if len(self._blocks) == _KEPT_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
            block = self._blocks[number] = self.blob.read(start - offset, self._block_bytes)
        data = block[offset : offset + length]
        return data if len(data) == length else data + self.at(start + len(data), length - len(data))

    def read(self, length: int = -1) -> bytes:
        data = self.at(self._position, self.blob.size if length < 0 else length)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.blob.size)[whence])
        return self._position

    def tell(self) -> int:
        return self._position


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns a fault of one path into a MediaError. An outage stays a StorageError."""
    try:
        yield
    except StorageError:
        raise
    except FileNotFoundError as error:
        raise MediaError(name, "is missing. Check the path, and the root that it is relative to.", "missing") from error
    except OSError as error:
        raise MediaError(name, f"cannot be read ({error.strerror}). Check the path and its permissions.") from error


def check_not_empty(blob: Blob) -> None:
    """Raises MediaError for a file of no bytes."""
    if not blob.size:
        raise MediaError(blob.name, "is empty (0 bytes). Download or copy it again.", "empty")


def is_trailer(file: BlobFile, start: int) -> bool:
    """Says whether what follows a file's last whole part is too short to be lost data, as a line break or a tag is."""
    return file.blob.size - start <= _LONGEST_TRAILER


def not_media(file: BlobFile, wanted: str) -> MediaError:
    """Returns the error for bytes in no known format, with a guess at what they are."""
    head = file.at(0, 256).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if head.startswith((b"#extm3u", b"ffconcat", b"[playlist]", b"v=0")) or b"<mpd" in head:
        cause = "is a playlist, and those are never followed. Name the media file itself."
    elif head.startswith(b"<"):
        cause = f"is a web page, not {wanted}. Download it again."
    elif head.startswith(b"version https://git-lfs"):
        cause = f"is a Git LFS pointer, not {wanted}. Run `git lfs pull`."
    else:
        cause = f"is not {wanted} in a known format. Check the path, or convert the file."
    return MediaError(file.blob.name, cause, "not_media")
