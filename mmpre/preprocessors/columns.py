"""How a probing step finds its file and its time range in a row."""

import math
from typing import Any

import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.errors import ConfigError


def file_in(example: Example, column: str) -> Any:
    """Returns the file that a column names. Raises ConfigError, at build time, unless it is one piece of text."""
    if column not in example:
        raise ConfigError(f"The rows have no column {column!r}. Keep it, with keep=[{column!r}] or --keep {column}.")
    path = tf.convert_to_tensor(example[column])
    if path.dtype != tf.string or path.shape.rank:
        raise ConfigError(f"The column {column!r} must name one file, but holds {path.dtype.name} {path.shape}.")
    return path


def time_range(example: Example, column: str) -> dict[str, Any]:
    """Returns `start_seconds` and `end_seconds`, NaN if absent. A column other than `path` has them under its name."""
    prefix = "" if column == "path" else f"{column}_"
    return {name: example.get(prefix + name, math.nan) for name in ("start_seconds", "end_seconds")}
