"""Opens a manifest in any general form. A new form, which only has to give a Table, is one more case here."""

import os
from collections.abc import Callable, Collection
from typing import Any

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.formats import delimited, documents, folders
from mmpre.sources.formats.text import parse_json, read_text
from mmpre.sources.problems import logger
from mmpre.sources.rows import Layout
from mmpre.sources.table import ColumnMap, Table, column_name
from mmpre.sources.webdataset import tar_names, tar_samples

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
        manifest: A file, a folder or a pattern of tars, local or in a bucket.
        root: What relative paths are joined to; by default the manifest's folder. Folders and tars ignore it.
        headings: The column names that the reader knows.
        columns: The user's mapping, whose names also mark a header row.
        media: What to look for in a folder or in tars: "clips", "videos" or "images".
        read_document: Turns (JSON document, manifest, root) into a table, for a family that has formats of its own.
    """
    manifest = os.fspath(manifest)
    if not hasattr(columns or {}, "items"):
        raise ConfigError(f"`columns` is {columns!r}. Write it as a mapping, such as {{'path': 'video'}}.")
    if storage.is_folder(manifest) or tar_names.names_tars(manifest):
        return open_listing(manifest, tar_samples.tar_layout(media, headings, columns))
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


def open_listing(manifest: str, layout: Layout) -> Table:
    """Returns the rows of a folder or of tars. A folder stands for its tars if it holds no media of its own."""
    if not storage.is_folder(manifest):
        return tar_samples.read_tars(manifest, *tar_names.find_tars(manifest), layout)
    listing = folders.list_files(manifest, layout.media)
    files, tars = listing.files, listing.tars
    plain = [tar for tar in tars if tar.lower().endswith(".tar")]
    if tars and not files:
        # `gunzip --keep` leaves the compressed one beside the other.
        unpacked = {tar.rpartition(".")[0] for tar in plain} | set(plain)
        tars = [tar for tar in tars if tar.lower().endswith(".tar") or tar.rpartition(".")[0] not in unpacked]
        return tar_samples.read_tars(manifest, manifest, tars, layout)
    if plain:
        logger.warning(
            "%s: holds media files, such as %s, so its tars are ignored. To read those, name them by a pattern: %s",
            manifest,
            files[0],
            storage.join(manifest, storage.join(os.path.dirname(plain[0]), "*.tar")),
        )
    return folders.read_folder(manifest, layout.media, listing)
