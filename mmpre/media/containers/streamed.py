"""WAV, AIFF and their kin as programs write them to a pipe, where they cannot go back to fill in the length."""

import struct

from mmpre.media.blobs import BlobFile

_W64_DATA = bytes.fromhex("64617461f3acd3118cd100c04f8edb8a")


def is_placeholder(length: int) -> bool:
    """Says whether a length stands for an unknown one: a huge round number, give or take a header."""
    if length >= 1 << 62 or 0x7FFF0000 <= length <= 0x80001000 or 0xFFFF0000 <= length < 1 << 32:
        return True
    return length > 10**9 - 256 and any((length + 256) % unit <= 512 for unit in (1 << 24, 10**8))


def find_samples(file: BlobFile) -> tuple[int, int] | None:
    """Returns the start of the chunk that holds the samples of a WAV, RF64 or AIFF, and its stated length."""
    head, position = file.at(0, 12), 12
    while head[8:] in (b"WAVE", b"AIFF", b"AIFC") and len(header := file.at(position, 8)) == 8:
        length = int.from_bytes(header[4:], "big" if head.startswith((b"FORM", b"RIFX")) else "little")
        if header[:4] in (b"data", b"SSND"):
            return position, length
        position += 8 + length + length % 2
    return None


def true_lengths(file: BlobFile) -> dict[int, bytes]:
    """Returns the bytes, by position, that fill in an unknown length where FFmpeg would not read past it."""
    head, size = file.at(0, 1024), file.blob.size
    if head.startswith(b"riff") and (start := head.find(_W64_DATA)) > 0:
        if is_placeholder(int.from_bytes(head[start + 16 : start + 24], "little")):
            return {16: struct.pack("<Q", size), start + 16: struct.pack("<Q", size - start)}
    elif head.startswith((b"RF64", b"BW64", b"FORM")) and (found := find_samples(file)):
        start, length = found
        if head.startswith(b"FORM"):
            if (not length or is_placeholder(length)) and size < 1 << 31:
                return {4: struct.pack(">I", size - 8), start + 4: struct.pack(">I", size - start - 8)}
        elif not (length := int.from_bytes(head[28:36], "little")) or is_placeholder(length):
            return {20: struct.pack("<QQQ", size - 8, size - start - 8, 0)}
    return {}
