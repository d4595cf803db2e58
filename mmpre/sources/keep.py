"""Further columns, which the reader does not use itself: which are asked for, and what type each has."""

import contextlib
import contextvars
import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mmpre.sources import arrays

# What the pipeline puts into examples and batches by itself.
PIPELINE_KEYS = frozenset(["id", "row", "valid", "error", "seed", "epoch", "slot", "member", "more_paths"]) | {
    *("dropped", "position", "assigned_rows", "longest_option")  # Of packing.
}
# How tables write that there is no number.
ABSENT = frozenset(["", "nan", "na", "n/a", "#n/a", "null", "none"])

# A leading zero or plus sign marks an id, a postcode or a telephone number.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"-?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]{1,2}|e[+-][0-9]{3})?|-?inf")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")

_wanted: contextvars.ContextVar[Mapping[str, str] | None] = contextvars.ContextVar("kept_columns", default=None)


@contextlib.contextmanager
def keeping(columns: Mapping[str, str]) -> Iterator[None]:
    """Makes any reader that is called in this block, on this thread, add these columns to its rows.

    Each has "video", "audio" or "image" if it names files, and else "".
    """
    token = _wanted.set(columns)
    try:
        yield
    finally:
        _wanted.reset(token)


def wanted() -> Mapping[str, str]:
    """Returns what `keeping` was given."""
    return _wanted.get() or {}


def parse_texts(cells: Sequence[str], *, decimal_comma: bool) -> Sequence[Any]:
    """Returns a column of a text file as numbers or as bools if all its cells are such, and else as it is.

    Without `decimal_comma`, a comma is a decimal mark only if some cell shows that it does not mark thousands.
    """
    texts = {cell: cell.lower() for cell in cells if cell.lower() not in ABSENT}
    decimal_comma = decimal_comma or any("," in text and not _THOUSANDS.fullmatch(text) for text in texts.values())
    values: dict[str, Any] = {}
    for cell, text in texts.items():
        text = text.replace(",", ".") if decimal_comma else text
        if text in ("true", "false"):
            values[cell] = text == "true"
        elif len(text) < 40 and _DECIMAL.fullmatch(text):
            values[cell] = int(text) if _INTEGER.fullmatch(text) else float(text)
        else:
            return cells
    return [values.get(cell) for cell in cells] if _number_type(list(values.values()), False) else cells


def as_column(cells: Sequence[Any]) -> pa.Array:
    """Returns JSON values as a column of the one type that loses none of them.

    What is missing becomes "" among text, NaN among numbers (which makes them float64) and [] among lists. One value
    among lists is a list of one. An object becomes JSON text.
    """
    if any(isinstance(cell, list) for cell in cells):
        lists = [cell if isinstance(cell, list) else [] if _is_missing(cell) else [cell] for cell in cells]
        return arrays.as_lists(lists, as_column(list(itertools.chain.from_iterable(lists))))
    present = [cell for cell in cells if not _is_missing(cell)]
    if dtype := _number_type(present, len(present) < len(cells)):
        return arrays.from_numpy(np.array([math.nan if _is_missing(cell) else cell for cell in cells], dtype))
    return arrays.from_numpy(np.fromiter(map(_as_text, cells), object))


def _is_missing(cell: Any) -> bool:
    return cell is None or cell == "" or cell != cell


def _number_type(values: Sequence[Any], has_gaps: bool) -> str | None:
    """Returns the dtype that holds all these values exactly, or None if only text does."""
    kinds = set(map(type, values))
    if not kinds or not (kinds == {bool} or kinds <= {int, float}):
        return None
    largest = max((abs(value) for value in values if isinstance(value, int)), default=0)
    if float in kinds or has_gaps:
        return "float64" if largest <= 2**53 else None
    return "bool" if kinds == {bool} else "int64" if largest < 2**63 else None


def _as_text(cell: Any) -> str:
    if _is_missing(cell):
        return ""
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)
    # JSON can spell half of an emoji, which UTF-8 cannot. That half is kept as its escape.
    return unicodedata.normalize("NFC", text).encode(errors="backslashreplace").decode()
