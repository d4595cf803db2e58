"""Checks the structure of Matroska and WebM files, as FFmpeg steps over damage in them without a word."""

from mmpre.media.blobs import BlobFile, is_trailer
from mmpre.media.clips import corrupt, truncated

_HEADER, _SEGMENT, _CLUSTER, _BLOCK_GROUP = 0x1A45DFA3, 0x18538067, 0x1F43B675, 0xA0
_SIMPLE_BLOCK = 0xA3
_SMALL_BLOCK_BYTES = 1 << 14
_ENTERED = frozenset({_SEGMENT, _CLUSTER, _BLOCK_GROUP})
# All else that a segment, a cluster or a block group may hold.
_STEPPED_OVER = frozenset(
    {_HEADER, 0xEC, 0xBF}
    | {0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
    | {0xE7, 0x5854, 0xA7, 0xAB, _SIMPLE_BLOCK, 0xAF}
    | {0xA1, 0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E, 0xC8}
)
_POSE_ANGLES = (b"\x76\x73", b"\x76\x75")  # ProjectionPoseYaw and ProjectionPoseRoll.


def matches(head: bytes) -> bool:
    """Says whether a file's first bytes are those of a Matroska or WebM file."""
    return head.startswith(_HEADER.to_bytes(4))


def check_whole(file: BlobFile) -> None:
    """Raises MediaError unless the elements follow each other without a break, to the end of the segment."""
    name, size = file.blob.name, file.blob.size
    position, end, stated_end = 0, size, 0
    while position < end:
        header = file.at(position, 12).ljust(17, b"\x80")
        id_bytes = 9 - header[0].bit_length()
        size_bytes = 9 - header[id_bytes].bit_length()
        element = int.from_bytes(header[:id_bytes])
        unknown = (1 << 7 * size_bytes) - 1  # A live recording does not know its length.
        length = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown
        content = position + id_bytes + size_bytes
        is_new = position >= stated_end
        if (content <= size or is_new) and element not in _ENTERED and element not in _STEPPED_OVER:
            if is_new and is_trailer(file, position):
                return
            raise corrupt(name, f"its structure breaks at byte {position:,}")
        if length == unknown and element in _ENTERED:
            length = 0
        elif element == _SEGMENT:
            end = content + length
        stated_end = max(stated_end, content + length)
        if content + length > size:
            raise truncated(name, f"it has {size:,} of at least {content + length:,} bytes")
        position = content if element in _ENTERED else content + length
        if element == _SIMPLE_BLOCK and length < _SMALL_BLOCK_BYTES:
            position += _small_blocks(file.at(position, _SMALL_BLOCK_BYTES))


def _small_blocks(data: bytes) -> int:
    """Returns the length of the whole simple blocks that `data` starts with. Most of a file is these."""
    position, end = 0, len(data)
    while position + 3 < end and data[position] == _SIMPLE_BLOCK and (size := data[position + 1]) >= 0x40:
        step = 2 + (size & 0x7F) if size & 0x80 else 3 + ((size & 0x3F) << 8 | data[position + 2])
        if position + step > end:
            break
        position += step
    return position


def may_be_turned(file: BlobFile, first_packet: int) -> bool:
    """Returns False only if the header, which ends before the byte `first_packet`, sets no rotation or mirroring."""
    header = file.at(0, min(first_packet, 1 << 16))
    return len(header) < first_packet or any(angle in header for angle in _POSE_ANGLES)
