"""`mmpre.read`: an export as a stream."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mmpre import storage
from mmpre.core import buffers, kernels
from mmpre.core.finishing import Finish
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, DataError
from mmpre.pipeline.bad_rows import Tolerance
from mmpre.pipeline.config import Config
from mmpre.pipeline.feed import Member
from mmpre.pipeline.members import import_tasks
from mmpre.pipeline.recipe import Recipe, without_autograph
from mmpre.pipeline.stream import Options, Stream
from mmpre.records.shards import ShardSet
from mmpre.sources.rows import Rows

_STORED: Any = "as stored"


class _Export:
    """Stands in for a recipe: it reads finished examples, and leaves only the batch steps to the recipe itself."""

    pack_window = 0
    # The export has reported its bad rows, and was allowed to skip them.
    tolerance = Tolerance(max_share=1.0)

    def __init__(self, shards: ShardSet) -> None:
        details = shards.details
        self._shards = shards
        self._specs = details["features"]
        dtypes = dict.fromkeys(("offset", "length", "checksum", "line"), np.int64)
        self._index = shards.read_columns(dtypes | dict.fromkeys(("id", "path", "error"), object))
        count = shards.records // details["epochs"]
        # Release 0.1 listed all of a row's files, joined by a control character.
        paths = [cell.partition("\x1f")[0] for cell in self._index["path"][:count]]
        columns = pa.table({"id": self._index["id"][:count], "path": paths})
        names = tuple(details["class_names"])
        self.rows = Rows(columns, self._index["line"][:count], details["manifest"], details["root"], class_names=names)
        self.split = shards.split
        self.finish = Finish.from_json(details["finish"]) if details["finish"] else None
        self.steps: dict[str, list[Any]] = {"batch": []}
        if details["batch_config"]:
            self._recipe = _batch_recipe(shards)
            self.steps = self._recipe.steps

    def facts(self) -> dict[str, str]:
        return dict(self._shards.facts)

    def defaults(self) -> dict[str, str]:
        return {}

    def batches(self, batches: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        return self._recipe.batches(batches, parallel)

    def examples(self, rows: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        specs = [tf.TensorSpec(spec["shape"], spec["dtype"]) for spec in self._specs.values()]

        def fetch(row: Example) -> Example:
            *values, error = kernels.call_here(
                "read_record",
                self._read,
                row["row"],
                row["epoch"],
                row["error"],
                returns=[*specs, tf.TensorSpec([], tf.string)],
            )
            return dict(zip(self._specs, values, strict=True)) | {
                "row": row["row"],
                "slot": row["slot"],
                "error": error,
            }

        return rows.map(without_autograph(fetch), num_parallel_calls=parallel)

    def _read(self, row: int, epoch: int, error: str) -> tuple[Any, ...]:
        number = (epoch * len(self.rows) + row) % self._shards.records
        if error := error or self._index["error"][number]:
            return (*(_blank(**spec) for spec in self._specs.values()), error)
        place = (int(self._index[name][number]) for name in ("offset", "length", "checksum"))
        features = self._shards.encoding.decode(self._shards.read_record(number, *place), self._specs)
        return (*(_aligned(features[key]) for key in self._specs), "")


def _batch_recipe(shards: ShardSet) -> Recipe:
    import_tasks()
    try:
        return Recipe(Config((), [shards.details["batch_config"]]), shards.split, batch_only=True)
    except ConfigError as error:
        if not (modules := shards.details["batch_modules"]):
            raise
        raise ConfigError(
            f"{shards.folder}: the export's batch steps are defined in {', '.join(modules)}. Import that before "
            f"reading it. {str(error).splitlines()[0]}"
        ) from error


def _blank(dtype: str, shape: list[int]) -> np.ndarray:
    return np.full(shape, b"", object) if dtype == "string" else buffers.zeros(shape, dtype)


def _aligned(array: np.ndarray) -> np.ndarray:
    if array.dtype == object:
        return array
    copy = buffers.empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def read(
    export_dir: str | os.PathLike[str],
    batch_size: int = 8,
    *,
    seed: int = _STORED,
    shard: tuple[int, int] = (0, 1),
    epochs: int | None = _STORED,
    shuffle: bool | None = None,
    drop_remainder: bool | None = None,
    on_error: str | None = "skip",
    compact: bool = False,
    state: Mapping[str, Any] | None = None,
    threads: int | None = None,
    prefetch: int = 2,
) -> Stream:
    """Returns the stream of batches of a folder that `mmpre export` wrote. The arguments are those of `mmpre.load`.

    By default `seed` and `epochs` are the export's, which gives the batches of `load`. Further epochs go through
    the stored ones again, in new orders. A row that the export skipped is a slot that is not `valid`. A compact export
    is finished on the host, unless `compact` is true.

    Raises:
        DataError: If the export is absent, incomplete or damaged.
    """
    shards = ShardSet.open(storage.absolute(export_dir), "export")
    if shards is None:
        raise DataError(f"{os.fspath(export_dir)}: there is no export here. Name the --out folder of `mmpre export`.")
    seed = shards.details["seed"] if seed is _STORED else seed
    epochs = shards.details["epochs"] if epochs is _STORED else epochs
    options = Options(
        batch_size, seed, shard, epochs, shuffle, drop_remainder, on_error or "skip", compact, threads, prefetch
    )
    export: Any = _Export(shards)
    stream = Stream([Member(export.rows, export)], options)
    if state is not None:
        stream.seek(state)
    return stream
