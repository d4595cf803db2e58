"""The `label` column as one class for each row, as several classes, or as real numbers."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from mmpre import limits
from mmpre.errors import ConfigError, check_choice
from mmpre.sources import arrays
from mmpre.sources.cells import as_text, objects, whole_number
from mmpre.sources.class_lists import NUMERIC, Classes, Labels, read_classes
from mmpre.sources.formats.literals import parse_literal
from mmpre.sources.labels import classes_for, label_ids
from mmpre.sources.problems import RowError, show
from mmpre.sources.table import Table

LABEL_TYPES = ("single", "multi", "real")

_BRACKETED = re.compile(r"[\[({](.*)[])}]", re.DOTALL)
_FLAGS = {"0": False, "1": True, "0.0": False, "1.0": True, "False": False, "True": True}


def read_labels(
    whole: Table, split: str, labels: Labels | None, label_type: str, *, first_number: int = 0
) -> tuple[Table, np.ndarray | pa.Array, Classes | None]:
    """Returns the rows of a split, their `label` column, and the classes, which are those of all the splits.

    Args:
        whole: All the rows.
        split: The split to keep.
        labels: A class list.
        label_type: "single" gives an int64 id, or -1 for none. "multi" gives a sorted list of ids, or [-1] if the row
            is not labelled. "real" gives a float64, or a list of them, with NaN for none.
        first_number: The number that stands for id 0. UCF101, which counts from 1, also sorts regardless of case.
    """
    check_choice("label_type", label_type, LABEL_TYPES)
    if label_type == "real":
        if labels is not None:
            raise ConfigError(f"{whole.manifest}: real-valued labels have no class list. Leave out `labels`.")
        table = whole.select(split)
        return table, _numbers(table), None
    if label_type == "single":
        classes = classes_for(whole, labels, ignore_case=first_number == 1)
        table = whole.select(split)
        return table, label_ids(table, classes, first_number=first_number), classes

    if "label" in whole:
        whole.cells["label"] = _class_lists(whole, labels)
    classes = classes_for(_one_to_a_row(whole)[0], labels)
    table = whole.select(split)
    single, owners = _one_to_a_row(table)
    ids = label_ids(single, classes, first_number=first_number)
    table.bad[owners[single.bad]] = True
    lists: list[set[int]] = [set() for _ in range(len(table))]
    for owner, number in zip(owners.tolist(), ids.tolist(), strict=True):
        lists[owner].add(number)
    column = objects(sorted(each - {-1} or each) for each in lists)
    return table, arrays.from_numpy(column, np.int64, depth=1), classes


def _one_to_a_row(table: Table) -> tuple[Table, np.ndarray]:
    """Returns a table with a row for each entry of the lists in `label`, and the row that each came from."""
    lists = table.raw("label") if "label" in table else [["-1"]] * len(table)
    owners = np.repeat(np.arange(len(table)), list(map(len, lists)))
    cells = {name: table.cells[name][owners] for name in ("path", "id", "split") if name in table}
    cells["label"] = objects(itertools.chain.from_iterable(lists))
    return dataclasses.replace(table, cells=cells, lines=table.lines[owners]), owners


def _entries(cell: Any) -> list[str] | str:
    """Returns the entries of a list, however it is printed, or else the cell's text without brackets."""
    if isinstance(cell, str) and (bracketed := _BRACKETED.fullmatch(cell.strip())):
        parsed = parse_literal(f"[{bracketed[1]}]", limits.current().json_depth)
        cell = parsed if isinstance(parsed, list) else bracketed[1]
    if isinstance(cell, list):
        return [as_text(entry) for entry in cell]
    return as_text(cell)


