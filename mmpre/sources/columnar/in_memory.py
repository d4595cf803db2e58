"""Data in memory as a manifest. It is saved as a pack, which other processes can read, until this one ends."""

import contextlib
import dataclasses
import fcntl
import os
import sys
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError
from mmpre.sources.cells import column_name
from mmpre.sources.columnar import arrow_cells, media_tables, packs
from mmpre.sources.columnar.arrow_cells import Features
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import RowError, logger, show
from mmpre.sources.stored import local_copies
from mmpre.sources.table import Table

SUFFIX = ".mmpre-pack"
_BATCH_ROWS = 1024
_QUIET_BYTES = 64 << 20

_open_packs: list[Any] = []


@dataclasses.dataclass(frozen=True)
class Iterated:
    """Rows that are known to end, and what messages call them."""

    name: str
    rows: Iterable[Any]


def is_table(data: Any) -> bool:
    """Says whether `data` is a whole table, such as a Dataset or a DataFrame, rather than a row."""
    return (
        hasattr(data, "__arrow_c_stream__") or _is_a(data, "datasets", "Dataset") or _is_a(data, "pandas", "DataFrame")
    )


def _is_a(data: Any, module: str, name: str) -> bool:
    """Imports nothing: whoever made such an object has imported its module."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def is_dataset_dict(data: Any) -> bool:
    """Says whether `data` has a `datasets.Dataset` for each split."""
    return _is_a(data, "datasets", "DatasetDict")


def save(data: Any, title: str = "") -> str:
    """Returns the path of a pack with all the rows of `data`. `title`, such as its split, tells it from others."""
    name = f"<{f'{data.name if isinstance(data, Iterated) else type(data).__name__} {title}'.strip()}>"
    if not (is_table(data) or isinstance(data, Iterated)) and (
        isinstance(data, bytes) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__"))
    ):
        raise ConfigError(
            f"manifest must be a path, a list of paths, rows in memory, or a dict with one of those for each member, "
            f"not {data!r:.200}. Rows are shuffled by number, so make a list of any that can only be iterated."
        )
    file = _new_file(f".{column_name(title)}{SUFFIX}")
    try:
        with storage.reporting(file.name):
            packer = packs.Packer(file)
            columns, features = _columns(data, name, packer)
            packer.finish(columns, name=name, root=os.getcwd(), features=features)
            file.flush()
    except BaseException:
        file.close()
        raise
    if file.tell() >= _QUIET_BYTES:
        logger.warning("%s: takes %d MB in %s until this process ends.", name, file.tell() // 10**6, file.name)
    _open_packs.append(file)
    return file.name


def _new_file(suffix: str) -> Any:
    """Returns a file that is locked while its process lives, and removes those that killed processes have left."""
    folder = local_copies.folder("memory")
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    if not os.access(folder, os.W_OK):
        return tempfile.NamedTemporaryFile(suffix=suffix)
    host = local_copies.digest(os.uname().nodename)  # Not every shared disk shows the locks of other machines.
    with local_copies.turn(os.path.join(folder, host), folder) as is_alone:
        for name in storage.glob(folder, f"{host}-*") if is_alone else ():
            with contextlib.suppress(OSError), open(os.path.join(folder, name), "r+b") as old:
                fcntl.flock(old, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.remove(old.name)
        file = tempfile.NamedTemporaryFile(prefix=f"{host}-", suffix=suffix, dir=folder)  # noqa: SIM115
        if is_alone:
            fcntl.flock(file, fcntl.LOCK_EX)
    return file


def _columns(data: Any, name: str, packer: packs.Packer) -> tuple[dict[str, list[Any]], Features]:
    columns: dict[str, list[Any]] = {}

    def extend(column: str, cells: Iterable[Any]) -> None:
        try:
            columns.setdefault(column, []).extend(map(packer.plain, cells))
        except RowError as error:
            raise ManifestError(
                f"{name}:{len(columns[column]) + 1}: in `{column}`, {error.cause} {error.remedy}"
            ) from None

    if _is_a(data, "pandas", "DataFrame"):
        indexed = data.reset_index() if all(data.index.names) and not {*data.index.names} & {*data} else data
        if not indexed.columns.is_unique:
            raise ManifestError(f"{name}: has two columns of one name. Rename one.")
        for column, cells in indexed.items():
            extend(str(column), (None if isinstance(cell, float) and cell != cell else cell for cell in cells))
        return columns, Features({}, {})
    is_dataset = _is_a(data, "datasets", "Dataset")
    if is_table(data) and not (is_dataset and data.format["type"] == "custom"):
        if is_dataset:
            packer.regions = _regions({os.path.realpath(each["filename"]) for each in data.cache_files})
        batches = data.with_format("arrow").iter(_BATCH_ROWS) if is_dataset else pa.RecordBatchReader.from_stream(data)
        for batch in batches:
            for column in batch.schema.names:
                extend(column, arrow_cells.to_cells(batch[column]))
        return columns, arrow_cells.features_of(data.features.arrow_schema if is_dataset else batches.schema)

    for row, item in enumerate(data.rows if isinstance(data, Iterated) else map(data.__getitem__, range(len(data)))):
        record = as_record(item, f"{name}:{row + 1}")
        for column in {**columns, **record}:
            columns.setdefault(column, [None] * row if column not in columns else [])
            extend(column, [record.get(column)])
    if is_dataset:
        return columns, Features(arrow_cells.features_of(data.features.arrow_schema).class_names, {})
    classes = getattr(data, "classes", None)  # As torchvision's data sets name theirs.
    return columns, Features({"label": list(map(str, classes))} if isinstance(classes, list) else {}, {})


def as_record(item: Any, place: str) -> dict[str, Any]:
    """Returns a row by column. It may be given as a dict, as a pair of media and label, or as media alone."""
    item = item._asdict() if hasattr(item, "_asdict") else item
    if isinstance(item, Mapping) and not {"bytes", "array"} & item.keys():
        return {str(key): value for key, value in item.items()}
    if isinstance(item, Mapping):  # The keys of its media stand beside its other columns.
        own = item.keys() & {"bytes", "path", "array", "sampling_rate"}
        return {"path": {key: item[key] for key in own}, **{str(key): item[key] for key in item if key not in own}}
    if isinstance(item, tuple | list) and len(item) == 2:
        return {"path": item[0], "label": item[1]}
    if isinstance(item, tuple | list | int | float | None):
        raise ManifestError(f"{place}: the row is {show(item)}. Give a dict, or a pair of media and label.")
    return {"path": item}


def _regions(files: set[str]) -> list[packs.Region]:
    """Returns where this process has mapped these files. Only Linux tells; elsewhere their media are copied."""
    import psutil

    maps = psutil.Process().memory_maps(grouped=False) if files and sys.platform == "linux" else []
    regions = []
    for each in (each for each in maps if each.path in files):
        start, end = (int(address, 16) for address in each.addr.split("-"))
        if (size := storage.size(each.path)) <= end - start:
            regions.append(packs.Region(each.path, start, size))
    return regions


def matches(manifest: Manifest) -> bool:
    return manifest.name.endswith(SUFFIX)


def read(manifest: Manifest) -> Table:
    """Returns the rows that `save` was given. Their paths start from the working folder of that time."""
    if not storage.exists(manifest.name):
        raise ManifestError(
            f"{manifest.name}: held a manifest in memory, but its process has ended or runs on another machine. Save "
            "the rows as Parquet, and name that file."
        )
    columns, details = packs.read_pack(manifest.name)
    class_names, media = details["features"]
    media = {name: media.get(name, "") for name, cells in columns.items() if name in media or _has_spans(cells)}
    root = manifest.root if manifest.root_given else details["root"]
    named = dataclasses.replace(manifest, name=details["name"], root=root, relative_name="")
    return media_tables.tabulate(named, columns, Features(class_names, media), "memory")


def _has_spans(cell: Any) -> bool:
    if isinstance(cell, list | dict):
        return any(map(_has_spans, cell.values() if isinstance(cell, dict) else cell))
    return isinstance(cell, packs.Span)
