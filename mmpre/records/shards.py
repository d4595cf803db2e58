"""A set of shard files with an index beside each: what exports and caches are both made of.

A shard is committed by writing its file and then its index, each atomically. The index holds the set's fingerprint
and each record's place and checksum, so a shard that is partial, damaged or from another job never passes for good.
"""

import concurrent.futures
import dataclasses
import functools
import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mmpre import storage
from mmpre.core import buffers
from mmpre.errors import DataError
from mmpre.media.containers.tf_examples import checksum
from mmpre.records.encodings import ENCODINGS, Encoding, Piece

VERSIONS = {"export": 2, "cache": 3}
_READ_BYTES = 1 << 24
_INDEX_READERS = 16

Index = dict[str, list[Any]]


class Record(NamedTuple):
    """One record's bytes, which may be none, and its entry in the index. A bad row's entry has an `error`."""

    pieces: list[Piece]
    entry: Mapping[str, Any]


def damaged(path: str, evidence: str) -> DataError:
    """Returns the error for a shard or index that cannot be trusted."""
    return DataError(f"{path}: {evidence}. Run the command that wrote it again; that rebuilds only this shard.")


def read_checked(path: str, start: int, length: int) -> bytes:
    """Returns exactly `length` bytes of a shard."""
    try:
        data = storage.read_bytes(path, start, length)
    except FileNotFoundError:
        raise damaged(path, "the shard is missing") from None
    if len(data) < length:
        raise damaged(path, "the shard is cut short")
    return data


