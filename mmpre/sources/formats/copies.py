"""A manifest without some of its rows: in its own format if that is text or a pickle, and else as a list of files."""

import csv
import io
import json
import pickle
from collections.abc import Collection
from typing import Any

from mmpre.errors import ConfigError
from mmpre.sources import coco
from mmpre.sources.columnar import arrow_files
from mmpre.sources.formats import documents, naming, parts, pickles
from mmpre.sources.formats.registry import open_table
from mmpre.sources.formats.text import parse_json, read_text, split_lines
from mmpre.sources.problems import collect_problems
from mmpre.sources.rows import Rows
from mmpre.sources.tfrecords import record_files
from mmpre.sources.webdataset.tar_names import is_tar


def copy_without(rows: Rows, dropped: Collection[int], destination: str) -> bytes:
    """Returns the content of `destination`: the manifest of `rows`, without these lines."""
    form = rows.layout.format
    if form == "python":
        raise ConfigError(f"{rows.manifest}: is read by a source of your own, so mmpre cannot write a cleaned copy.")
    if not naming.is_on_disk(rows.manifest) or form == "memory":
        remedy = f"Check the downloaded folder, {rows.root}." if form != "memory" else "Save it as Parquet first."
        raise ConfigError(f"{rows.manifest}: is no file or folder, so mmpre cannot write a cleaned copy. {remedy}")
    if form == "pickle":
        return pickle.dumps(_without(pickles.read_pickle(rows.manifest), dropped), protocol=4)
    if form not in ("delimited", "json", "json_lines"):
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
    """Returns CSV or JSON, by the suffix. Its paths lead into any tars or tables, which stay as they are."""
    if is_tar(destination) or destination.lower().endswith(arrow_files.SUFFIXES):
        other = "a tar" if is_tar(destination) else "Parquet or Arrow"
        raise ConfigError(
            f"The cleaned manifest is a list of files, not {other}. Give {destination} the suffix .jsonl."
        )
    if record_files.has_name(destination):
        raise ConfigError(
            f"The cleaned manifest is a list of files, not a TFRecord. Give {destination} the suffix .jsonl."
        )
    with collect_problems():
        layout = rows.layout
        table = open_table(rows.manifest, headings=layout.headings, columns=dict(layout.mapped), media=layout.media)
    files = {*rows.media, "image", "images", *(source for name, source in layout.mapped if name in rows.media)}
    files = files & table.cells.keys() if layout.has_header else {"1"}
    cells = table.cells | parts.from_root(layout.parts, table.lines, table.cells, files)
    records = [
        record for line, *record in zip(table.lines.tolist(), *cells.values(), strict=True) if line not in dropped
    ]
    if documents.text_form("path", destination) != "delimited":
        if not layout.has_header:
            raise ConfigError(
                f"{rows.manifest}: has no header to name JSON's keys. Give {destination} the suffix .csv."
            )
        lines = [json.dumps(dict(zip(cells, record, strict=True))) for record in records]
        return "[" + ",\n".join(lines) + "]\n" if destination.lower().endswith(".json") else "\n".join(lines) + "\n"
    output = io.StringIO()
    flat = ([json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in record] for record in records)
    csv.writer(output, lineterminator="\n").writerows([list(cells), *flat] if layout.has_header else flat)
    return output.getvalue()
