"""The shards of a cache that seqio's own script wrote, made to read like those of `mmpre cache`.

The script shuffles the records and writes no index. Each record's `entry` feature holds its entry, so the first reader
walks the shards, skipping the media, and saves the index beside them.
"""

import concurrent.futures
import contextlib
import dataclasses
import gzip
import json
import logging
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from mmpre import storage
from mmpre.errors import DataError
from mmpre.records.shards import ShardSet

_HEAD_BYTES, _TAIL_BYTES = 12, 4  # Around each record of a TFRecord file.
_READERS = 16
_REMEDY = "Delete the folder, and write the cache again."
_logger = logging.getLogger("mmpre")


@dataclasses.dataclass(frozen=True)
class SeqioShards(ShardSet):
    """A set in which each record counts as a shard of its own, whose path is that of the file that it lies in."""

    entries: Sequence[Mapping[str, Any]] = ()

    def path(self, shard: int) -> str:
        return storage.join(self.folder, self.entries[shard]["file"])

    def read_columns(self, dtypes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return {name: np.fromiter((entry[name] for entry in self.entries), dtype) for name, dtype in dtypes.items()}


def open_seqio_shards(folder: str, split: str) -> SeqioShards | None:
    """Returns a split's cache, or None if the script has written none there. Raises DataError if it is damaged."""
    info_path = storage.join(folder, f"info.{split}.json")
    if not (storage.exists(info_path) and storage.exists(storage.join(folder, "COMPLETED"))):
        return None
    try:
        info = json.loads(storage.read_bytes(info_path))
        count, has_media = info["num_shards"], {"entry", "media"} <= {*info["features"]}
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{info_path}: this does not describe a cache. {_REMEDY}") from error
    if not has_media:
        raise DataError(f"{folder}: the cache holds no media, or is not of an mmpre recipe. {_REMEDY}")
    entries = _entries(folder, split, [f"{split}.tfrecord-{shard:05}-of-{count:05}" for shard in range(count)])
    description = entries[0].get("description", {}) if entries else {}
    if not description or [entry["number"] for entry in entries] != list(range(description["records"])):
        raise DataError(f"{folder}: some rows of the {split} split are missing or repeated. {_REMEDY}")
    return SeqioShards(folder, "cache", split, "tfrecord", shard_records=1, entries=entries, **description)


def _entries(folder: str, split: str, names: Sequence[str]) -> list[dict[str, Any]]:
    """Returns the records' entries in the order of the rows: from the saved index, unless a shard has changed."""
    path = storage.join(folder, f"{split}.index.json.gz")
    try:
        versions = [storage.status(storage.join(folder, name)).version for name in names]
    except FileNotFoundError as error:
        raise DataError(f"{folder}: a shard of the {split} split is missing. {_REMEDY}") from error
    with contextlib.suppress(FileNotFoundError, ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        if (saved := json.loads(gzip.decompress(storage.read_bytes(path))))["versions"] == versions:
            return saved["entries"]
    with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
        entries = [entry for found in pool.map(lambda name: _scan(folder, name), names) for entry in found]
    entries.sort(key=lambda entry: entry["number"])
    try:
        with storage.write_atomic(path) as file:
            file.write(gzip.compress(json.dumps({"versions": versions, "entries": entries}).encode(), mtime=0))
    except OSError as error:
        _logger.warning("%s cannot be saved, so each start will index the cache again: %s", path, error)
    return entries


def _scan(folder: str, name: str) -> list[dict[str, Any]]:
    path, entries, start = storage.join(folder, name), [], 0
    size = storage.size(path)
    with storage.open_file(path) as file:
        while start < size:
            try:
                file.seek(start)
                end = start + _HEAD_BYTES + struct.unpack("<Q", file.read(8))[0]
                if end + _TAIL_BYTES > size:
                    raise EOFError
                places = _find_values(file, start + _HEAD_BYTES, end, (b"entry", b"media"))
                entry = json.loads(_read(file, *places[b"entry"]))
                entries.append({**entry, "file": name, "offset": places[b"media"][0], "directory_start": 0})
            except (ValueError, KeyError, IndexError, EOFError, struct.error) as error:
                raise DataError(f"{path}: the shard is damaged or cut short after byte {start:,}. {_REMEDY}") from error
            start = end + _TAIL_BYTES
    return entries


def _find_values(file: BinaryIO, start: int, end: int, keys: Sequence[bytes]) -> dict[bytes, tuple[int, int]]:
    """Returns where these one-string features of a tf.train.Example lie. Protobuf's own parser would read them all."""
    places = {}
    (features,) = _fields(file, start, end)
    for pair in _fields(file, *features):
        key, feature = _fields(file, *pair)
        if (name := _read(file, *key)) in keys:
            (bytes_list,) = _fields(file, *feature)
            (places[name],) = _fields(file, *bytes_list)
    return places


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each field of a message, all of which are a one-byte tag, a length and data."""
    while start < end:
        head, length = _read(file, start + 1, start + 11), 0
        for place, byte in enumerate(head):
            length |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                break
        else:
            raise EOFError
        start += place + 2
        if start + length > end:
            raise EOFError
        yield start, start + length
        start += length


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)
