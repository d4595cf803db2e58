"""A folder that TFDS has prepared, or any other of TFRecord files, to a table."""

import re

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import filenames
from mmpre.sources.cells import split_name
from mmpre.sources.formats import several
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import EmptySplitError, show
from mmpre.sources.table import Table
from mmpre.sources.tfrecords import record_files, record_index
from mmpre.sources.tfrecords.tfds_files import FEATURES, INFO, listed_shards, read_schema

_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+(\.gz)?$")


def prepared_folder(folder: str) -> str | None:
    """Returns the folder if TFDS has prepared it, or the latest version in it, or else None."""
    names = _names(folder)
    if INFO in names and (FEATURES in names or any(map(record_files.has_name, names))):
        return folder
    versions = sorted(filter(_VERSION.fullmatch, names), key=lambda name: list(map(int, name.split("."))))
    found = (storage.join(folder, version) for version in reversed(versions))
    return next((each for each in found if storage.exists(storage.join(each, INFO))), None)


def _names(folder: str) -> list[str]:
    try:
        return [name for name in storage.list_folder(folder) if not name.startswith(".")]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _shards(folder: str) -> list[str]:
    """Returns the TFRecords of a folder that has no media files beside them."""
    names = _names(folder)
    if any(map(filenames.is_media, names)):
        return []
    numbered = list(filter(_SHARD.search, names))
    if numbered and not record_files.is_tfrecord(storage.join(folder, numbered[0])):
        numbered = []
    return sorted({*filter(record_files.has_name, names), *numbered})


def matches(manifest: Manifest) -> bool:
    return manifest.is_folder and bool(prepared_folder(manifest.name) or _shards(manifest.name))


def read(manifest: Manifest) -> Table:
    """Returns the records of all the files. Their names give the splits."""
    if folder := prepared_folder(manifest.name):
        return _read_prepared(manifest, folder)
    names = _shards(manifest.name)
    parts = [_part(manifest, manifest.name, name) for name in names]
    return several.join(
        manifest, parts, several.splits_of(names, at_least=1), names_decide=False, read=record_files.read
    )


def _part(manifest: Manifest, folder: str, name: str) -> Manifest:
    return several.part(manifest, storage.join(folder, name), name, manifest.root if manifest.root_given else folder)


def _read_prepared(manifest: Manifest, folder: str) -> Table:
    """Only the shards of the wanted split are opened. The others keep their row numbers."""
    shards = list(listed_shards(folder))
    splits = [split_name(split) or split for _, split, _ in shards]
    if not shards or manifest.split not in ("", *splits):
        raise EmptySplitError(
            f"{manifest.name}: has no rows in the split {manifest.split!r}, only in {show(sorted({*splits}))}. Choose "
            "one of those, or name another split's files by a pattern."
        )
    parts = [_part(manifest, folder, name) for name, _, _ in shards]
    lengths = {part.name: length for part, (_, _, length) in zip(parts, shards, strict=True)}
    schema = read_schema(folder)

    def read_shard(part: Manifest) -> Table:
        if not part.needs_media:
            return Table(part.name, part.root, {}, np.array([lengths[part.name]], np.int64))
        index = record_index.read_index(part.name, schema.audio)
        if (found := len(index.records)) != lengths[part.name]:
            raise ManifestError(
                f"{part.name}:{found + 1}: the file has {found} records, but {INFO} lists {lengths[part.name]}. Copy "
                "it again, or prepare the data set again."
            )
        return record_files.tabulate(part, index, schema.class_names)

    table = several.join(manifest, parts, splits, names_decide=True, read=read_shard)
    return table.where(table.cells["split"] == manifest.split) if manifest.split else table
