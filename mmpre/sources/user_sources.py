"""Makes rows of the plain data that a user's own source returns."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError, suggest
from mmpre.media.suffixes import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from mmpre.sources import filenames, keep
from mmpre.sources.cells import as_path, as_text, objects
from mmpre.sources.labels import Labels, class_fields, classes_for, label_ids, read_classes
from mmpre.sources.problems import show
from mmpre.sources.rows import Layout, Rows, as_paths
from mmpre.sources.table import Table

_SHAPES = "Return a list of dicts, a dict of columns or an Arrow table."


def as_rows(
    data: Any, manifest: str, *, split: str, root: str, labels: Labels | None, media: Mapping[str, str]
) -> Rows:
    """Returns one split of plain data.

    `id`, `split`, `label`, `start_seconds` and `end_seconds` mean what they do in a manifest. Every other column keeps
    its name, and gets a type as a kept column does.

    Args:
        data: Dicts, one for each row; a dict of columns; or an Arrow table.
        manifest: What the data was read from, for messages.
        split: The split to keep, if there is a `split` column.
        root: What relative paths are joined to.
        labels: A class list.
        media: The columns that name files, and what those hold. `path` always does; by default its suffix tells.
    """
    cells = _cells(data, manifest)
    whole = Table(manifest, root, cells, np.arange(1, len(next(iter(cells.values()))) + 1), Layout("python"))
    for name in media.keys() - cells.keys():
        raise ConfigError(f"{manifest}: its source gives no column {name!r} of {media[name]}. {suggest(name, cells)}")
    for name in cells.keys() & (keep.PIPELINE_KEYS - {"id"}):
        raise ConfigError(f"{manifest}: its source gives a column {name!r}, a name that mmpre uses itself. Rename it.")
    # Real-valued targets and lists of labels are columns like any other.
    has_classes = "label" in whole and all(isinstance(cell, str | int | None) for cell in cells["label"])
    classes = classes_for(whole, labels) if has_classes else None if labels is None else read_classes(labels)

    table = whole.select(split)
    files = {name: _files(table, name) for name in cells if name in media or name == "path"}
    firsts = [next(iter(as_paths(cell)), "") for cell in next(iter(files.values()), [""] * len(table))]
    media = {name: media.get(name) or _modality(files[name]) for name in files}
    names = objects(first or str(line) for first, line in zip(firsts, table.lines, strict=True))
    columns = {"id": np.where(table.text("id") == "", names, table.text("id")), **files}
    if has_classes or "label" not in whole:
        columns["label"] = label_ids(table, classes)
    if {"video", "audio"} & {*media.values()}:
        columns |= {"frame_count": table.counts("frame_count"), **table.time_range()}
    whole.use.read.update(cells)
    others = [name for name in cells if name not in (*columns, "split")]
    return table.rows(columns, others=(whole, others), media=media, **class_fields(classes))


def _cells(data: Any, manifest: str) -> dict[str, np.ndarray]:
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = data.to_pydict()
    if not isinstance(data, Mapping):
        records = list(data) if isinstance(data, Iterable) else [data]
        for record in (record for record in records if not isinstance(record, Mapping)):
            raise ConfigError(f"{manifest}: its source gives {show(record)} where a row belongs. {_SHAPES}")
        names = dict.fromkeys(name for record in records for name in record)
        data = {name: [record.get(name) for record in records] for name in names}
    for name, column in data.items():
        if not isinstance(name, str) or isinstance(column, str) or not isinstance(column, Iterable):
            raise ConfigError(f"{manifest}: its source gives {show(column)} as the column {name!r}. {_SHAPES}")
    cells = {name: objects(_plain(cell, name, manifest) for cell in column) for name, column in data.items()}
    lengths = {name: len(column) for name, column in cells.items()}
    if len(set(lengths.values())) > 1:
        raise ConfigError(f"{manifest}: its source gives columns of different lengths: {show(lengths)}.")
    if not any(lengths.values()):
        raise ManifestError(f"{manifest}: its source gives no rows. Check the manifest's name, and the split.")
    return cells


def _plain(cell: Any, name: str, manifest: str) -> Any:
    if isinstance(cell, np.ndarray | np.generic | pa.Scalar):
        cell = cell.as_py() if isinstance(cell, pa.Scalar) else cell.tolist()
    if isinstance(cell, list | tuple):
        return [_plain(item, name, manifest) for item in cell]
    if not isinstance(cell, str | int | float | dict | os.PathLike | None):
        raise ConfigError(f"{manifest}: its source puts {show(cell)} in {name!r}. Give text, numbers or lists.")
    return os.fspath(cell) if isinstance(cell, os.PathLike) else cell


def _files(table: Table, name: str) -> np.ndarray:
    """Returns paths relative to the root where they lie in it, so that ids and states survive a move of the data."""
    prefix = storage.join(table.root, "")

    def relative(cell: Any) -> str:
        if isinstance(cell, str) and cell.startswith(prefix):
            cell = cell.removeprefix(prefix)
        return as_path(cell) if name == "path" or as_text(cell) else ""

    def listed(cell: Any) -> list[str]:
        return [relative(each) for each in (cell if isinstance(cell, list) else [cell]) if each]

    has_lists = any(isinstance(cell, list) for cell in table.cells[name])
    return table.map(listed if has_lists else relative, table.cells[name])


def _modality(cells: np.ndarray) -> str:
    paths = [path.lower() for row in filenames.sample_rows(len(cells)) for path in as_paths(cells[row])]
    kinds = {"audio": AUDIO_SUFFIXES, "image": IMAGE_SUFFIXES}
    return next((kind for kind, suffixes in kinds.items() if all(path.endswith(suffixes) for path in paths)), "video")
