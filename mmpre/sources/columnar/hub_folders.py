"""Folders as on the Hugging Face Hub: Parquet or Arrow shards, what `save_to_disk` writes, or media with metadata."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import filenames
from mmpre.sources.cells import objects
from mmpre.sources.columnar import arrow_files
from mmpre.sources.formats import several, text
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.table import Table
from mmpre.sources.webdataset.tar_names import is_tar

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SHARD = re.compile(r"(.*-)([0-9]{5})-of-([0-9]{5})(?![0-9])")
_MAP_RESULT = re.compile(r"cache-[0-9a-f]{16}")
_MAX_DEPTH = 3
_MAX_FOLDERS = 200  # More than these in one place are classes or clips.


def matches(manifest: Manifest) -> bool:
    return manifest.is_folder and holds_tables(manifest.name)


def holds_tables(folder: str) -> bool:
    """Says whether a folder's rows are those of the tables in it, rather than its media files or its tars."""
    files = list(_walk(folder, "", _MAX_DEPTH))
    return bool(_metadata(folder, files) or shards(files))


def read(manifest: Manifest) -> Table:
    """Returns the rows of all the tables. Their folders or names give the splits."""
    folder = manifest.name
    files = list(_walk(folder, "", _MAX_DEPTH))
    if not (metadata := _metadata(folder, files)):
        return read_shards(manifest, folder, default_subset(folder, shards(files)))
    parts = [several.part(manifest, storage.join(folder, name), name, None) for name in metadata]
    parts = [dataclasses.replace(part, headings=(*part.headings, "file_name")) for part in parts]
    splits = several.splits_of(metadata, at_least=1)
    return several.join(manifest, parts, splits, names_decide=True, read=_read_metadata)


def read_shards(manifest: Manifest, folder: str, names: Sequence[str]) -> Table:
    """Returns the rows of these files in `folder`, which is where their relative paths start."""
    numbers = collections.defaultdict(set)
    for found in filter(None, map(_SHARD.match, names)):
        numbers[found[1], found[3]].add(int(found[2]))
    for (stem, total), present in numbers.items():
        if len(present) < int(total):
            absent = min(set(range(int(total) in present, int(total) + 1)) - present)
            raise ManifestError(
                f"{storage.join(folder, stem)}{absent:05}-of-{total}: this shard is missing. Download it, or name "
                f"those that are there by a pattern: {storage.join(folder, stem)}*"
            )
    root = manifest.root if manifest.root_given else folder
    parts = [several.part(manifest, storage.join(folder, name), name, root) for name in names]
    return several.join(manifest, parts, several.splits_of(names, at_least=1), names_decide=True)


def shards(files: Sequence[str]) -> list[str]:
    """Returns the Parquet or Arrow files among a folder's files, unless they only accompany its media or its tars."""
    tables = [name for name in files if name.lower().endswith(arrow_files.SUFFIXES)]
    tables = [name for name in tables if not _MAP_RESULT.match(os.path.basename(name))]
    is_data_set = any(several.split_in(name) or _SHARD.match(name) for name in tables)
    if any(map(is_tar, files)) or (not is_data_set and any(map(filenames.is_media, files))):
        return []
    return [name for name in tables if os.path.basename(name) not in METADATA]


def default_subset(folder: str, names: Sequence[str]) -> list[str]:
    """Returns the shards of the only subset (the Hub's "configuration"), or else of the one in `data` or `default`."""

    def subset(name: str) -> str:
        return "/".join(part for part in name.split("/")[:-1] if not several.split_in(part) and "=" not in part)

    subsets = sorted({subset(name) for name in names if several.split_in(name)})
    if len(subsets) < 2:
        return list(names)
    if default := next((name for name in ("data", "default") if name in subsets), None):
        return [name for name in names if subset(name) == default]
    listed = ", ".join(name or "." for name in subsets[:20])
    raise ManifestError(f"{folder}: has several subsets: {listed}. Name one, as in {storage.join(folder, subsets[-1])}")


def _walk(folder: str, prefix: str, depth: int) -> Iterator[str]:
    """Gives the tables and tars near the top of a folder, and one media file of each place that has some."""
    try:
        names = [name for name in storage.list_folder(folder) if not name.startswith((".", "_"))]
    except PermissionError:
        raise ManifestError(f"{folder}: cannot be listed: permission denied.") from None
    media = next(filter(filenames.is_media, names), None)
    others = [name for name in names if not filenames.is_media(name)]
    listed = {
        name for name in others if name in METADATA or is_tar(name) or name.lower().endswith(arrow_files.SUFFIXES)
    }
    for name in sorted(listed):  # Spark calls a folder of parts NAME.parquet.
        if name == min(listed) or not _SHARD.match(name):
            listed -= {name} if not is_tar(name) and storage.is_folder(storage.join(folder, name)) else set()
    yield from (prefix + name for name in [*sorted(listed), *filter(None, [media])])
    inner = [name for name in others if name not in listed]
    if depth and not (prefix and media) and len(inner) <= _MAX_FOLDERS:
        for name in (name for name in inner if storage.is_folder(storage.join(folder, name))):
            yield from _walk(storage.join(folder, name), f"{prefix}{name}/", depth - 1)


def _metadata(folder: str, files: Sequence[str]) -> list[str]:
    """Returns the metadata files that have a column `file_name`: one for each folder."""

    def names_files(path: str) -> bool:
        if not path.endswith(".parquet"):
            return (
                "file_name" in text.read_bytes(path, 1 << 16).replace(b"\0", b"").decode("latin-1").partition("\n")[0]
            )
        with arrow_files.open_file(path) as file:
            return any("file_name" in name for name in file.schema.names)

    found = [name for name in files if os.path.basename(name) in METADATA and names_files(storage.join(folder, name))]
    for place, count in collections.Counter(map(os.path.dirname, found)).items():
        if count > 1:
            raise ManifestError(f"{storage.join(folder, place)}: has several metadata files. Name one, or keep one.")
    return found


def _read_metadata(part: Manifest) -> Table:
    """`file_name` and `file_names` are the media; `NAME_file_name` is the column NAME. Folders give absent labels."""
    table = part.read(part)
    cells = table.cells
    for name in [name for name in cells if name not in part.columns.values()]:
        if found := re.fullmatch(r"(?:(.+)_)?file_names?", name):
            cells[found[1] or "path"] = cells.pop(name)
            wanted = filenames.modality_of(part.media)
            if found[1] == wanted and wanted not in part.headings and "path" not in (*cells, *part.columns):
                cells["path"] = cells.pop(wanted)
    if "label" in part.headings and "label" not in (*cells, *part.columns) and "path" in cells:
        folders = [path.partition("/")[0] if isinstance(path, str) and "/" in path else "" for path in cells["path"]]
        if all(folders) and len(set(folders)) > 1 and not any(map(several.split_in, set(folders))):
            cells["label"] = objects(folders)
    return table
