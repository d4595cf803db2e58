"""A pack: the media of some cells, then those cells as JSON.

Media that already lie whole in another file are only referred to. The file holds the copied bytes, two lines of JSON,
their length as 8 little-endian bytes, and `mmpre-pack`. The first line has `version` and `files`. The second has the
cells by column. Embedded media are an object whose one key is the character U+001E, with the value [file, start, size,
tag, name]. File 0 is the pack.
"""

import dataclasses
import datetime
import decimal
import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.media.locators import RANGE_PREFIX
from mmpre.sources.columnar import decoded
from mmpre.sources.problems import RowError, show

VERSION = 1
_MARK = "\x1e"  # The only key of an object that stands for a Span.
_MAGIC = b"mmpre-pack"
_TRAILER_BYTES = 8 + len(_MAGIC)

# Returns the file that holds these bytes, and where they start in it.
Find = Callable[[Any], tuple[str, int] | None]


@dataclasses.dataclass(frozen=True, slots=True)
class Span:
    """Embedded media: a range of a file, a tag that changes with the content, and the name that the cell gave it.

    `prefix` is that of a registered scheme, if the bytes are no media file as they are.
    """

    file: str
    start: int
    size: int
    tag: str
    given: str
    prefix: str = RANGE_PREFIX


class Region(NamedTuple):
    """Where a whole file is mapped in memory."""

    file: str
    address: int
    size: int


class Packer:
    """Writes a pack.

    Attributes:
        regions: Arrow buffers within these are referred to without being read.
        find: Looks for any other bytes in the source, before they are copied.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.regions: list[Region] = []
        self.find: Find | None = None
        self._file = file
        self._files = {"": 0}
        self._seen: dict[bytes, tuple[str, int]] = {}

    def plain(self, cell: Any) -> Any:
        """Returns a cell as a JSON value, after storing its media. Raises RowError for what has no such value."""
        if cell is None or type(cell) in (str, int, float, bool):
            return cell
        if isinstance(cell, pa.Buffer | bytes | bytearray | memoryview):
            return self.store(cell, "")
        if isinstance(cell, Mapping):
            return self._plain_object(cell)
        if isinstance(cell, list | tuple):
            return [self.plain(each) for each in cell]
        if (encoded := decoded.encode_pixels(cell)) is not None:
            return self.plain(encoded)
        return self.plain(simpler(cell))

    def _plain_object(self, cell: Mapping[Any, Any]) -> Any:
        given = os.fspath(path) if isinstance(path := cell.get("path"), str | os.PathLike) else ""
        if cell.get("array") is not None and "sampling_rate" in cell:
            return self.store(decoded.encode_audio(cell["array"], cell["sampling_rate"]), given)
        if not cell or not (cell.keys() <= {"bytes", "path"} or cell.keys() == {"array", "sampling_rate", "path"}):
            return {str(key): self.plain(value) for key, value in cell.items()}
        if (data := cell.get("bytes")) is None:
            return given or None
        if not isinstance(data, pa.Buffer | bytes | bytearray | memoryview):
            raise RowError("bad_row", f"`bytes` is {show(data)}.", "Give the bytes of a media file.")
        return self.store(data, given)

    def store(self, data: Any, given: str) -> Any:
        """Returns the JSON value that stands for a file's bytes. `given` is the name that the cell gave them."""
        size = memoryview(data).nbytes
        if place := self.mapped(data):
            tag = f"{size:x}"
        else:
            digest = hashlib.sha256(data).digest()
            if not (place := self._seen.get(digest) or (self.find(data) if self.find else None)):
                place = "", self._file.tell()
                self._file.write(data)
            tag, self._seen[digest] = digest[:4].hex(), place
        return {_MARK: [self._files.setdefault(place[0], len(self._files)), place[1], size, tag, given]}

    def mapped(self, data: Any) -> tuple[str, int] | None:
        """Returns the file of a region that holds a buffer, and where the buffer starts in it."""
        for at, (file, address, size) in enumerate(self.regions if isinstance(data, pa.Buffer) else ()):
            if address <= data.address <= address + size - data.size:
                self.regions.insert(0, self.regions.pop(at))  # The next one most likely lies there too.
                return file, data.address - address
        return None

    def finish(self, columns: Mapping[str, list[Any]], **details: Any) -> None:
        """Ends the pack with the cells that `plain` gave, and other JSON values."""
        head = json.dumps({"version": VERSION, "files": list(self._files), **details})
        index = f"{head}\n{json.dumps(columns)}".encode()
        self._file.write(index + len(index).to_bytes(8, "little") + _MAGIC)


def simpler(cell: Any) -> Any:
    """Returns the Python value for a scalar or array of NumPy, Arrow, pandas or PyTorch, a time or a path."""
    pandas = sys.modules.get("pandas")
    if pandas and (cell is pandas.NA or cell is pandas.NaT):
        return None
    conversions: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
        (np.ndarray | np.generic, lambda value: value.tolist()),
        (pa.Scalar, lambda value: value.as_py()),
        (os.PathLike, os.fspath),
        (str, str.__str__),
        (int, int),
        (float | decimal.Decimal, float),
        (datetime.timedelta, lambda value: value.total_seconds()),
        (datetime.date | datetime.time, lambda value: value.isoformat()),
    )
    for kinds, convert in conversions:
        if isinstance(cell, kinds):
            return convert(cell)
    if hasattr(cell, "__array__"):
        return np.asarray(cell)
    if type(cell).__str__ is not object.__str__:  # Such as a UUID.
        return str(cell)
    remedy = "Give text, numbers, lists, bytes, a PIL image or {'array': ..., 'sampling_rate': ...}."
    raise RowError("bad_row", f"a cell is a {type(cell).__name__}, which cannot be read.", remedy)


def read_pack(path: str) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Returns a pack's columns, with a Span for each of its media, and its details."""
    size = storage.size(path)
    trailer = storage.read_bytes(path, max(0, size - _TRAILER_BYTES))
    length = int.from_bytes(trailer[:8], "little")
    damaged = ManifestError(f"{path}: is damaged, or from a later mmpre. Delete it, and it will be made again.")
    if not trailer.endswith(_MAGIC) or length > size - _TRAILER_BYTES:
        raise damaged
    head, _, body = storage.read_bytes(path, size - _TRAILER_BYTES - length, length).partition(b"\n")

    def revive(value: dict[str, Any]) -> Any:
        return Span(details["files"][value[_MARK][0]] or path, *value[_MARK][1:]) if _MARK in value else value

    try:
        if (details := json.loads(head))["version"] != VERSION:
            raise damaged
        return json.loads(body, object_hook=revive), details
    except (ValueError, LookupError, TypeError):
        raise damaged from None