def _class_lists(table: Table, labels: Labels | None) -> np.ndarray:
    """Returns each row's classes as a list of text. The separator is chosen once for the column."""
    cells = table.map(_entries, table.raw("label"))
    texts = {cell for cell in cells if isinstance(cell, str)}
    classes = None if labels is None else read_classes(labels)
    unknown = [text for text in texts if not (classes and classes.find(text) is not None)]
    separator = next((mark for mark in ";|," if any(mark in text for text in unknown)), None)
    split = {text: [text] for text in texts} | {text: _split(text, separator, classes) for text in unknown}
    lists = [split[cell] if isinstance(cell, str) else cell for cell in cells]
    lists = [[entry for entry in entries if entry.lower() not in ("", "nan", "null")] for entries in lists]
    # Lists of one length that hold only 0 and 1 are flags, one for each class. As ids, they would all be alike.
    lengths = {len(entries) for entries in lists} - {0}
    if len(lengths) == 1 and lengths != {1} and all(entry in _FLAGS for entries in lists for entry in entries):
        names = classes.names if classes else list(map(str, range(max(lengths))))
        if lengths != {len(names)}:
            raise ConfigError(
                f"{table.manifest}: its labels are lists of {max(lengths)} flags, but the class list has {len(names)} "
                "names. Give one name for each flag."
            )
        lists = [list(itertools.compress(names, map(_FLAGS.get, entries))) for entries in lists]
    return objects(lists)


def _split(text: str, separator: str | None, classes: Classes | None) -> list[str]:
    """A name from the class list may hold the separator. Spaces separate only numbers, and names from that list."""

    def is_known(name: str) -> bool:
        return classes is not None and classes.find(name) is not None

    parts = text.split(separator)
    if separator is None:
        return parts if all(whole_number(part) is not None or is_known(part) for part in parts) else [text]
    names = []
    while parts:
        count = next((n for n in range(min(len(parts), 8), 1, -1) if is_known(separator.join(parts[:n]).strip())), 1)
        names.append(separator.join(parts[:count]).strip())
        del parts[:count]
    return names


def _numbers(table: Table) -> np.ndarray | pa.Array:
    """Returns one number for each row, or if most rows have several, that many for each."""
    lists = table.map(_number_entries, table.raw("label"), placeholder=[])
    width = _commonest(len(entries) for entries in lists if entries)

    def fit(entries: list[str]) -> list[str]:
        if len(entries) not in (0, width):
            cause = f"the label {show(entries)} has a length of {len(entries)}, but most have {width}."
            raise RowError("bad_label", cause, "Give every row as many numbers.")
        return entries or [""] * width

    lists = table.map(fit, lists, placeholder=[""] * width)
    single, owners = _one_to_a_row(dataclasses.replace(table, cells={**table.cells, "label": lists}))
    values = single.numbers("label")
    too_large = np.abs(values) > np.finfo(np.float32).max
    single.reject(too_large, "bad_label", "the label {} does not fit in float32.", "Scale the labels down.", values)
    table.bad[owners[single.bad]] = True
    return values if width == 1 else arrays.as_lists(lists, arrays.from_numpy(values))


def _number_entries(cell: Any) -> list[str]:
    """A lone comma may be a decimal mark, so it separates only within brackets, or beside decimal points."""
    entries = _entries(cell)
    if isinstance(entries, list):
        return entries
    parts = re.split(r"\s*[;|]\s*|,\s+|(?<=\d)\s+(?=[-+]?\d*\.)", entries)
    if (
        len(parts) == 1
        and "," in entries
        and all("." in part and NUMERIC.fullmatch(part) for part in entries.split(","))
    ):
        return entries.split(",")
    return parts if entries else []


def _commonest(lengths: Iterable[int]) -> int:
    return next((length for length, _ in collections.Counter(lengths).most_common(1)), 1)


def class_ids(column: arrays.Column) -> tuple[np.ndarray, np.ndarray]:
    """Returns every id in a column of ids or of lists of them, and the row of each. Real numbers give none."""
    if arrays.dtype_of(column.type).kind != "i":
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    return flattened(column)


def flattened(column: arrays.Column) -> tuple[np.ndarray, np.ndarray]:
    """Returns every value in a column, which may hold lists, and the row of each."""
    whole = column
    if isinstance(column, pa.ChunkedArray):  # Combining would copy even a single chunk out of its mapped file.
        whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if not arrays.longest(whole):
        return arrays.to_numpy(whole), np.arange(len(whole))
    values, entries = flattened(whole.flatten())
    return values, np.repeat(np.arange(len(whole)), np.diff(arrays.to_numpy(whole.offsets)))[entries]
