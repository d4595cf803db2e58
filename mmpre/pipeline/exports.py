"""`mmpre.read`: an export as a stream."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from mmpre import storage
from mmpre.core import buffers, kernels
from mmpre.core.finishing import Finish
from mmpre.core.steps import Example, Step
from mmpre.errors import ConfigError, DataError
from mmpre.pipeline.bad_rows import Tolerance
from mmpre.pipeline.config import Config
from mmpre.pipeline.feed import Member
from mmpre.pipeline.fingerprints import Fingerprint
from mmpre.pipeline.members import import_tasks
from mmpre.pipeline.recipe import Recipe
from mmpre.pipeline.stream import Options, Stream
from mmpre.pipeline.workers.pool import check_workers
from mmpre.pipeline.workers.worker_stream import WorkerStream, pool_for
from mmpre.records.shards import ShardSet
from mmpre.sources import arrays
from mmpre.sources.rows import Rows

_STORED: Any = "as stored"


class _Export:
    """An export's rows, and a recipe whose one decode step reads their examples."""

    def __init__(self, shards: ShardSet) -> None:
        details = shards.details
        self._shards = shards
        self._specs = details["features"]
        dtypes = dict.fromkeys(("offset", "length", "checksum", "line"), np.int64)
        self._index = shards.read_columns(dtypes | dict.fromkeys(("id", "path", "error"), object))
        count = shards.records // details["epochs"]
        # Release 0.1 listed all of a row's files, joined by a control character.
        paths = [cell.partition("\x1f")[0] for cell in self._index["path"][:count]]
        columns = pa.table(
            {"id": arrays.from_numpy(self._index["id"][:count]), "path": arrays.from_numpy(np.array(paths, object))}
        )
        names = tuple(details["class_names"])
        self.rows = Rows(columns, self._index["line"][:count], details["manifest"], details["root"], class_names=names)
        stored = [details["finish"], *details.get("more_finishes", ())]
        finishes = [Finish.from_json(each) for each in stored if each]
        recipe = _batch_recipe(shards)
        steps = {
            "decode": (Step("read_record", "decode", None, self._decode, {}),),
            "tensor": tuple(Step("finish", "tensor", None, _finish, {"finish": each}) for each in finishes),
        }
        self.recipe = dataclasses.replace(
            recipe,
            steps={**recipe.steps, **steps},
            outputs=tuple(self._specs),
            keep=(),
            tolerance=Tolerance(max_share=1.0),  # The export has reported its bad rows, and was allowed to skip them.
            stored_fingerprint=Fingerprint(shards.facts, {}, shards.facts),
        )

    def _decode(self, row: Example) -> Example:
        specs = [*(tf.TensorSpec(x["shape"], x["dtype"]) for x in self._specs.values()), tf.TensorSpec([], tf.string)]
        values = kernels.call_here("read_record", self._read, row["row"], row["epoch"], row["error"], returns=specs)
        return dict(zip([*self._specs, "error"], values, strict=True)) | {"row": row["row"], "slot": row["slot"]}

    def _read(self, row: int, epoch: int, error: str) -> tuple[Any, ...]:
        number = (epoch * len(self.rows) + row) % self._shards.records
        if error := error or self._index["error"][number]:
            return (*(_blank(**spec) for spec in self._specs.values()), error)
        place = (int(self._index[name][number]) for name in ("offset", "length", "checksum"))
        features = self._shards.encoding.decode(self._shards.read_record(number, *place), self._specs)
        return (*(_aligned(features[key]) for key in self._specs), "")


def _finish(_: Example, *, finish: Finish) -> Finish:
    return finish


def _batch_recipe(shards: ShardSet) -> Recipe:
    if shards.details["batch_config"]:
        import_tasks()
    try:
        return Recipe.resolve(Config((), [shards.details["batch_config"]]), shards.split, batch_only=True)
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
    workers: int = 0,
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
    export = _Export(shards)
    members = [Member(export.rows, export.recipe)]
    if workers := check_workers(workers):
        return WorkerStream(members, options, pool_for("read", shards.folder, options, workers), state)
    stream = Stream(members, options)
    if state is not None:
        stream.seek(state)
    return stream
