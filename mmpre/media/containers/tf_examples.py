"""Finds the values of a `tf.train.Example` or `SequenceExample`. Protobuf's own parser does not say where they lie."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

# A TFRecord is a length and its checksum, then the data and its checksum.
HEAD_BYTES, TAIL_BYTES = 12, 4

Span = tuple[int, int]  # A start and an end.

_KINDS = {1: "bytes", 2: "float", 3: "int"}
_FIXED_BYTES = {1: 8, 5: 4}


class Feature(NamedTuple):
    """A feature, or all the steps of a feature list.

    Attributes:
        kind: "bytes", "float" or "int"; "" if it is empty.
        spans: Where each value of bytes lies, or each run of numbers.
        is_sequence: Whether it is a feature list.
    """

    kind: str
    spans: list[Span]
    is_sequence: bool


def checksum(pieces: Iterable[Any], before: int = 0) -> int:
    """Returns the CRC-32C of the pieces, continuing from `before`."""
    for piece in pieces:
        before = google_crc32c.extend(before, piece)
    return before


def masked_checksum(pieces: Iterable[Any]) -> bytes:
    """Returns a checksum as a TFRecord holds it."""
    crc = checksum(pieces)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record_length(head: bytes) -> int | None:
    """Returns the length of the data that a record's first bytes announce, or None if they are no record's."""
    is_head = masked_checksum([head[:8]]) == head[8:HEAD_BYTES]
    return int.from_bytes(head[:8], "little") if is_head else None


def fields(data: Any, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yields the number, start and end of each field of a protobuf message. Raises ValueError if it is none."""
    while start < end:
        tag, start = _varint(data, start, end)
        if tag & 7 == 2:
            length, start = _varint(data, start, end)
            stop = start + length
        else:
            stop = _varint(data, start, end)[1] if tag & 7 == 0 else start + _FIXED_BYTES.get(tag & 7, end + 1)
        if stop > end:
            raise ValueError("a field runs past its message")
        yield tag >> 3, start, stop
        start = stop


def _varint(data: Any, start: int, end: int) -> tuple[int, int]:
    if start < end and data[start] < 128:
        return data[start], start + 1
    value = 0
    for place in range(start, min(end, start + 10)):
        value |= (data[place] & 127) << 7 * (place - start)
        if data[place] < 128:
            return value, place + 1
    raise ValueError("a number has no end")


def features(data: bytes) -> dict[str, Feature]:
    """Returns an example's features, with a sequence's context. Raises ValueError if it is neither."""
    found = {}
    for part, *whole in fields(data, 0, len(data)):
        if part not in (1, 2):
            raise ValueError(f"it has a field {part}")
        for _, *pair in fields(data, *whole):
            entry = {number: (start, end) for number, start, end in fields(data, *pair)}
            value, kind, spans = entry.get(2, (0, 0)), "", []
            for step in [value] if part == 1 else (step[1:] for step in fields(data, *value)):
                for number, *values in fields(data, *step):
                    if number not in _KINDS or kind not in ("", _KINDS[number]):
                        raise ValueError("a feature is of no one kind")
                    kind = _KINDS[number]
                    spans += [(start, end) for _, start, end in fields(data, *values)]
            found[data[slice(*entry.get(1, (0, 0)))].decode()] = Feature(kind, spans, part == 2)
    return found


def numbers(packed: bytes, kind: str) -> np.ndarray:
    """Returns the runs of a "float" feature, joined, as float32, or those of an "int" feature as int64."""
    if kind == "float":
        return np.frombuffer(packed, "<f4")
    if len(packed) < 3 and packed.isascii():
        return np.array(list(packed), np.int64)
    pieces = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(pieces < 128) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.sum() != len(pieces):
        raise ValueError("a number has no end")
    shifts = 7 * (np.arange(len(pieces)) - np.repeat(ends - lengths, lengths))
    return np.add.reduceat((pieces & 127).astype(np.int64) << shifts, ends - lengths)