@dataclasses.dataclass(frozen=True)
class ShardSet:
    """The description of a set, which is stored as JSON before any shard.

    Attributes:
        folder: Where it lies. This is not stored, so a set can be moved.
        kind: "export" or "cache".
        split: The split that it holds.
        format: A key of `ENCODINGS`.
        records: How many there are in all.
        shard_records: How many each shard holds, except the last.
        facts: All that decides the records' contents, as text. Two sets with the same facts are the same.
        details: What a reader needs besides.
    """

    folder: str
    kind: str
    split: str
    format: str
    records: int
    shard_records: int
    facts: Mapping[str, str]
    details: Mapping[str, Any]

    @staticmethod
    def description_path(folder: str, kind: str, split: str) -> str:
        # One folder holds all the splits of a cache, as seqio lays it out.
        return storage.join(folder, "export.json" if kind == "export" else f"cache.{split}.json")

    @classmethod
    def open(cls, folder: str, kind: str, split: str = "") -> "ShardSet | None":
        """Returns the set that the folder describes, complete or not, or None if there is none."""
        path = cls.description_path(folder, kind, split)
        try:
            stored = json.loads(storage.read_bytes(path))
            if (version := stored.pop("version")) <= VERSIONS[kind]:
                return cls(folder=folder, **stored)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path}: this does not describe an mmpre {kind}. Write it again with --overwrite."
            ) from error
        raise DataError(f"{path}: the {kind} has format version {version}, which needs a newer mmpre. Upgrade it.")

    def describe(self) -> None:
        """Stores the description."""
        stored = {"version": VERSIONS[self.kind], **dataclasses.asdict(self)}
        del stored["folder"]
        write_text(self.description_path(self.folder, self.kind, self.split), json.dumps(stored, indent=1) + "\n")

    @functools.cached_property
    def fingerprint(self) -> str:
        identity = [self.kind, self.split, self.format, self.records, self.shard_records, self.facts]
        return hashlib.blake2b(json.dumps(identity, sort_keys=True).encode(), digest_size=8).hexdigest()

    @property
    def encoding(self) -> Encoding:
        return ENCODINGS[self.format]

    @property
    def marker_path(self) -> str:
        """The file that is written last, and says that the set is complete."""
        return storage.join(self.folder, "COMPLETED" if self.kind == "export" else f"info.{self.split}.json")

    def __len__(self) -> int:
        return -(-self.records // self.shard_records)

    def numbers(self, shard: int) -> range:
        """Returns the numbers of a shard's records."""
        return range(self.records)[shard * self.shard_records : (shard + 1) * self.shard_records]

    def path(self, shard: int) -> str:
        return storage.join(self.folder, self.encoding.file_name(self.split, shard, len(self)))

    def index_path(self, shard: int) -> str:
        return storage.join(self.folder, f"{self.split}.index-{shard:05}-of-{len(self):05}.json.gz")

    def differences(self, facts: Mapping[str, str]) -> list[str]:
        """Returns how other facts differ from this set's, in words."""
        return [
            f"{name} was {self.facts.get(name, 'not set'):.120} and is now {facts.get(name, 'not set'):.120}"
            for name in sorted({*self.facts, *facts})
            if self.facts.get(name) != facts.get(name)
        ]

    def write(self, shard: int, records: Iterable[Record]) -> None:
        """Writes and commits one shard, holding one record at a time."""
        index: Index = {}
        with storage.write_atomic(self.path(shard)) as file:
            for pieces, entry in records:
                file.writelines(pieces)  # type: ignore[arg-type]
                for key, value in {"length": sum(map(len, pieces)), "checksum": checksum(pieces), **entry}.items():
                    index.setdefault(key, []).append(value)
            file.write(self.encoding.trailer)
            self.check_ownership()
        with storage.write_atomic(self.index_path(shard)) as file:
            file.write(gzip.compress(json.dumps({"fingerprint": self.fingerprint, "records": index}).encode(), mtime=0))

    def check_ownership(self) -> None:
        """Raises DataError if another job has claimed the folder since this one did."""
        stored = self.open(self.folder, self.kind, self.split)
        if stored is None or stored.fingerprint != self.fingerprint:
            raise DataError(f"{self.folder}: another job, with other settings, has taken it over. Give each its own.")

    def read_index(self, shard: int) -> Index:
        """Returns a committed shard's index, by columns, with each record's `offset`. Raises DataError otherwise."""
        path = self.index_path(shard)
        try:
            stored = json.loads(gzip.decompress(storage.read_bytes(path)))
        except FileNotFoundError:
            raise damaged(path, "the index is missing") from None
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise damaged(path, "the index is damaged") from error
        if stored["fingerprint"] != self.fingerprint:
            raise damaged(path, "the index belongs to another job")
        index: Index = stored["records"]
        *index["offset"], end = np.cumsum([0, *index["length"]]).tolist()
        try:
            size = storage.size(self.path(shard))
        except FileNotFoundError:
            raise damaged(self.path(shard), "the shard is missing") from None
        if size != end + len(self.encoding.trailer):
            raise damaged(self.path(shard), f"the shard has {size:,} bytes, not {end + len(self.encoding.trailer):,}")
        return index

    def read_indexes(self) -> Iterator[Index]:
        """Yields every shard's index in order. Requests to a bucket overlap."""
        with concurrent.futures.ThreadPoolExecutor(_INDEX_READERS) as pool:
            for start in range(0, len(self), _INDEX_READERS):
                yield from pool.map(self.read_index, range(len(self))[start : start + _INDEX_READERS])

    def read_columns(self, dtypes: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Returns these columns of a complete set's indexes, for all its records."""
        if not storage.exists(self.marker_path):
            raise DataError(f"{self.folder}: the {self.kind} is not complete. Run the same command again to finish it.")
        columns = {name: np.empty(self.records, dtype) for name, dtype in dtypes.items()}
        for shard, index in enumerate(self.read_indexes()):
            numbers = self.numbers(shard)
            for name, column in columns.items():
                column[numbers.start : numbers.stop] = np.fromiter(index[name], column.dtype)
        return columns

    def read_record(self, number: int, offset: int, length: int, expected: int) -> np.ndarray:
        """Returns a record's bytes, once they have matched their checksum."""
        path = self.path(number // self.shard_records)
        record = buffers.empty([length], np.uint8)
        for start in range(0, length, _READ_BYTES):
            data = read_checked(path, offset + start, min(_READ_BYTES, length - start))
            record[start : start + len(data)] = np.frombuffer(data, np.uint8)
        if checksum([record]) != expected:
            raise damaged(path, f"the shard is damaged at byte {offset:,}")
        return record

    def verify(self, shard: int) -> Index:
        """Reads a whole shard, and returns its index. Raises DataError unless it is committed and sound."""
        index = self.read_index(shard)
        for place in zip(self.numbers(shard), index["offset"], index["length"], index["checksum"], strict=True):
            self.read_record(*place)
        return index


def write_text(path: str, text: str) -> None:
    """Writes a small file atomically."""
    with storage.write_atomic(path) as file:
        file.write(text.encode(errors="surrogateescape"))
