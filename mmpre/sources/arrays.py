"""Arrow columns to and from NumPy.

This goes through buffers, since `pyarrow.array` and `to_numpy` import pandas wherever it is installed, which takes
seconds.
"""

import hashlib
import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa

Column = Any  # An Array or a ChunkedArray.

_DIGEST_ROWS = 1 << 16


def from_numpy(values: np.ndarray, dtype: Any = object, depth: int | None = None) -> pa.Array:
    """Returns a column of numbers, or of objects: text, or lists `depth` deep of `dtype`."""
    if values.dtype != object:
        data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])
    depth = int(len(values) > 0 and isinstance(values[0], list)) if depth is None else depth
    if depth:
        inner = np.fromiter(itertools.chain.from_iterable(values), dtype if depth == 1 else object)
        return as_lists(values, from_numpy(inner, dtype, depth - 1))
    joined = "".join(values)
    offsets = _offsets(values if joined.isascii() else map(str.encode, values))
    return pa.Array.from_buffers(pa.large_string(), len(values), [None, offsets, pa.py_buffer(joined.encode())])


def as_lists(lists: Collection[Sized], values: pa.Array) -> pa.Array:
    """Returns `values` cut into lists that are as long as these."""
    return pa.Array.from_buffers(pa.large_list(values.type), len(lists), [None, _offsets(lists)], children=[values])


def _offsets(parts: Iterable[Sized]) -> pa.Buffer:
    return pa.py_buffer(np.fromiter(itertools.chain([0], map(len, parts)), np.int64).cumsum())


def to_numpy(column: Column) -> np.ndarray:
    """Returns a 1-D array, in which text and lists are Python objects."""
    if isinstance(column, pa.NumericArray):
        return np.from_dlpack(column)
    return np.fromiter(column.to_pylist(), object if _is_list(column.type) else dtype_of(column.type), len(column))


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)


def dtype_of(kind: pa.DataType) -> np.dtype:
    """Returns the dtype of a column's values, or of those in its lists. Text is object."""
    if _is_list(kind):
        return dtype_of(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return np.dtype(np.int64 if pa.types.is_integer(kind) else np.float64)
    return np.dtype(bool if pa.types.is_boolean(kind) else object)


def take(column: Column, rows: list[int]) -> Any:
    """Returns the values in these rows. Arrow's own `take` would first join a column's chunks in memory."""
    if isinstance(column, pa.NumericArray):
        return to_numpy(column)[rows]
    return [column[row].as_py() for row in rows]


def longest(column: Column) -> tuple[int, ...]:
    """Returns the length of the longest list at each depth, at least 1; () for a column without lists."""
    if not _is_list(column.type):
        return ()
    chunks = getattr(column, "chunks", [column]) or [pa.array([], column.type)]
    shapes = [(np.diff(to_numpy(chunk.offsets)).max(initial=1), *longest(chunk.values)) for chunk in chunks]
    return tuple(np.max(shapes, axis=0).tolist())


def pad(lists: Sequence[list[Any]], shape: tuple[int, ...], dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns [len(lists), *shape], padded with zeros or "", and a bool mask of that shape, false on padding."""
    padded = np.full((len(lists), *shape), "" if np.dtype(dtype) == object else 0, dtype)
    mask = np.zeros(padded.shape, bool)
    for row, values in enumerate(lists):
        place = row, slice(len(values))
        padded[place], mask[place] = pad(values, shape[1:], dtype) if shape[1:] else (values, True)
    return padded, mask


def digest(columns: Mapping[str, Column], file_columns: Collection[str]) -> str:
    """Returns a hash of the names and values. Stored states and caches hold it, so it must never change."""
    hashed = hashlib.blake2b(digest_size=8)
    for name, column in sorted(columns.items()):
        hashed.update(name.encode())
        for start in range(0, len(column), _DIGEST_ROWS):
            values = to_numpy(column.slice(start, _DIGEST_ROWS))
            if values.dtype != object:
                hashed.update(values.tobytes())
                continue
            as_text = "\x1f".join if name in file_columns else json.dumps
            texts = map(as_text, values) if _is_list(column.type) else values
            hashed.update(("\0" * (start > 0) + "\0".join(texts)).encode())
    return hashed.hexdigest()
