"""Lists and objects in the cells of a text file: as JSON, or as Python, NumPy and pandas print them."""

import ast
import contextlib
import json
import re
from typing import Any

from mmpre.sources.formats.text import load_json
from mmpre.sources.problems import RowError, show

_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_ARRAY_WRAPPING = re.compile(rf"({_STRING})|\barray\((?=\[)|(?<=\])(?:,\s*dtype=[\w'<]+)?\)", re.DOTALL)
_VALUE_END = re.compile(rf"""({_STRING}|[\]}}\d]|\.)(\s+(?=['"\[{{\d.-]))?""", re.DOTALL)


def parse_literal(cell: str, max_depth: int) -> Any:
    """Returns the value that a cell spells, or else the cell. Raises RowError for an array that was printed in part."""
    with contextlib.suppress(ValueError):
        return load_json(cell, max_depth)
    # NumPy prints no commas, and Python would join the neighbouring strings of ['a dog' 'a cat'].
    source = _ARRAY_WRAPPING.sub(lambda match: match[1] or "", cell)
    source = _VALUE_END.sub(lambda match: match[1] + ("," if match[2] else ""), source)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return load_json(json.dumps(ast.literal_eval(source), default=_refuse), max_depth)
    return cell


def _refuse(value: object) -> None:
    if value is Ellipsis:
        raise RowError("bad_row", "a list in the row was printed in part, with '...'.", "Write the whole list as JSON.")
    raise TypeError(show(value))
