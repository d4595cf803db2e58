"""WAVs of plain PCM, whose packets can be listed without reading them."""

import struct

import numpy as np

from mmpre.media.blobs import BlobFile
from mmpre.media.containers.streamed import find_samples, is_placeholder

_PLAIN_SAMPLES = ((1, 8), (1, 16), (1, 24), (1, 32), (3, 32))  # Integers or floats, and their bits.
_SYNC_WORDS = np.frombuffer(bytes.fromhex("7ffe8001 fe7f0180 1fffe800 ff1f00e8 72f81f4e"), np.uint32)
_SEARCHED_BYTES = 1 << 17
_PACKET_BYTES = 1 << 15


def sample_bytes(file: BlobFile) -> int:
    """Returns the size of one sample of all channels, or 0 unless the file is a WAV of the usual kinds of PCM."""
    head = file.at(0, 36).ljust(36)
    kind, channels, size, bits = struct.unpack_from("<HH8xHH", head, 20)
    is_wav = head[:4] == b"RIFF" and head[8:16] == b"WAVEfmt "
    return size if is_wav and (kind, bits) in _PLAIN_SAMPLES and 8 * size == channels * bits else 0


def may_hide_a_codec(file: BlobFile) -> bool:
    """DTS and AC-3 may pose as a WAV's samples. FFmpeg's search for them takes longer than reading the samples does."""
    start = file.at(0, _SEARCHED_BYTES)
    words = (np.frombuffer(start, np.uint32, (len(start) - shift) // 4, shift) for shift in (0, 2))
    return any((each == _SYNC_WORDS[:, None]).any() for each in words)


def packet_sizes(file: BlobFile, start: int) -> np.ndarray | None:
    """Cuts the samples into packets. Returns None unless they are one whole chunk of a known length, from `start`."""
    if not (unit := sample_bytes(file)) or not (found := find_samples(file)):
        return None
    length = found[1]
    after = file.blob.size - start - length
    if found[0] + 8 != start or not length or length % unit or is_placeholder(length):
        return None
    if not 0 <= after <= _SEARCHED_BYTES or b"data" in file.at(start + length, after):
        return None
    return np.diff([*range(0, length, max(1, _PACKET_BYTES // unit) * unit), length]).astype(np.int32)
