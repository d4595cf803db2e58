"""JSON and JSON Lines to tables."""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mmpre import limits
from mmpre.errors import ManifestError
from mmpre.sources.cells import column_name, objects, split_name
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.formats.text import load_json, parse_json, split_lines
from mmpre.sources.problems import Problem, report, show
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_MAX_KEYS = 1000
# Not just any bracket: a list may begin with "[HD] clip.mp4".
_JSON_START = re.compile(r'\s*(\{\s*["}\']|\[\s*([\[{"\]]|$|-?[0-9]+\s*(,|\]\s*$)))')
_OPENING = re.compile(r"\s*[\[{]")


def text_form(text: str, path: str) -> str:
    """Returns "json", "json_lines" or "delimited", from the content where it tells and else from the suffix."""
    suffix = os.path.splitext(path)[1].lower()
    if not _JSON_START.match(text) and (suffix not in _SUFFIXES or not text or text.isspace()):
        return "delimited"
    opening = _OPENING.match(text)
    end = text.find("\n", opening.end()) if opening else -1
    ending = text[max(end - 100, 0) : max(end, 0)].rstrip()
    # No single document has one value end a line and the next begin without a comma.
    if ending.endswith(("}", "]")) and _OPENING.match(text, end):
        return "json_lines"
    is_document = opening and (opening[0].endswith("[") or ending.endswith("{"))
    return "json_lines" if suffix in _SUFFIXES[1:] and not is_document else "json"


def matches(manifest: Manifest) -> bool:
    return text_form(manifest.text, manifest.name) != "delimited"


def read(manifest: Manifest) -> Table:
    """Returns the table of a JSON or JSON Lines file."""
    if text_form(manifest.text, manifest.name) == "json_lines":
        return _read_lines(manifest.text, manifest.name, manifest.root)
    return manifest.read_document(parse_json(manifest.text, manifest.name), manifest.name, manifest.root)


def _read_lines(text: str, manifest: str, root: str) -> Table:
    """Returns the table of a text with an object on each line."""
    max_depth = limits.current().json_depth

    def records() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(split_lines(text, manifest), 1):
            if not line.strip():
                continue
            try:
                yield number, load_json(line, max_depth)
            except ValueError as error:
                why = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                remedy = "Write one whole JSON object on each line."
                report(Problem(manifest, number, "", "bad_row", f"the line cannot be read as JSON: {why}.", remedy))

    return tabulate(records(), manifest, root, Layout("json_lines", unit="line"))


def record_lists(document: Any, manifest: str) -> list[tuple[str | None, list[Any]]]:
    """Returns the lists of rows in a JSON document, each with the split that its key names, if any.

    The document is a list, an object of a list per split, an object that wraps one list, or a single row.
    """
    if isinstance(document, list):
        return [(None, document)]
    if isinstance(document, dict):
        lists = {key: value for key, value in document.items() if isinstance(value, list)}
        if _is_by_column(document):
            raise ManifestError(
                f"{manifest}: holds a table by column or by index, as pandas' to_json writes it by default. "
                'Write a list of rows: to_json(..., orient="records").'
            )
        if "path" in document or "image" in document or "messages" in document or "conversations" in document:
            return [(None, [document])]
        if any(map(split_name, lists)):
            return list(lists.items())
        lists = {key: value for key, value in lists.items() if value and isinstance(value[0], dict)} or lists
        if len(lists) == 1:
            return [(None, entries) for entries in lists.values()]
    found = f"an object with the keys {show(list(document))}" if isinstance(document, dict) else show(document)
    raise ManifestError(
        f'{manifest}: holds {found}, which this recipe cannot read. Write a list of objects: [{{"path": ...}}, ...].'
    )


def _is_by_column(document: dict[str, Any]) -> bool:
    if {"columns", "data"} <= document.keys():
        return True
    values = list(document.values())
    if not values or not all(isinstance(value, dict) and value for value in values):
        return False
    return all(map(str.isdigit, document)) or all(value.keys() == values[0].keys() for value in values)


def read_document(document: Any, manifest: str, root: str) -> Table:
    """Returns the table of a JSON document. Its entries are numbered from 1, through all its lists."""
    records = []
    for split, entries in record_lists(document, manifest):
        for entry in entries:
            record = {"path": entry} if isinstance(entry, str) else entry
            records.append({**record, "split": split} if split and isinstance(record, dict) else record)
    return tabulate(enumerate(records, 1), manifest, root)


def tabulate(records: Iterable[tuple[int, Any]], manifest: str, root: str, layout: Layout | None = None) -> Table:
    """Returns the table of numbered objects, with None wherever one lacks a key."""
    name_of = functools.cache(column_name)
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    for number, record in records:
        if not isinstance(record, dict):
            cause = f"the entry is {show(record)}, not an object."
            report(Problem(manifest, number, "", "bad_row", cause, 'Write it as {"path": ...}.'))
            continue
        row = len(lines)
        for key, value in record.items():
            column = columns.setdefault(name_of(key), [])
            if len(column) < row:
                column.extend([None] * (row - len(column)))
            elif len(column) > row:
                raise ManifestError(f"{manifest}:{number}: has two keys that both read {name_of(key)!r}. Rename one.")
            column.append(value)
        lines.append(number)
        if len(columns) > _MAX_KEYS:  # Keys that differ in every row would take memory by the square.
            raise ManifestError(f"{manifest}:{number}: has over {_MAX_KEYS} different keys. Give all entries the same.")
    cells = {name: objects(column + [None] * (len(lines) - len(column))) for name, column in columns.items()}
    return Table(manifest, root, cells, np.array(lines, np.int64), layout or Layout())
