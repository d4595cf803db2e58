"""Opens a manifest in any general form. A new form, which only has to give a Table, is one more case here."""

import os
from collections.abc import Callable, Collection
from typing import Any

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError
from mmpre.manifests import delimited, documents, folders
from mmpre.manifests.table import ColumnMap, Table, column_name
from mmpre.manifests.text import parse_json, read_text

Path = str | os.PathLike[str]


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
        manifest: A file or folder, local or in a bucket.
        root: What relative paths are joined to; by default the manifest's folder. A folder is its own root.
        headings: The column names that the reader knows.
        columns: The user's mapping, whose names also mark a header row.
        media: What to look for in a folder: "clips", "videos" or "images".
        read_document: Turns (JSON document, manifest, root) into a table, for a family that has formats of its own.
    """
    manifest = os.fspath(manifest)
    if not hasattr(columns or {}, "items"):
        raise ConfigError(f"`columns` is {columns!r}. Write it as a mapping, such as {{'path': 'video'}}.")
    if storage.is_folder(manifest):
        return folders.read_folder(manifest, media)
    root = storage.parent(manifest) if root is None else os.fspath(root)
    text = read_text(manifest)
    form = documents.text_form(text, manifest)
    if form == "json":
        table = read_document(parse_json(text, manifest), manifest, root)
    elif form == "json_lines":
        table = documents.read_json_lines(text, manifest, root)
    else:
        mapped = [column_name(name) for name in (columns or {}).values() if isinstance(name, str)]
        table = delimited.read_delimited(text, manifest, root, {*headings, *mapped})
    if not len(table):
        raise ManifestError(f"{manifest}: has no rows that can be read. List at least one file in it.")
    return table
