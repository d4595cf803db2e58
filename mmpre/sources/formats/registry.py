"""Opens a manifest in any format. A new format is one module, and one line in `FORMATS`."""

import dataclasses
import os
from collections.abc import Callable, Collection
from typing import Any, Protocol

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError
from mmpre.sources import keep
from mmpre.sources.columnar import arrow_files, hub, hub_folders, in_memory, lone_row
from mmpre.sources.formats import delimited, documents, folders, pickles, several
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.table import ColumnMap, Table
from mmpre.sources.tfrecords import record_files, record_folders
from mmpre.sources.webdataset import tar_samples
from mmpre.sources.webdataset.tar_rows import Places

Path = str | os.PathLike[str]


class Format(Protocol):
    """What a format's module offers."""

    def matches(self, manifest: Manifest) -> bool:
        """Says whether the manifest is in this format."""

    def read(self, manifest: Manifest) -> Table:
        """Returns its cells, with a `Layout` that says how to take them."""


# The first that matches reads the manifest. Those that look at its text come last.
FORMATS: list[Format] = [
    lone_row,
    several,
    hub,
    in_memory,
    record_folders,
    hub_folders,
    folders,
    tar_samples,
    arrow_files,
    record_files,
    pickles,
    documents,
    delimited,
]


def open_table(
    manifest: Path,
    root: Path | None = None,
    *,
    headings: Collection[str],
    columns: ColumnMap | None = None,
    media: str = "videos",
    read_document: Callable[[Any, str, str], Table] = documents.read_document,
) -> Table:
    """Returns a manifest's rows, of which there is at least one, with its own column names.

    Args:
        manifest: A file, a folder or a pattern, local or in a bucket; or any other name from `naming.manifest_name`.
        root: What relative paths are joined to; by default the manifest's folder. Folders and tars ignore it.
        headings: The column names that the reader knows.
        columns: The user's mapping, whose names also mark a header row.
        media: What `path` holds, and what to look for in a folder or in tars: "clips", "videos", "audio" or "images".
        read_document: Turns (JSON document, manifest, root) into a table, for a family that has formats of its own.
    """
    name = os.fspath(manifest)
    if not hasattr(columns or {}, "items"):
        raise ConfigError(f"`columns` is {columns!r}. Write it as a mapping, such as {{'path': 'video'}}.")
    folder = storage.parent(name) if root is None else os.fspath(root)
    given = Manifest(name, folder, tuple(headings), columns or {}, media, read_document, _read, root is not None)
    table = _read(given)
    if not len(table):
        raise ManifestError(f"{table.manifest}: has no rows that can be read. List at least one file in it.")
    table.layout = dataclasses.replace(table.layout, media=media, headings=given.headings, mapped=given.mapped)
    bare = dataclasses.replace(given, headings=(), columns={})
    table.places.of_file = lambda path: _places_in(dataclasses.replace(bare, name=path))
    if keep.wanted():
        table.as_read = dataclasses.replace(table, cells=dict(table.cells))
    return table


def _places_in(file: Manifest) -> Places:
    return record_files.places_in(file) if record_files.matches(file) else arrow_files.read(file).places


def _read(manifest: Manifest) -> Table:
    return next(each for each in FORMATS if each.matches(manifest)).read(manifest)
