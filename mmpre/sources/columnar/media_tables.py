"""Makes a Table of typed columns that may hold media, and finds the column that a reader takes as its `path`."""

import collections
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmpre import limits, storage
from mmpre.errors import ManifestError
from mmpre.sources import filenames, keep
from mmpre.sources.cells import column_name, objects
from mmpre.sources.columnar.arrow_cells import Features
from mmpre.sources.columnar.packs import Span
from mmpre.sources.formats.literals import parse_literal
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table
from mmpre.sources.webdataset.tar_rows import embedded_name

_USUAL_NAMES = {
    "image": re.compile(r"(^|_)(images?|img|photo|jpe?g|png|webp)(_|$)"),
    "audio": re.compile(r"(^|_)(audios?|speech|wav|flac|mp3)(_|$)"),
    "video": re.compile(r"(^|_)(videos?|clip|mp4|webm)(_|$)"),
}
_MEDIA_HEADINGS = ("path", "paths", "image", "images", "video", "videos", "audio", "audios")
_CHAT_HEADINGS = ("messages", "conversations", "conversation")
_SAMPLE_CELLS = 100


def tabulate(manifest: Manifest, columns: Mapping[str, list[Any]], features: Features, format_name: str) -> Table:
    """Returns the table of one file's columns. Those in `features.media` may hold Spans, which become paths."""
    headings = {column_name(name): name for name in columns}
    for name in (name for name in columns if headings[column_name(name)] != name):
        raise ManifestError(f"{manifest.name}: has two columns that both read {column_name(name)!r}. Rename one.")
    cells = {name: objects(columns[heading]) for name, heading in headings.items()}
    lines = np.arange(1, max(map(len, cells.values()), default=0) + 1)
    table = Table(manifest.name, manifest.root, cells, lines, Layout(format_name, unit="row"))
    table.class_names = {column_name(name): tuple(names) for name, names in features.class_names.items()}
    media = {column_name(name): modality for name, modality in features.media.items()}
    mapped = {name: column_name(source) for name, source in manifest.mapped}
    kept = {column_name(name): modality for name, modality in keep.wanted().items()}

    names = _Names(manifest.short_name)
    for name in list(media):
        role = next((role for role, source in mapped.items() if source == name), name)
        is_used = role in manifest.headings or kept.get(name) == ""
        holds_files = (
            media[name] or role in (*_MEDIA_HEADINGS, "mask") or any(_usual(name, kind) for kind in _USUAL_NAMES)
        )
        if is_used and not holds_files and all(isinstance(cell, Span | None) for cell in cells[name]):
            cells[name] = objects(cell and _as_text(cell) for cell in cells[name])
            del media[name]
        else:
            cells[name] = objects(names.of(cell, f"{row}/{name}") for row, cell in enumerate(cells[name], 1))
    for (file, prefix), ranges in names.ranges.items():
        table.places.add_ranges(file, ranges, prefix)
    for name in cells.keys() & {*_CHAT_HEADINGS, mapped.get("messages")} & {*manifest.headings, *mapped.values()}:
        cells[name] = table.map(_as_messages, cells[name])

    taken = {*mapped.values(), *map(column_name, manifest.columns), *(name for name in kept if kept[name])}
    main = mapped.get("path") or ("" if "path" in manifest.columns else _find_media(manifest, table, media, taken))
    if main in media and "id" in manifest.headings and "id" not in table and "id" not in manifest.columns:
        _add_ids(table, cells[main], names.given)
    if main and main not in (*manifest.headings, *mapped.values()):
        _use_as(table, main, "path", is_kept=main in kept)
    elif main in media and main != "path" and "path" not in mapped:
        cells.pop("path", None)  # Where the media lay when the data set was made.
    labelled = [name for name in table.class_names if name not in (*taken, *manifest.headings, "split")]
    if len(labelled) == 1 and "label" in manifest.headings and "label" not in (*cells, *manifest.columns):
        _use_as(table, labelled[0], "label", is_kept=labelled[0] in kept)
    if "label" in mapped:
        table.class_names["label"] = table.class_names.get(mapped["label"], ())
    if "split" in table.class_names:
        cells["split"] = objects(dict(enumerate(table.class_names["split"])).get(cell) for cell in cells["split"])
    for name in (name for name in media.keys() & cells.keys() if name not in (*taken, *kept, *manifest.headings)):
        if media[name] or any(_usual(name, kind) for kind in _USUAL_NAMES):
            dismiss = f"If it is not needed, set the reader's `columns` to { ({**manifest.columns, name: None})!r}."
            table.use.ignore(name, f"It holds media that the recipe does not read. {dismiss}")
    return table


