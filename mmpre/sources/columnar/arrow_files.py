"""One Parquet or Arrow file to a table.

Embedded media are read in place where the file holds their bytes as they are. The rest go into a local pack.
"""

import abc
import contextlib
import functools
import mmap
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from mmpre import storage
from mmpre.errors import Error, ManifestError
from mmpre.sources.columnar import arrow_cells, media_tables, packs
from mmpre.sources.formats import text
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import RowError
from mmpre.sources.stored import local_copies
from mmpre.sources.table import Table

SUFFIXES = (".parquet", ".pq", ".parq", ".arrow", ".feather")
_PARQUET, _ARROW_FILE, _STREAM_END = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff\0\0\0\0"
_MEDIA_BATCH_ROWS = 16


def matches(manifest: Manifest) -> bool:
    return manifest.name.lower().endswith(SUFFIXES) or manifest.head.startswith((b"PAR1\x15", _ARROW_FILE + b"\0\0"))


def read(manifest: Manifest) -> Table:
    """Returns the rows of a Parquet file, or of an Arrow file in either of its formats."""
    with open_file(manifest.name) as file:
        features = arrow_cells.features_of(file.schema)
        embedded = [field.name for field in file.schema if arrow_cells.holds_media(field.type)]
        columns: dict[str, list[Any]] = {name: [] for name in file.schema.names}
        if len(columns) < len(file.schema):
            raise ManifestError(f"{manifest.name}: has two columns of one name. Rename one.")
        count = 0
        for batch in file.batches([name for name in columns if name not in embedded]):
            count += len(batch)
            for name in batch.schema.names:
                columns[name] += arrow_cells.to_cells(batch[name])
        if embedded and manifest.needs_media:
            write = functools.partial(_pack, file, embedded)
            size = file.copied_bytes(embedded)
            columns |= packs.read_pack(local_copies.local_copy(file.path, "packs", packs.VERSION, write, size=size))[0]
        elif embedded:
            columns |= {name: [f"{manifest.short_name}/{row + 1}/{name}" for row in range(count)] for name in embedded}
    return media_tables.tabulate(manifest, columns, features, "columnar")


class _File(abc.ABC):
    """What Parquet and Arrow files share. `row` is the first of the batch that is being read, from 1."""

    schema: pa.Schema

    def __init__(self, path: str, source: Any) -> None:
        self.path, self.row, self._source = path, 0, source

    def batches(self, names: Sequence[str], packer: packs.Packer | None = None) -> Iterator[pa.RecordBatch]:
        """Gives these columns, and tells `packer` where in the file to look for the bytes of each batch."""
        self.row = 1
        for batch in self._batches(names, packer):
            batch.validate(full=True)
            yield batch
            self.row += len(batch)

    @abc.abstractmethod
    def _batches(self, names: Sequence[str], packer: packs.Packer | None) -> Iterator[pa.RecordBatch]: ...

    @abc.abstractmethod
    def copied_bytes(self, names: Sequence[str]) -> int:
        """Returns about how much of these columns cannot be read in place."""


class _ParquetFile(_File):
    def __init__(self, path: str, source: Any) -> None:
        from pyarrow import parquet  # Slow to import, and most manifests are text.

        super().__init__(path, source)
        self._file = parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        self.schema = self._file.schema_arrow

    def _chunks(self, group: int, names: Sequence[str]) -> list[Any]:
        described = self._file.metadata.row_group(group)
        chunks = map(described.column, range(described.num_columns))
        return [chunk for chunk in chunks if any(f"{chunk.path_in_schema}.".startswith(f"{name}.") for name in names)]

    def _is_in_place(self, chunk: Any) -> bool:
        return (
            chunk.compression == "UNCOMPRESSED"
            and chunk.physical_type == "BYTE_ARRAY"
            and not storage.is_remote(self.path)
        )

    def copied_bytes(self, names: Sequence[str]) -> int:
        chunks = (chunk for group in range(self._file.num_row_groups) for chunk in self._chunks(group, names))
        copied = (chunk for chunk in chunks if not self._is_in_place(chunk) and chunk.path_in_schema[-5:] != ".path")
        return sum(chunk.total_uncompressed_size for chunk in copied)

    def _batches(self, names: Sequence[str], packer: packs.Packer | None) -> Iterator[pa.RecordBatch]:
        for group in range(self._file.num_row_groups):
            with contextlib.ExitStack() as stack:
                if packer:
                    chunks = [chunk for chunk in self._chunks(group, names) if self._is_in_place(chunk)]
                    packer.find = stack.enter_context(_search(self.path, chunks)) if chunks else None
                size = _MEDIA_BATCH_ROWS if packer else 1 << 16
                yield from self._file.iter_batches(size, [group], names, use_threads=False)


