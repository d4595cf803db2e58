"""A folder that TFDS has prepared, or any other of TFRecord files, to a table. TFDS itself is never called."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import filenames
from mmpre.sources.formats import several
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.formats.text import parse_json, read_text, split_lines
from mmpre.sources.problems import EmptySplitError, show
from mmpre.sources.table import Table, column_name, split_name
from mmpre.sources.tfrecords import record_files, record_index

_INFO, _FEATURES, _LABELS = "dataset_info.json", "features.json", ".labels.txt"
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")
_SHARD = re.compile(r"-[0-9]+-of-[0-9]+(\.gz)?$")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


def prepared_folder(folder: str) -> str | None:
    """Returns the folder if TFDS has prepared it, or the latest version in it, or else None."""
    names = _names(folder)
    if _INFO in names and (_FEATURES in names or any(map(record_files.has_name, names))):
        return folder
    versions = sorted(filter(_VERSION.fullmatch, names), key=lambda name: list(map(int, name.split("."))))
    found = (storage.join(folder, version) for version in reversed(versions))
    return next((each for each in found if storage.exists(storage.join(each, _INFO))), None)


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
    shards = list(_listed_shards(folder))
    splits = [split_name(split) or split for _, split, _ in shards]
    if not shards or manifest.split not in ("", *splits):
        raise EmptySplitError(
            f"{manifest.name}: has no rows in the split {manifest.split!r}, only in {show(sorted({*splits}))}. Choose "
            "one of those, or name another split's files by a pattern."
        )
    parts = [_part(manifest, folder, name) for name, _, _ in shards]
    lengths = {part.name: length for part, (_, _, length) in zip(parts, shards, strict=True)}
    names = _names(folder)
    audio = dict(_audio_keys(_document(folder, _FEATURES), "")) if _FEATURES in names else {}
    classes = {
        column_name(name.removesuffix(_LABELS)): _lines(folder, name) for name in names if name.endswith(_LABELS)
    }

    def read_shard(part: Manifest) -> Table:
        if not part.needs_media:
            return Table(part.name, part.root, {}, np.array([lengths[part.name]], np.int64))
        index = record_index.read_index(part.name, audio)
        if (found := len(index.records)) != lengths[part.name]:
            raise ManifestError(
                f"{part.name}:{found + 1}: the file has {found} records, but {_INFO} lists {lengths[part.name]}. Copy "
                "it again, or prepare the data set again."
            )
        return record_files.tabulate(part, index, classes)

    table = several.join(manifest, parts, splits, names_decide=True, read=read_shard)
    return table.where(table.cells["split"] == manifest.split) if manifest.split else table


def _document(folder: str, name: str) -> Any:
    path = storage.join(folder, name)
    return parse_json(read_text(path), path)


def _lines(folder: str, name: str) -> list[str]:
    path = storage.join(folder, name)
    return [line.strip() for line in split_lines(read_text(path), path) if line.strip()]


def _listed_shards(folder: str) -> Iterator[tuple[str, str, int]]:
    """Yields each shard's name, its split and its number of records."""
    info = _document(folder, _INFO)
    try:
        if (stored_as := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise ManifestError(
                f"{folder}: TFDS has stored it as {show(stored_as)}. Prepare it with file_format='tfrecord'."
            )
        for split in info["splits"]:
            lengths = list(map(int, split.get("shardLengths", ())))
            for number, length in enumerate(lengths):
                fields = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": stored_as}
                fields |= {"SHARD_INDEX": f"{number:05}", "NUM_SHARDS": f"{len(lengths):05}"}
                fields["SHARD_X_OF_Y"] = f"{number:05}-of-{len(lengths):05}"
                name = re.sub(r"\{(\w+)\}", lambda at: fields[at[1]], split.get("filepathTemplate", _TEMPLATE))  # noqa: B023
                yield name, split["name"], length
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ManifestError(
            f"{os.path.join(folder, _INFO)}: does not list the shards as TFDS does ({error!r}). Prepare the data set "
            "again, or name its files by a pattern."
        ) from None


def _audio_keys(feature: Any, key: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yields the key, the sample rate or 0, and the channels of each `tfds.features.Audio` in features.json."""
    if not isinstance(feature, dict):
        return
    if audio := feature.get("audio"):
        dimensions = audio.get("shape", {}).get("dimensions", ())
        yield key, (int(audio.get("sampleRate", 0)), max(1, int(dimensions[1])) if len(dimensions) > 1 else 1)
    for name, inner in feature.get("featuresDict", {}).get("features", {}).items():
        yield from _audio_keys(inner, f"{key}/{name}" if key else name)
