"""The little that is read from inside video packets, without a decoder."""

_START_CODE = b"\0\0\1"
_MPEG4_FRAME = _START_CODE + b"\xb6"
_HEADER_BYTES = 128
_HOLE = bytes(16)
# Where the codec's configuration record gives the size of the length that precedes each unit.
_LENGTH_FIELDS = {"h264": 4, "hevc": 21}


def stub(codec: str, extradata: bytes | None, data: bytes) -> bytes:
    """Returns an H.264 or MPEG-4 packet without most of its pixel data, and any other whole.

    From that a decoder learns a frame's size and its place in the order, at a small part of the cost of its pixels.
    """
    if codec == "mpeg4":
        # Where DivX packs two frames together, the decoder finds the second only by reading all of the first.
        start = data.rfind(_MPEG4_FRAME)
        return data if start < 0 else data[: start + _HEADER_BYTES]
    if codec != "h264":
        return data
    width = _length_bytes(codec, extradata)
    units = [unit[:_HEADER_BYTES] if _is_slice(codec, unit) else unit for unit in _units(data, width)]
    return b"".join(len(unit).to_bytes(width) + unit for unit in units) if width else _START_CODE.join(units)


def has_hole(codec: str, extradata: bytes | None, data: bytes) -> bool:
    """Says whether part of an H.264 or HEVC slice was overwritten with zeros, as by an interrupted download.

    These codecs never write three zeros in a row inside a slice, yet their decoders often turn them into pixels.
    """
    if codec not in _LENGTH_FIELDS or _HOLE not in data:
        return False
    units = _units(data, _length_bytes(codec, extradata))
    return any(_is_slice(codec, unit) and _HOLE in unit.rstrip(b"\0") for unit in units)


def _length_bytes(codec: str, extradata: bytes | None) -> int:
    """Returns the size of each unit's length, or 0 if start codes divide the units."""
    field = _LENGTH_FIELDS[codec]
    return (extradata[field] & 3) + 1 if extradata and extradata[0] == 1 and len(extradata) > field else 0


def _units(data: bytes, length_bytes: int) -> list[bytes]:
    if not length_bytes:
        return data.split(_START_CODE)
    units, position = [], 0
    while (start := position + length_bytes) < len(data):
        position = start + int.from_bytes(data[position:start])
        units.append(data[start:position])
    return units


def _is_slice(codec: str, unit: bytes) -> bool:
    return bool(unit) and (unit[0] & 0x1F in (1, 5) if codec == "h264" else unit[0] >> 1 < 32)
