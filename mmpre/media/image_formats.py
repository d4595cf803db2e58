"""What the first bytes of an image say: whether it is an animation."""

from mmpre.media.blobs import BlobFile

_PNG = b"\x89PNG\r\n\x1a\n"


def animation_format(file: BlobFile) -> str:
    """Returns "GIF", "PNG", "WEBP" or "AVIF" for an animation, and otherwise "". Every GIF counts as one."""
    head = file.at(0, 64)
    if head.startswith(b"GIF8"):
        return "GIF"
    if head.startswith(b"RIFF") and head[8:16] == b"WEBPVP8X" and int.from_bytes(head[20:21]) & 2:
        return "WEBP"
    if head[4:12] == b"ftypavis":
        return "AVIF"
    position = len(_PNG)
    while head.startswith(_PNG) and len(chunk := file.at(position, 8)) == 8 and chunk[4:] != b"IDAT":
        if chunk[4:] == b"acTL":
            return "PNG"
        position += 12 + int.from_bytes(chunk[:4])
    return ""
