"""A row's media files inside a cache record, read by ranges.

The record's `media` value is a directory followed by data. The directory is JSON with an entry for each file. A
file's data is cut into chunks (a JPEG frame, or 64 kB of anything else) with a checksum each, because a ranged read
bypasses the record's own.

| `kind` | Entry | Data |
|---|---|---|
| `bytes` | | An image, or any other file |
| `packets` | `index` | A clip's file, or only the packets of a time range |
| `frames` | `info`, `first`, `count`, `rate`, `audio_range` | An image per frame, then float32 sound |
| `video` | `info`, `index`, `first`, `sampled`, `size`, `box` | The audio's packets, then H.264 |
| `error` | `cause`, `error_kind` | None: reading the file gives that error again |
"""

import base64
import dataclasses
import functools
import itertools
import json
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmpre.errors import MediaError
from mmpre.media.blobs import Blob
from mmpre.media.clips import Clip, MediaInfo, Size
from mmpre.media.containers.tf_examples import checksum
from mmpre.media.files import FileClip
from mmpre.media.index import Index
from mmpre.media.locators import HIDDEN, register_scheme
from mmpre.records.encodings import Piece
from mmpre.records.frame_clips import FrameClip
from mmpre.records.shards import damaged, read_checked
from mmpre.records.video_clips import VideoClip

CHUNK_BYTES = 1 << 16
_PREFIX = f"{HIDDEN}cache:"


class StoredFile(NamedTuple):
    """One file, ready to be stored."""

    entry: dict[str, Any]
    chunks: Sequence[Piece] = ()


def in_chunks(data: Piece) -> list[Piece]:
    """Cuts bytes into chunks without copying them."""
    array = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
    return [array[start : start + CHUNK_BYTES] for start in range(0, len(array), CHUNK_BYTES)]


def pack(files: Iterable[StoredFile]) -> list[Piece]:
    """Returns the pieces of a `media` value, of which the first is the directory."""
    data: list[Piece] = []
    entries, start = [], 0
    for entry, chunks in files:
        sizes = [len(chunk) for chunk in chunks]
        entries.append({**entry, "start": start, "sizes": sizes, "checksums": [checksum([each]) for each in chunks]})
        data += chunks
        start += sum(sizes)
    return [json.dumps(entries, separators=(",", ":")).encode(), *data]


def locator(shard: str, start: int, length: int, crc: int, ordinal: int, name: str) -> str:
    """Returns what stands for a file's path: its shard, its directory's place and checksum, and its place in that."""
    return f"{_PREFIX}{start},{length},{crc},{ordinal},{shard}{HIDDEN}{name}"


class _Chunks:
    """One file's data in a shard."""

    def __init__(self, shard: str, start: int, entry: dict[str, Any]) -> None:
        self._shard, self._start, self._checksums = shard, start + entry["start"], entry["checksums"]
        self.edges: list[int] = np.cumsum([0, *entry["sizes"]]).tolist()

    def read(self, first: int, stop: int) -> list[bytes]:
        """Returns a run of chunks, with one request."""
        edges = [edge - self.edges[first] for edge in self.edges[first : stop + 1]]
        data = read_checked(self._shard, self._start + self.edges[first], edges[-1])
        chunks = [data[start:end] for start, end in itertools.pairwise(edges)]
        if [checksum([chunk]) for chunk in chunks] != self._checksums[first:stop]:
            raise damaged(self._shard, f"the shard is damaged near byte {self._start + self.edges[first]:,}")
        return chunks

    def read_range(self, start: int, length: int, base: int = 0) -> bytes:
        """Returns bytes of the equal chunks from `base` on."""
        first, skip = divmod(start, CHUNK_BYTES)
        stop = -(-(start + length) // CHUNK_BYTES)
        return b"".join(self.read(base + first, base + stop))[skip : skip + length] if length else b""


@dataclasses.dataclass(frozen=True)
class _CheckedBlob(Blob):
    chunks: Any = dataclasses.field(default=None, compare=False, repr=False)

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        return self.chunks.read_range(start, max(0, min(self.size - start, self.size if length is None else length)))


# An example's probe and decode follow each other closely, so a short memory spares a second reading.
@functools.lru_cache(maxsize=512)
def _open(text: str) -> Blob | Clip:
    place, _, name = text.removeprefix(_PREFIX).partition(HIDDEN)
    *numbers, shard = place.split(",", 4)
    start, length, crc, ordinal = map(int, numbers)
    directory = read_checked(shard, start, length)
    if checksum([directory]) != crc:
        raise damaged(shard, f"the shard is damaged at byte {start:,}")
    entry = json.loads(directory)[ordinal]
    if entry["kind"] == "error":
        raise MediaError(name, entry["cause"], entry["error_kind"])
    chunks = _Chunks(shard, start + length, entry)
    if entry["kind"] == "frames":
        sound = functools.partial(chunks.read_range, base=entry["count"])
        return FrameClip(name, _decode_info(entry["info"]), entry, chunks.read, sound)
    blob = _CheckedBlob(name, shard, chunks.edges[-1], start + length + entry["start"], chunks)
    if entry["kind"] == "bytes":
        return blob
    packets = FileClip(blob, Index.from_bytes(base64.b64decode(entry["index"])))
    return VideoClip(_decode_info(entry["info"]), entry, packets) if entry["kind"] == "video" else packets


def encode_info(info: MediaInfo, size: Size) -> dict[str, Any]:
    """Returns a clip's description, at this size, for a directory. The frames' times become exact, short text."""
    seconds = base64.b64encode(zlib.compress(info.frame_seconds.astype("<f8").tobytes())).decode()
    return {**vars(info), "height": size[0], "width": size[1], "frame_seconds": seconds}


def _decode_info(fields: dict[str, Any]) -> MediaInfo:
    seconds = np.frombuffer(zlib.decompress(base64.b64decode(fields["frame_seconds"])), "<f8")
    return MediaInfo(**{**fields, "frame_seconds": seconds})


register_scheme(_PREFIX, _open)
