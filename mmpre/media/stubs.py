"""Cuts video packets down to their headers.

From these a decoder learns a frame's size and its place in the order, at a small part of the cost of its pixels.
"""

_START_CODE = b"\0\0\1"
_MPEG4_PICTURE = _START_CODE + b"\xb6"
_H264_SLICES = (1, 5)
_HEADER_BYTES = 128


def stub(codec: str, extradata: bytes | None, data: bytes) -> bytes:
    """Returns a packet without most of its pixel data. For other codecs than H.264 and MPEG-4, returns it whole."""
    if codec == "mpeg4":
        # Where DivX packs two pictures together, the decoder finds the second only by reading all of the first.
        start = data.rfind(_MPEG4_PICTURE)
        return data if start < 0 else data[: start + _HEADER_BYTES]
    if codec != "h264":
        return data
    if not extradata or extradata[0] != 1:
        return _START_CODE.join(map(_cut_unit, data.split(_START_CODE)))
    if len(extradata) < 5 or extradata[4] & 3 != 3:  # Each unit follows its length, nearly always in four bytes.
        return data
    units, position = [], 0
    while position + 4 < len(data):
        end = position + 4 + int.from_bytes(data[position : position + 4])
        units.append(_cut_unit(data[position + 4 : end]))
        position = end
    return b"".join(len(unit).to_bytes(4) + unit for unit in units)


def _cut_unit(unit: bytes) -> bytes:
    return unit[:_HEADER_BYTES] if unit and unit[0] & 0x1F in _H264_SLICES else unit