@contextlib.contextmanager
def _search(path: str, chunks: Sequence[Any]) -> Iterator[packs.Find]:
    """Gives what finds values in uncompressed chunks. pyarrow does not say where they lie, but they are in order."""
    starts = [each.dictionary_page_offset if each.has_dictionary_page else each.data_page_offset for each in chunks]
    spans = [[start, start + each.total_compressed_size] for start, each in zip(starts, chunks, strict=True)]

    def find(data: Any) -> tuple[str, int] | None:
        for span in spans if len(data) else ():
            if (start := mapped.find(data, *span)) >= 0:
                span[0] = start + len(data)
                return path, start
        return None

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        yield find


class _ArrowFile(_File):
    def __init__(self, path: str, source: Any, *, is_stream: bool) -> None:
        super().__init__(path, source)
        self._is_stream = is_stream
        self._mapped = None if storage.is_remote(path) else pa.memory_map(path).read_buffer()
        self.schema = self._reader().schema

    def _reader(self) -> Any:
        self._source.seek(0)
        source = self._source if self._mapped is None else self._mapped
        return pa.ipc.open_stream(source) if self._is_stream else pa.ipc.open_file(source)

    def _batches(self, names: Sequence[str], packer: packs.Packer | None) -> Iterator[pa.RecordBatch]:
        if packer and self._mapped is not None:
            packer.regions = [packs.Region(self.path, self._mapped.address, self._mapped.size)]
        reader = self._reader()
        for batch in reader if self._is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            yield batch.select(names)

    def copied_bytes(self, names: Sequence[str]) -> int:
        """The buffers of a compressed file lie outside its mapping."""
        first, whole = next(self.batches(names), None), self._mapped
        buffers = [each for column in (first.columns if first else ()) for each in column.buffers() if each]
        in_place = whole is not None and all(0 <= each.address - whole.address < whole.size for each in buffers)
        return 0 if in_place else storage.size(self.path)


@contextlib.contextmanager
def open_file(path: str) -> Iterator[_File]:
    """Opens a Parquet or Arrow file. Damage that is met inside the block becomes a ManifestError."""
    head = text.read_bytes(path, 64)
    path, file = storage.absolute(path), None
    is_stream = head.startswith(_STREAM_END[:4])
    end = next((mark for mark in (_PARQUET, _ARROW_FILE) if head.startswith(mark)), _STREAM_END if is_stream else b"")
    if not end:
        text.refuse_known_files(path, head)
        found = "is no Parquet or Arrow file" if head else "is empty (0 bytes)"
        raise ManifestError(f"{path}: {found}. Download or write it again, or give it the suffix of its format.")
    if not storage.read_bytes(path, max(len(end), storage.size(path) - len(end))).endswith(end):
        raise ManifestError(f"{path}: is cut short, so no row can be trusted. Download or write it again.")
    try:
        with storage.open_file(path) as source:
            file = _ParquetFile(path, source) if end == _PARQUET else _ArrowFile(path, source, is_stream=is_stream)
            yield file
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        if isinstance(error, Error) or getattr(error, "errno", None):
            raise
        place = f"{path}:{file.row}: is damaged at or after this row" if file and file.row else f"{path}: is damaged"
        detail = " ".join(str(error).split())[:200].rstrip(".")
        raise ManifestError(f"{place} ({detail}). Download or write it again.") from error


def _pack(file: _File, names: Sequence[str], output: BinaryIO, advance: local_copies.Advance) -> None:
    packer, columns = packs.Packer(output), {}
    for name in names:
        cells = columns[name] = list[Any]()
        for batch in file.batches([name], packer):
            try:
                cells.extend(map(packer.plain, arrow_cells.to_cells(batch[name])))
            except RowError as error:
                raise ManifestError(f"{file.path}:{len(cells) + 1}: {error.cause} {error.remedy}") from None
            advance(batch.nbytes)
    packer.finish(columns)
