"""Lists the frames of a well-formed FLAC by the numbers in their headers, which is quicker than FFmpeg's parser."""

import array
from collections.abc import Iterator

import numpy as np

from mmpre.media.blobs import BlobFile

_SYNC = b"\xff\xf8"  # Of a stream whose frames, but for the last, have one length.
_HEADER_BYTES = 10
_MOST_FRAMES = 0x10FFFF  # Frames are numbered as UTF-8 numbers characters.


def frames(file: BlobFile, start: int, most: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns each frame's bytes and samples, or None unless just the stated frames follow `start`, at most `most`."""
    info, first = file.at(0, 26), file.at(start, _HEADER_BYTES)
    length, total = int.from_bytes(info[10:12]), int.from_bytes(info[21:26]) & (1 << 36) - 1
    if info[:4] != b"fLaC" or not length or _samples(first, 1) != length:
        return None
    count, offsets, last = -(-total // length), array.array("q"), first
    if not 0 < count <= min(most, _MOST_FRAMES):
        return None
    taken, wanted = _number(0), _number(0)
    for offset, header in _possible_headers(file, start):
        if header[2:3] != first[2:3] and len(offsets) < count - 1:
            continue
        if header.startswith(wanted, 4) and header[3] & 0xF == first[3] & 0xF:
            offsets.append(offset)
            taken, wanted, last = wanted, _number(len(offsets)), header
        elif header.startswith(taken, 4):  # One of the two is only samples that look like a header.
            return None
    samples = np.minimum(length, total - length * np.arange(count))
    if len(offsets) != count or offsets[0] != start or _samples(last, len(taken)) != samples[-1]:
        return None
    sizes = np.diff(offsets, append=file.blob.size)
    return (sizes.astype(np.int32), samples) if sizes.max() <= int.from_bytes(info[15:18]) else None


def _possible_headers(file: BlobFile, start: int) -> Iterator[tuple[int, bytes]]:
    step = file.blob.block_bytes
    for position in range(start, file.blob.size, step):
        block, found = file.at(position, step) + file.at(position + step, _HEADER_BYTES), -1
        while (found := block.find(_SYNC, found + 1, step + 1)) >= 0:
            yield position + found, block[found : found + _HEADER_BYTES]


def _number(frame: int) -> bytes:
    return chr(min(frame, _MOST_FRAMES)).encode(errors="surrogatepass")


def _samples(header: bytes, number_bytes: int) -> int:
    """Returns the length of a frame, which follows its number if it is not a usual one."""
    code = int.from_bytes(header[2:3]) >> 4
    if code in (6, 7):
        return int.from_bytes(header[4 + number_bytes :][: code - 5]) + 1
    return 192 if code == 1 else (144 if code < 6 else 1) << code
