"""Features as the bytes of one record, in a TFRecord file or in a tar file.

A record is a list of pieces that are written one after another, so that a 67 MB example is never copied. That is why
the `tf.train.Example` message is spelled out here: protobuf would copy it several times.
"""

import io
import json
import struct
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from mmpre.media.containers.tf_examples import HEAD_BYTES, TAIL_BYTES, fields, masked_checksum

Piece = bytes | np.ndarray  # An array is uint8, with one axis.
Features = Mapping[str, np.ndarray]  # Text is an object array of bytes.
# Each feature's dtype ("string" for text) and shape. One that is "trimmed" may be shorter on its first axis.
Specs = Mapping[str, Mapping[str, Any]]


def raw(array: np.ndarray) -> np.ndarray:
    """Returns an array's bytes in C order, without a copy where it can."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Encoding(Protocol):
    """A kind of shard file. `trailer` follows its last record."""

    trailer: bytes

    def file_name(self, split: str, shard: int, shards: int) -> str: ...

    def encode(self, number: int, features: Features) -> list[Piece]: ...

    def decode(self, record: np.ndarray, specs: Specs) -> dict[str, np.ndarray]:
        """Inverts `encode`. The arrays may be views of `record`."""


class TFRecord:
    """`tf.train.Example`s of byte lists: text as it is, and numbers as one raw little-endian value."""

    trailer = b""

    def file_name(self, split: str, shard: int, shards: int) -> str:
        return f"{split}.tfrecord-{shard:05}-of-{shards:05}"

    def encode(self, number: int, features: Features) -> list[Piece]:
        return frame_example(
            {key: [[text] for text in x.flat] if x.dtype == object else [[raw(x)]] for key, x in features.items()}
        )

    def decode(self, record: np.ndarray, specs: Specs) -> dict[str, np.ndarray]:
        decoded = {}
        (features,) = _fields(record[HEAD_BYTES:-TAIL_BYTES])
        for name, feature in map(_fields, _fields(features)):
            key = name.tobytes().decode()
            (values,) = _fields(feature)
            if specs[key]["dtype"] == "string":
                array = np.array([text.tobytes() for text in _fields(values)], object)
            else:
                array = next(_fields(values)).view(specs[key]["dtype"])
            decoded[key] = _shaped(array, specs[key])
        return decoded


def frame_example(features: Mapping[str, Sequence[Sequence[Piece]]]) -> list[Piece]:
    """Returns a TFRecord of byte-list features, each value given in pieces. The last value ends the record's data."""
    entries: list[Piece] = []
    for key, values in features.items():
        byte_list = [piece for value in values for piece in _field(1, value)]
        entries += _field(1, [*_field(1, [key.encode()]), *_field(2, _field(1, byte_list))])
    data = _field(1, entries)
    length = struct.pack("<Q", sum(map(len, data)))
    return [length, masked_checksum([length]), *data, masked_checksum(data)]


def _field(number: int, pieces: Sequence[Piece]) -> list[Piece]:
    """Returns a length-delimited protobuf field."""
    head, length = [number << 3 | 2], sum(map(len, pieces))
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return [bytes([*head, length]), *pieces]


def _fields(message: np.ndarray) -> Iterator[np.ndarray]:
    """Yields the contents of a message's fields."""
    return (message[start:end] for _, start, end in fields(message.data, 0, len(message)))


class Tar:
    """WebDataset samples: `NUMBER.FEATURE.npy` for each array, and `NUMBER.json` for all text."""

    trailer = bytes(2 * tarfile.BLOCKSIZE)

    def file_name(self, split: str, shard: int, shards: int) -> str:
        return f"{split}-{shard:05}-of-{shards:05}.tar"

    def encode(self, number: int, features: Features) -> list[Piece]:
        members: dict[str, list[Piece]] = {}
        texts = {}
        for key, array in features.items():
            if array.dtype == object:
                decoded = [text.decode(errors="surrogateescape") for text in array.flat]
                texts[key] = np.array(decoded, object).reshape(array.shape).tolist()
                continue
            header = io.BytesIO()
            description = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(header, description)
            members[_member_suffix(key)] = [header.getvalue(), raw(array)]
        members["json"] = [json.dumps(texts).encode()]
        pieces: list[Piece] = []
        for suffix, content in members.items():
            member = tarfile.TarInfo(f"{number:09}.{suffix}")
            member.size = sum(map(len, content))
            pieces += [member.tobuf(tarfile.USTAR_FORMAT), *content, bytes(-member.size % tarfile.BLOCKSIZE)]
        return pieces

    def decode(self, record: np.ndarray, specs: Specs) -> dict[str, np.ndarray]:
        contents, position = {}, 0
        while position < len(record):
            start = position + tarfile.BLOCKSIZE
            member = tarfile.TarInfo.frombuf(record[position:start].tobytes(), "utf-8", "strict")
            contents[member.name.partition(".")[2]] = record[start : start + member.size]
            position = start + member.size + -member.size % tarfile.BLOCKSIZE
        texts, decoded = json.loads(contents["json"].tobytes()), {}
        for key, spec in specs.items():
            if spec["dtype"] == "string":
                flat = np.array(texts[key], object).flat
                array = np.array([text.encode(errors="surrogateescape") for text in flat], object)
            else:
                content = contents[_member_suffix(key)]
                (header_bytes,) = struct.unpack_from("<H", content.data, 8)
                array = content[10 + header_bytes :].view(spec["dtype"])
            decoded[key] = _shaped(array, spec)
        return decoded


def _shaped(array: np.ndarray, spec: Mapping[str, Any]) -> np.ndarray:
    return array.reshape([-1, *spec["shape"][1:]] if spec.get("trimmed") else spec["shape"])


def _member_suffix(key: str) -> str:
    return f"{key.replace('/', '.')}.npy"


ENCODINGS: dict[str, Encoding] = {"tfrecord": TFRecord(), "tar": Tar()}
