"""How a probing step finds its file and its time range in a row."""

import math
from typing import Any

import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.preprocessors import in_memory


def file_in(example: Example, column: str, key: str = "") -> Any:
    """Returns the file that a column names or holds. Raises ConfigError, at build time, if it can be neither.

    An example that is no manifest's row may hold encoded bytes, encoded frames or pixels: in the column, or without a
    `path`, in the feature `key` itself.
    """
    column = key if column == "path" and column not in example and key in example else column
    if column not in example:
        raise ConfigError(f"The rows have no column {column!r}. Keep it, with keep=[{column!r}] or --keep {column}.")
    path = tf.convert_to_tensor(example[column])
    holds_frames = path.dtype == tf.string and path.shape.rank == 1 and f"{column}_mask" not in example
    if holds_frames or in_memory.holds_pixels(path):
        return in_memory.as_locator(path)
    if path.dtype != tf.string or path.shape.rank:
        raise ConfigError(f"The column {column!r} must name one file, but holds {path.dtype.name} {path.shape}.")
    return path


def time_range(example: Example, column: str) -> dict[str, Any]:
    """Returns `start_seconds` and `end_seconds`, NaN if absent. A column other than `path` has them under its name."""
    prefix = "" if column == "path" else f"{column}_"
    return {name: example.get(prefix + name, math.nan) for name in ("start_seconds", "end_seconds")}
