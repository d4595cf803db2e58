"""What checking a manifest needs besides its readers: each of its splits, and a copy without the bad rows."""

import contextlib
import csv
import io
import json
import os
import pickle
from collections.abc import Callable, Collection, Iterable
from typing import Any

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.sources import coco
from mmpre.sources.formats import documents, pickles
from mmpre.sources.formats.registry import Path, open_listing
from mmpre.sources.formats.text import parse_json, read_text, split_lines
from mmpre.sources.problems import EmptySplitError, collect_problems
from mmpre.sources.rows import SPLITS, Rows
from mmpre.sources.saved_settings import save_settings
from mmpre.sources.webdataset.tar_names import is_tar


def read_splits(read: Callable[[str], Rows]) -> dict[str, Rows]:
    """Returns the rows of each split that a manifest has; nothing if it does not assign rows to splits.

    Args:
        read: Reads one split of the manifest.
    """
    found = {}
    for split in reversed(SPLITS):  # Training comes last, as it alone demands answers of a manifest without splits.
        with contextlib.suppress(EmptySplitError):
            found[split] = read(split)
            if not found[split].has_splits:
                return {}
    return dict(reversed(found.items()))


def write_cleaned(rows: Rows, lines: Iterable[int], destination: Path) -> None:
    """Writes a copy of a manifest without some rows, in the manifest's own format; a folder or tars become a list.

    Other splits and other columns are kept. The reader that gave `rows` reads the copy to the same remaining rows,
    files and label ids, wherever the copy lies: what that takes is saved beside it, as `<destination>.mmpre.json`.

    Args:
        rows: Any split of the manifest.
        lines: The rows to leave out, by `Rows.lines` or `Problem.line`.
        destination: The new file. It may not be the manifest itself.
    """
    destination, dropped = os.fspath(destination), set(map(int, lines))
    if os.path.realpath(destination) == os.path.realpath(rows.manifest):
        raise ConfigError(f"The cleaned manifest would replace {rows.manifest}. Give it another name.")
    data = _copy(rows, dropped, destination)
    save_settings(rows, destination)
    with storage.write_atomic(destination) as file:
        file.write(data)


def _copy(rows: Rows, dropped: Collection[int], destination: str) -> bytes:
    form = rows.layout.form
    if form == "pickle":
        return pickle.dumps(_without(pickles.read_pickle(rows.manifest), dropped), protocol=4)
    if form in ("folder", "tar"):
        return _listing(rows, dropped, destination).encode()
    if form == "delimited" and documents.text_form("path", destination) != form:
        raise ConfigError(
            f"The cleaned manifest is not JSON, like {rows.manifest}. Give {destination} the same suffix."
        )
    text = read_text(rows.manifest)
    if form == "json":
        return json.dumps(_cleaned_document(parse_json(text, rows.manifest), rows.manifest, dropped)).encode() + b"\n"
    lines = [line + "\n" for line in split_lines(text, rows.manifest)]
    if rows.layout.quoted:
        dropped = {line for first in dropped for line in _record_lines(lines, first, rows.layout.delimiter)}
    return "".join(_without(lines, dropped)).encode()


def _without(entries: list[Any], dropped: Collection[int], first: int = 1) -> list[Any]:
    return [entry for number, entry in enumerate(entries, first) if number not in dropped]


def _record_lines(lines: list[str], first: int, delimiter: str) -> range:
    """Returns the numbers of the lines that a row takes up: a quoted cell may hold line breaks."""
    reader = csv.reader(
        map(lines.__getitem__, range(first - 1, len(lines))), delimiter=delimiter, skipinitialspace=True
    )
    next(reader, None)
    return range(first, first + reader.line_num)


def _cleaned_document(document: Any, manifest: str, dropped: Collection[int]) -> Any:
    if coco.is_coco(document):
        images = _without(document["images"], dropped)
        kept = {coco.key_of(image["id"]) for image in images}
        annotations = [entry for entry in document.get("annotations", []) if coco.key_of(entry["image_id"]) in kept]
        return {**document, "images": images, "annotations": annotations}
    first = 1
    for _, entries in documents.record_lists(document, manifest):
        if entries and entries[0] is document:
            return _without(entries, dropped)
        entries[:], first = _without(entries, dropped, first), first + len(entries)
    return document


def _listing(rows: Rows, dropped: Collection[int], destination: str) -> str:
    """Returns CSV or JSON, by the destination's suffix. Its paths lead into the tars, which stay as they are."""
    if is_tar(destination):
        raise ConfigError(f"The cleaned manifest is a list of files, not a tar. Give {destination} the suffix .jsonl.")
    with collect_problems():
        table = open_listing(rows.manifest, rows.layout)
    cells = table.cells
    records = [
        record for line, *record in zip(table.lines.tolist(), *cells.values(), strict=True) if line not in dropped
    ]
    if documents.text_form("path", destination) != "delimited":
        lines = [json.dumps(dict(zip(cells, record, strict=True))) for record in records]
        return "[" + ",\n".join(lines) + "]\n" if destination.lower().endswith(".json") else "\n".join(lines) + "\n"
    output = io.StringIO()
    flat = ([json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in record] for record in records)
    csv.writer(output, lineterminator="\n").writerows([list(cells), *flat])
    return output.getvalue()
