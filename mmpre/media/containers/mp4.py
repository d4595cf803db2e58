"""The little of MP4 and QuickTime that FFmpeg does not pass on: whether a file is whole, and its frames' order."""

import struct
from collections.abc import Iterator

import numpy as np

from mmpre.media.blobs import BlobFile, not_media
from mmpre.media.clips import truncated

_Span = tuple[int, int]


def matches(head: bytes) -> bool:
    """Says whether a file's first bytes are those of an MP4 or QuickTime file."""
    return head[4:8] in (b"ftyp", b"moov", b"mdat", b"styp") or (head[:1] == b"\0" and head[4:8] in (b"wide", b"free"))


def check_whole(file: BlobFile) -> None:
    """Raises MediaError if the file ends inside its data or its index, or has no index."""
    name, size = file.blob.name, file.blob.size
    kinds = []
    for kind, (_, end) in _boxes(file, (0, size)):
        if end > size and kind in (b"ftyp", b"moov", b"moof", b"mdat"):  # Phones append trailers that are no boxes.
            raise truncated(name, f"it has {size:,} of at least {end:,} bytes")
        kinds.append(kind)
    if b"moov" not in kinds and b"meta" in kinds:
        raise not_media(file, "a video or audio file")  # A HEIF or AVIF image.
    if b"moov" not in kinds:
        raise truncated(name, "its index (the moov box) is missing")
    if kinds[-1] == b"moof":
        raise truncated(name, "its last fragment has no data")


def composition_offsets(file: BlobFile, stream: int, count: int) -> np.ndarray | None:
    """Returns [count] integers: how long after it is decoded each of a stream's samples is shown.

    Returns None if the tables alone do not describe those samples, as when the file is fragmented or encrypted.
    """
    movie = _find(file, (0, file.blob.size), b"moov")
    children = list(_boxes(file, movie)) if movie else []
    tracks = [span for kind, span in children if kind == b"trak"]
    if stream >= len(tracks) or any(kind in (b"mvex", b"pssh") for kind, _ in children):
        return None
    table = _find(file, tracks[stream], b"mdia", b"minf", b"stbl")
    boxes = dict(_boxes(file, table)) if table else {}
    if b"stsd" not in boxes or file.at(boxes[b"stsd"][0] + 4, 4) != b"\0\0\0\1" or b"senc" in boxes:
        return None
    if b"ctts" not in boxes:
        return np.broadcast_to(0, count)
    start, end = boxes[b"ctts"]
    data = file.at(start + 8, max(0, min(end - start - 8, 8 * count)))
    repeats, offsets = np.frombuffer(data, ">i4", len(data) // 8 * 2).reshape(-1, 2).T
    # Where an edit list made FFmpeg drop samples, its entries no longer line up with this table.
    if repeats.sum() != count or (repeats < 0).any() or end - start - 8 > len(data):
        return None
    return np.repeat(offsets, repeats)


def _boxes(file: BlobFile, span: _Span) -> Iterator[tuple[bytes, _Span]]:
    """Yields the kind of each box in a span of the file, and the span of its content."""
    position, end = span
    while position + 8 <= end and len(header := file.at(position, 16)) >= 8:
        size, kind = struct.unpack_from(">I4s", header)
        header_size = 16 if size == 1 else 8
        size = int.from_bytes(header[8:]) if size == 1 else size or end - position
        if size < header_size:
            return
        yield kind, (position + header_size, position + size)
        position += size


def _find(file: BlobFile, span: _Span, *path: bytes) -> _Span | None:
    found = next((content for kind, content in _boxes(file, span) if kind == path[0]), None)
    return _find(file, found, *path[1:]) if found and path[1:] else found
