"""Arrow columns as Python cells whose bytes stay where they are, and what a schema says about them."""

import itertools
import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from mmpre.sources.columnar.packs import simpler

_FEATURES = {"Image": "image", "Audio": "audio", "Video": "video"}


class Features(NamedTuple):
    """By column: the class names of labels, and for media "image", "audio", "video" or "" if that is not known."""

    class_names: dict[str, list[str]]
    media: dict[str, str]


def features_of(schema: pa.Schema) -> Features:
    """Returns what the types say, and the `huggingface` metadata that `datasets` writes."""
    found = Features({}, {field.name: "" for field in schema if holds_media(field.type)})
    try:
        described = dict(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        return found
    for name in described.keys() & set(schema.names):
        feature = described[name]
        while inner := feature[0] if isinstance(feature, list) and feature else _entry(feature, "feature"):
            feature = inner
        if _entry(feature, "_type") == "ClassLabel" and _entry(feature, "names"):
            found.class_names[name] = list(map(str, feature["names"]))
        elif modality := _FEATURES.get(str(_entry(feature, "_type"))):
            found.media[name] = modality
    return found


def _entry(feature: Any, key: str) -> Any:
    return feature.get(key) if isinstance(feature, dict) else None


def _inner(kind: pa.DataType) -> list[pa.DataType]:
    if isinstance(kind, pa.BaseExtensionType):
        return [] if kind.extension_name == "arrow.uuid" else [kind.storage_type]
    return [kind.value_type] if types.is_dictionary(kind) else [kind.field(at).type for at in range(kind.num_fields)]


def holds_media(kind: pa.DataType) -> bool:
    """Says whether bytes or decoded audio lie anywhere in a type."""
    if types.is_struct(kind) and {"array", "sampling_rate"} <= {field.name for field in kind}:
        return True
    is_bytes = types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary
    return any(test(kind) for test in is_bytes) or any(map(holds_media, _inner(kind)))


def _is_json_value(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType) or types.is_map(kind):
        return False
    if inner := _inner(kind):
        return all(map(_is_json_value, inner))
    numbers = types.is_integer, types.is_floating, types.is_boolean, types.is_null
    return any(test(kind) for test in (*numbers, types.is_string, types.is_large_string, types.is_string_view))


def to_cells(array: Any) -> list[Any]:
    """Returns an Array or a ChunkedArray as JSON values, but with bytes as Arrow buffers that are not copied."""
    kind = array.type
    if _is_json_value(kind):
        return array.to_pylist()
    if isinstance(array, pa.ChunkedArray):
        return [cell for chunk in array.chunks for cell in to_cells(chunk)]
    if not len(array):
        return []
    if isinstance(kind, pa.BaseExtensionType) and _inner(kind):
        cells = to_cells(array.storage)
        return [cell and json.loads(cell) for cell in cells] if kind.extension_name == "arrow.json" else cells
    if types.is_dictionary(kind):
        values = to_cells(array.dictionary)
        return [None if at is None else values[at] for at in array.indices.to_pylist()]
    if types.is_map(kind):
        keys, items = to_cells(array.keys), to_cells(array.items)
        pairs = itertools.pairwise(array.offsets.to_pylist())
        cells = [dict(zip(map(str, keys[start:end]), items[start:end], strict=True)) for start, end in pairs]
    elif types.is_struct(kind):
        names, fields = [field.name for field in kind], map(to_cells, array.flatten())
        cells = [dict(zip(names, values, strict=True)) for values in zip(*fields, strict=True)] or [{}] * len(array)
    elif _inner(kind):
        flat = iter(to_cells(array.flatten()))
        cells = [list(itertools.islice(flat, length or 0)) for length in array.value_lengths().to_pylist()]
    elif types.is_binary(kind) or types.is_large_binary(kind):
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int32 if types.is_binary(kind) else np.int64, array.offset + len(array) + 1)
        pairs = itertools.pairwise(ends[array.offset :].tolist())
        cells = [data.slice(start, end - start) if end > start else b"" for start, end in pairs]
    else:
        return [cell if isinstance(cell, bytes | None) else simpler(cell) for cell in array.to_pylist()]
    if not array.null_count:
        return cells
    return [cell if is_valid else None for cell, is_valid in zip(cells, array.is_valid().to_pylist(), strict=True)]
