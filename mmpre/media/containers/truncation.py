"""Finds files that end early or have holes, which FFmpeg reads as shorter ones."""

from mmpre.media.blobs import BlobFile, is_trailer
from mmpre.media.clips import corrupt, truncated
from mmpre.media.containers import matroska, mp3, mp4
from mmpre.media.containers.streamed import find_samples, is_placeholder

# The formats that store their duration, and how much shorter their packets may be.
DURATION_SLACK_SECONDS = {"flac": 0.001, "wv": 0.001, "ape": 0.001, "tta": 0.001, "flv": 0.5, "mxf": 0.1}

_LONGEST_OGG_PAGE = 65307
_FLV_TAGS = (8, 9, 15, 18)  # Audio, video, and two kinds of metadata.
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


def check_structure(file: BlobFile) -> None:
    """Raises MediaError if the file's own framing shows that it is not whole."""
    head = file.at(0, 1024)
    name, size = file.blob.name, file.blob.size
    if mp4.matches(head):
        mp4.check_whole(file)
    elif matroska.matches(head):
        matroska.check_whole(file)
    elif head.startswith(b"FLV\1"):
        _check_flv(file)
    elif packet_bytes := next((step for step in (188, 192) if head[step - 188 :: step].startswith(b"GGGG")), 0):
        _check_transport_stream(file, packet_bytes)
    elif (declared := _declared_size(file, head)) > size:
        raise truncated(name, f"it has {size:,} of {declared:,} bytes")
    elif not _ends_properly(file, head):
        raise truncated(name, "it ends in the middle of its data")


def check_duration(file: BlobFile, format_name: str, declared_seconds: float, found_seconds: float) -> None:
    """Raises MediaError if the packets end well before a duration that was stored, rather than estimated."""
    slack_seconds = DURATION_SLACK_SECONDS.get(format_name)
    if format_name == "mp3" and mp3.has_frame_count(file):
        slack_seconds = 0.08
    if slack_seconds is not None and found_seconds < declared_seconds - slack_seconds:
        raise truncated(file.blob.name, f"it holds {found_seconds:.2f} of {declared_seconds:.2f} seconds")


def _check_flv(file: BlobFile) -> None:
    position = int.from_bytes(file.at(5, 4)) + 4
    while position < file.blob.size:
        header = file.at(position, 4)
        end = position + 11 + int.from_bytes(header[1:]) + 4
        if header[0] & 0x1F not in _FLV_TAGS:
            if is_trailer(file, position):
                return
            raise corrupt(file.blob.name, f"its structure breaks at byte {position:,}")
        if end > file.blob.size:
            raise truncated(file.blob.name, "it ends in the middle of its data")
        position = end


def _check_transport_stream(file: BlobFile, packet_bytes: int) -> None:
    """Each 188-byte packet starts with "G". In one variant, a time code precedes it."""
    end = file.blob.size // packet_bytes * packet_bytes
    # What follows the last whole packet is harmless, unless it is the start of another.
    if end < file.blob.size and file.at(end + packet_bytes - 188, 1) in (b"G", b""):
        raise truncated(file.blob.name, "it ends in the middle of its data")
    step = file.blob.block_bytes // packet_bytes * packet_bytes
    for start in range(0, end, step):
        if file.at(start, min(step, end - start))[packet_bytes - 188 :: packet_bytes].strip(b"G"):
            raise corrupt(file.blob.name, f"its structure breaks after byte {start:,}")


def _declared_size(file: BlobFile, head: bytes) -> int:
    """Returns the size that the header promises, or 0."""
    if head.startswith((b"RIFF", b"FORM")) and (samples := find_samples(file)):
        # Tags that follow the samples do not matter, and some writers count the chunk's own header.
        return 0 if is_placeholder(samples[1]) else sum(samples)
    if head.startswith((b"RIFF", b"FORM")):
        end = 0
        while (header := file.at(end, 8)).startswith(head[:4]):  # A large AVI is several such chunks.
            length = int.from_bytes(header[4:], "little" if head.startswith(b"RIFF") else "big")
            if length == 0 or (length > 2e9 and is_placeholder(length)):
                return 0
            end += 8 + length + length % 2
        return end - 9  # Some writers count the chunk's own header, or leave out its padding.
    if head.startswith(b".snd") and not is_placeholder(int.from_bytes(head[8:12])):
        return int.from_bytes(head[4:8]) + int.from_bytes(head[8:12])
    if head.startswith(b"caff"):
        end = 8
        while len(header := file.at(end, 12)) == 12 and header[4] == 0:  # An unknown length is -1.
            end += 12 + int.from_bytes(header[4:])
        return end
    if head.startswith(b"RF64"):
        length = int.from_bytes(head[20:28], "little")
        return 0 if is_placeholder(length) else length
    if head.startswith(b"riff"):
        length = int.from_bytes(head[16:24], "little")
        return 0 if is_placeholder(length) else length
    if head.startswith(_ASF_HEADER) and (start := head.find(_ASF_FILE_PROPERTIES)) > 0:
        is_broadcast = int.from_bytes(head[start + 88 : start + 89]) & 1
        return 0 if is_broadcast else int.from_bytes(head[start + 40 : start + 48], "little")
    return 0


def _gif_is_whole(file: BlobFile) -> bool:
    """Says whether a GIF's blocks run to its end marker, or to an image's end where the marker was left out."""

    def palette_bytes(position: int) -> int:
        flags = int.from_bytes(file.at(position, 1))
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    position, previous = 13 + palette_bytes(10), b""
    while (kind := file.at(position, 1)) in (b",", b"!"):
        position += 2 if kind == b"!" else 11 + palette_bytes(position + 9)
        while (length := file.at(position, 1)) != b"\0":
            if not length:
                return False
            position += 1 + length[0]
        position, previous = position + 1, kind
    return kind == b";" or (not kind and previous == b",")


def _ends_properly(file: BlobFile, head: bytes) -> bool:
    size = file.blob.size
    if head.startswith(b"OggS"):
        tail = file.at(max(0, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
        page = tail[tail.rfind(b"OggS\0") :].ljust(27, b"\0")
        lengths = page[27 : 27 + page[26]]
        spare = len(page) - 27 - page[26] - sum(lengths)
        # Recorders of voice notes and of live streams never mark a last page. Theirs must at least end a packet.
        return spare >= 0 if page[5] & 4 else spare == 0 and len(lengths) > 0 and lengths[-1] < 255
    if head.startswith(b"GIF8"):
        return b"\0;" in file.at(max(0, size - 64), 64) or _gif_is_whole(file)
    if head.startswith(b"\0\0\1\xba"):  # MPEG-PS: the last packet's length must fit.
        tail = file.at(max(0, size - (1 << 16)), 1 << 16)
        start = max(tail.rfind(b"\0\0\1" + kind) for kind in (b"\xe0", b"\xc0", b"\xbd", b"\xbe"))
        return start < 0 or start + 6 + int.from_bytes(tail[start + 4 : start + 6]) <= len(tail)
    return True
