"""Tells encoded media from text by their first bytes, where nothing else says which a value is."""

import re

# Signatures that are plain letters need a byte after them that no text has.
_KINDS = {
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a.{,14}[\0-\x08\x80-\xff]|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*"
    rb"|\0...ftyp(avi[fs]|hei[cx]|mif1)|\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "audio": rb"(RIFF|RF64)....WAVE|fLaC[\0\x80]|ID3[\2-\4]|\xff[\xe0-\xfd]|OggS\0(?!.{,40}theora)|\0...ftypM4[AB] "
    rb"|FORM....AIF|\.snd\0|caff\0|#!AMR\n|NIST_1A\n",
    "video": rb"\0...(ftyp|moov|mdat|wide|free)|\x1aE\xdf\xa3|RIFF....AVI |FLV\1|\0\0\1[\xba\xb3]|\0\0\0\1|OggS\0"
    rb"|0&\xb2u|G[\x40\0-\x1f].{186}G[\x40\0-\x1f]",
}
_SIGNATURES = {kind: re.compile(pattern, re.DOTALL) for kind, pattern in _KINDS.items()}


def media_kind(data: bytes) -> str:
    """Returns "image", "audio" or "video" for the usual formats, and else "". The first 512 bytes are enough."""
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(data)), "")
