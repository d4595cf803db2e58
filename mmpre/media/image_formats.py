"""The little that is read from the structure of image files, without a decoder."""

import re
import struct
import zlib
from collections.abc import Iterator

from mmpre.media.blobs import BlobFile
from mmpre.media.clips import truncated

JPEG_END = b"\xff\xd9"

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"tRNS", b"acTL", b"fcTL", b"fdAT")  # Optional chunks that decide pixels.
_ORIENTATION_KEYS = (b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif")
_LONGEST_TEXT = (1 << 20) - 1  # Pillow refuses the whole image for more.
_HEVC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx"}
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Those with a length, and the end.
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)  # Baseline, extended and progressive.
_JPEG_TABLES_AND_METADATA = {0xC4, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)}
_JPEG_APP1, _JPEG_SCAN = 0xE1, 0xDA
# An orientation other than 1: as an EXIF entry in either byte order, or in XMP. Other bytes may match by chance.
_MAY_TURN = re.compile(
    rb"\x01\x12\0(?!\x03\0\0\0\x01\0\x01)|\x12\x01.\0(?!\x01\0\0\0\x01\0)|tiff:Orientation(?!(=\"|>)1)", re.DOTALL
)


def animation_format(file: BlobFile) -> str:
    """Returns "GIF", "PNG", "WEBP" or "AVIF" for an animation, and otherwise "". Every GIF counts as one."""
    head = file.at(0, 32)
    if head.startswith(b"GIF8"):
        return "GIF"
    if head.startswith(b"RIFF") and head[8:16] == b"WEBPVP8X" and int.from_bytes(head[20:21]) & 2:
        return "WEBP"
    if head[4:12] == b"ftypavis":
        return "AVIF"
    if head.startswith(_PNG):
        kinds = (kind for kind, _, _ in _png_chunks(file) if kind in (b"acTL", b"IDAT"))
        return "PNG" if next(kinds, b"") == b"acTL" else ""
    return ""


def is_heic(file: BlobFile) -> bool:
    """Says whether a file is a HEIF image that is coded with HEVC, as phones take them."""
    head = file.at(0, 64)
    brands = {head[start : start + 4] for start in range(8, min(64, int.from_bytes(head[:4])), 4)}
    return head[4:8] == b"ftyp" and bool(brands & _HEVC_BRANDS)


def upright_jpeg_size(file: BlobFile) -> tuple[int, int] | None:
    """Returns the (height, width) of an ordinary JPEG that needs no turning, many times faster than Pillow; or None."""
    start, size = 2, None
    if file.at(0, 2) != b"\xff\xd8":
        return None
    while len(head := file.at(start, 10)) == 10:
        mark, kind, length, bits, height, width, channels = struct.unpack(">BBHBHHB", head)
        if mark != 0xFF or length < 2:
            break
        if kind == _JPEG_SCAN:
            return size
        if kind in _JPEG_FRAMES and bits == 8 and height and width and channels in (1, 3):
            size = height, width
        elif kind not in _JPEG_TABLES_AND_METADATA:
            break
        if kind == _JPEG_APP1 and _MAY_TURN.search(file.at(start, 2 + length)):
            break
        start += 2 + length
    return None


def webp_with_alpha(data: bytes) -> bytes:
    """Marks an animated WebP as having alpha. Encoders forget that the canvas around their frames is transparent."""
    return data[:20] + bytes([data[20] | 0x10]) + data[21:]


def png_without_metadata(file: BlobFile, *, whole: bool) -> bytes:
    """Returns a PNG, or just its header, with only what decides its pixels and their orientation.

    Pillow refuses an image whose other chunks are large or damaged.
    """
    parts, has_pixels = [_PNG], False
    for kind, start, length in _png_chunks(file):
        has_pixels = has_pixels or kind == b"IDAT"
        if has_pixels and not whole:
            return b"".join([*parts, file.at(start, 8)])
        if kind[:1].isupper() or kind in _PNG_PIXEL_CHUNKS:
            parts.append(file.at(start, length))
        elif kind in (b"eXIf", b"tEXt", b"zTXt", b"iTXt") and _may_orient(chunk := file.at(start, length)):
            parts.append(chunk)
    if not has_pixels:
        raise truncated(file.blob.name, "it ends before its pixels")
    return b"".join(parts)


def _png_chunks(file: BlobFile) -> Iterator[tuple[bytes, int, int]]:
    """Yields each chunk's kind, start and length, with its header and checksum."""
    start, kind = len(_PNG), b""
    while kind != b"IEND" and len(header := file.at(start, 8)) == 8:
        kind, length = header[4:], 12 + int.from_bytes(header[:4])
        yield kind, start, length
        start += length


def _may_orient(chunk: bytes) -> bool:
    """Says whether a PNG chunk is intact EXIF or XMP, of a size that Pillow takes."""
    kind, (key, _, text) = chunk[4:8], chunk[8:-4].partition(b"\0")
    if zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    if kind == b"eXIf" or key not in _ORIENTATION_KEYS:
        return kind == b"eXIf"
    try:
        if kind == b"zTXt":
            text = zlib.decompressobj().decompress(text[1:], _LONGEST_TEXT)
        elif kind == b"iTXt" and text[:1] == b"\1":
            text = zlib.decompressobj().decompress(text[2:].split(b"\0", 2)[-1], _LONGEST_TEXT)
    except zlib.error:
        return False
    return len(text) < _LONGEST_TEXT


def jpeg_has_every_scan(data: bytes) -> bool:
    """Says whether a JPEG has begun a scan for the last bit of each coefficient. A decoder does not miss whole scans.

    It is false for arithmetic coding, whose decoder does not miss the end of a scan either.
    """
    missing: set[tuple[int, int]] | None = None
    position = 2
    while (found := _JPEG_MARKER.search(data, position)) and found[0] != JPEG_END:
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        body = data[found.end() + 2 : position]
        if found[0] in (b"\xff\xc0", b"\xff\xc1", b"\xff\xc2"):
            missing = {(component, coefficient) for component in body[6::3] for coefficient in range(64)}
        elif found[0] == b"\xff\xda" and missing and len(body) > 3 and not body[-1] & 15:
            covered = range(body[-3], body[-2] + 1)
            missing -= {(component, coefficient) for component in body[1:-3:2] for coefficient in covered}
    return missing == set()
