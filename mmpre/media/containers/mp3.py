"""Lists the frames of a well-formed MP3 from their headers, ten times as fast as through FFmpeg's demuxer."""

import array
import functools
import struct

import numpy as np

from mmpre.media.blobs import BlobFile

_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_LOW_RATE_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_RATES = (44100, 48000, 32000)
_RATE_DIVISORS = {0xFA: 1, 0xF2: 2, 0xE2: 4}  # By the second byte: layer III of MPEG 1, 2 and 2.5.
_DECODER_DELAY = 529
_ID3V1_BYTES = 128
_TELLING_FRAMES = 8
# The mark, which fields follow, frames, bytes, and in LAME's part the samples of delay and padding.
_XING = struct.Struct(">4sIII125x3s")


def matches(file: BlobFile) -> bool:
    """Says whether a file starts with several frames of MP3, which spares FFmpeg from trying every other format."""
    return len(_walk(file, _after_tag(file), _TELLING_FRAMES)[0]) == _TELLING_FRAMES


def frame_sizes(file: BlobFile, start: int, most: int) -> np.ndarray | None:
    """Returns the frames' sizes from `start`, or None unless at most `most` of one kind fill the rest of the file."""
    sizes, end = _walk(file, start, most)
    has_tag = file.blob.size - end == _ID3V1_BYTES and file.at(end, 3) == b"TAG"
    return np.array(sizes, np.int32) if sizes and (has_tag or end == file.blob.size) else None


def padding(file: BlobFile, frames: int, frame_samples: int, priming: int) -> int | None:
    """Returns how many samples of the last frame FFmpeg marks as padding, or None if the file's header is unusual."""
    if not priming:  # FFmpeg takes both from LAME's header, or neither.
        return 0
    start = _after_tag(file)
    head = file.at(start, 36 + _XING.size).ljust(36 + _XING.size)
    for place in (13, 21, 36):
        mark, fields, stated_frames, stated_bytes, gaps = _XING.unpack_from(head, place)
        delay, extra = divmod(int.from_bytes(gaps), 1 << 12)
        fits = stated_frames == frames and abs(file.blob.size - start - stated_bytes) < stated_bytes // 32
        if mark in (b"Xing", b"Info") and fields == 0xF and fits and priming == delay + _DECODER_DELAY:
            return min(max(extra - _DECODER_DELAY, 0), frame_samples)
    return None


def has_frame_count(file: BlobFile) -> bool:
    """Says whether the file states its length, which FFmpeg otherwise estimates."""
    first_frame = file.at(_after_tag(file), 64)
    return any(mark in first_frame for mark in (b"Xing", b"Info", b"VBRI"))


def _after_tag(file: BlobFile) -> int:
    tag = file.at(0, 10)
    return 10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1])) if tag.startswith(b"ID3") else 0


def _walk(file: BlobFile, position: int, most: int) -> tuple["array.array[int]", int]:
    """Returns the sizes of up to `most` frames that follow each other and are like the first, and where they end."""
    sizes, head = array.array("i"), file.at(position, 3).ljust(3)
    if head[1] & ~1 not in _RATE_DIVISORS or head[2] >> 2 & 3 == len(_RATES):
        return sizes, position
    size_of, block_bytes = _sizes_by_header(head[1], head[2] >> 2 & 3).get, file.blob.block_bytes
    while True:
        block, offset = file.at(position, min(block_bytes, 2048 * (most - len(sizes)))), 0
        while size := size_of(block[offset : offset + 3]):
            sizes.append(size)
            offset += size
        position += offset
        if not offset or len(sizes) >= most:
            return sizes[:most], position - sum(sizes[most:])


@functools.cache
def _sizes_by_header(second_byte: int, rate_number: int) -> dict[bytes, int]:
    divisor = _RATE_DIVISORS[second_byte & ~1]
    rate, samples, kilobits = _RATES[rate_number] // divisor, 1152, _KILOBITS
    if divisor > 1:
        samples, kilobits = 576, _LOW_RATE_KILOBITS
    return {
        bytes([0xFF, second_byte, number << 4 | rate_number << 2 | flags]): samples * 125 * each // rate + (flags >> 1)
        for number, each in enumerate(kilobits, 1)
        for flags in range(4)  # One more byte, and a private bit.
    }