class _Names:
    """Names embedded media as FILE/ROW/COLUMN-TAG, followed by any name that they came with."""

    def __init__(self, file: str) -> None:
        self._file = file
        self.ranges: dict[tuple[str, str], list[tuple[str, int, int]]] = collections.defaultdict(list)
        self.given: dict[str, str] = {}

    def of(self, cell: Any, place: str) -> Any:
        if isinstance(cell, list):
            return [self.of(each, f"{place}.{at}") for at, each in enumerate(cell)]
        if isinstance(cell, dict):
            return {key: self.of(each, f"{place}.{at}") for at, (key, each) in enumerate(cell.items())}
        if not isinstance(cell, Span):
            return cell
        name = embedded_name(self._file, f"{place}-{cell.tag}", *filter(None, [cell.given.rpartition("/")[2]]))
        self.ranges[cell.file, cell.prefix].append((name, cell.start, cell.size))
        self.given[name] = cell.given
        return name


def _usual(name: str, modality: str) -> bool:
    return bool(_USUAL_NAMES[modality].search(name))


def _find_media(manifest: Manifest, table: Table, media: Mapping[str, str], taken: set[str]) -> str:
    """Returns the one column that holds the reader's media, or "". Embedded media come before columns of paths."""
    wanted = filenames.modality_of(manifest.media)
    others = {*taken, *manifest.headings} - {*_MEDIA_HEADINGS} | taken
    found = [name for name in media if name not in others]
    if not found and not any(name in table and name in manifest.headings for name in _MEDIA_HEADINGS):
        found = [name for name, cells in table.cells.items() if name not in others and _names_files(cells)]
    fitting = [name for name in found if media.get(name) == wanted or (not media.get(name) and _usual(name, wanted))]
    exact = [name for name in found if name in ("path", wanted, f"{wanted}s")]
    # Beside a column of paths, or where text alone will do, media of another kind are not what the reader wants.
    if "path" in table or "messages" in manifest.headings:
        found = [
            name for name in found if "path" not in table and not media.get(name) and name not in manifest.headings
        ]
        found = [name for name in found if name in media and not any(_usual(name, kind) for kind in _USUAL_NAMES)]
    return next((names[0] for names in (exact, fitting, found) if len(names) == 1), "")


def _names_files(cells: np.ndarray) -> bool:
    firsts = [cell[0] if isinstance(cell, list) else cell for cell in cells[:_SAMPLE_CELLS] if cell]
    return bool(firsts) and all(isinstance(cell, str) and filenames.is_media(cell) for cell in firsts)


def _add_ids(table: Table, paths: np.ndarray, given: Mapping[str, str]) -> None:
    """The names that embedded media came with are the ids that their files would have, if they tell rows apart."""
    lists = [cell if isinstance(cell, list) else [cell] for cell in paths]
    ids = ["|".join(given.get(path, path) for path in cell if isinstance(path, str)) for cell in lists]
    named = [name for name in ids if name.strip("|")]
    if any(given.values()) and len(set(named)) == len(named):
        table.cells["id"] = objects(name.strip("|") for name in ids)


def _use_as(table: Table, source: str, name: str, *, is_kept: bool) -> None:
    table.cells[name] = table.cells[source] if is_kept else table.cells.pop(source)
    table.class_names[name] = table.class_names.get(source, ())


def _as_text(span: Span) -> str:
    """Some writers store text as bytes. Others, such as a hash, are spelled in hexadecimal."""
    data = storage.read_bytes(span.file, span.start, span.size)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.hex()


def _as_messages(cell: Any) -> Any:
    """Messages are often JSON text, and `datasets.Sequence` stores a list of objects as an object of lists."""
    if isinstance(cell, str) and cell.startswith("["):
        return parse_literal(cell, limits.current().json_depth)
    is_by_key = isinstance(cell, dict) and all(isinstance(values, list) for values in cell.values())
    if is_by_key and len(set(map(len, cell.values()))) == 1:
        return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
    return cell
