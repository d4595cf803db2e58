"""`mmpre.read`: an export as a stream."""

import dataclasses
import json
import os
import urllib.parse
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
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.fingerprints import Fingerprint, of_members
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.feed import Member
from mmpre.pipeline.members import import_tasks
from mmpre.pipeline.stream import Options, Stream
from mmpre.pipeline.workers.pool import check_workers
from mmpre.pipeline.workers.worker_stream import WorkerStream, pool_for
from mmpre.records.shards import ShardSet
from mmpre.sources.rows import Rows

MIXTURE_FILE, MIXTURE_VERSION = "mixture.json", 1

_SHARED_DETAILS = {
    "features": "the shapes or dtypes of their features",
    "finish": "their normalisation",
    "batch_config": "their batch steps",
    "seed": "their seeds",
    "epochs": "their epochs",
}
_STORED: Any = "as stored"


class _Export:
    """One export's rows, and their stored examples."""

    def __init__(self, shards: ShardSet) -> None:
        details = shards.details
        self._shards = shards
        self._specs = details["features"]
        dtypes = dict.fromkeys(("offset", "length", "checksum", "line"), np.int64)
        self._index = shards.read_columns(dtypes | dict.fromkeys(("id", "path", "error"), object))
        self.size = shards.records // details["epochs"]
        # Each epoch has other packed sequences, so each of those is a row, which names its first.
        count = shards.records if "packed_rows" in details else self.size
        # Release 0.1 listed all of a row's files, joined by a control character.
        paths = [cell.partition("\x1f")[0] for cell in self._index["path"][:count]]
        columns = pa.table({"id": self._index["id"][:count], "path": paths})
        names = tuple(details["class_names"])
        self.rows = Rows(columns, self._index["line"][:count], details["manifest"], details["root"], class_names=names)

    def read(self, row: int, epoch: int, error: str) -> tuple[Any, ...]:
        """Returns an example's features, and its error."""
        number = (epoch * self.size + row) % self._shards.records
        if error := error or self._index["error"][number]:
            blanks = {key: _blank(spec["dtype"], spec["shape"]) for key, spec in self._specs.items()}
            return (*{**blanks, "row": np.int64(row if row < 0 else number % len(self.rows))}.values(), error)
        place = (int(self._index[name][number]) for name in ("offset", "length", "checksum"))
        features = self._shards.encoding.decode(self._shards.read_record(number, *place), self._specs)
        return (*(_aligned(features[key], spec["shape"]) for key, spec in self._specs.items()), "")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _StoredMember(Member):
    examples: int

    @property
    def size(self) -> int:
        return self.examples


def _members(sets: Mapping[str, ShardSet]) -> list[Member]:
    """Returns each export's rows, with a shared recipe whose one decode step reads their examples."""
    exports, first = {name: _Export(shards) for name, shards in sets.items()}, next(iter(sets.values()))
    features = first.details["features"]

    def read_record(member: str, *place: Any) -> tuple[Any, ...]:
        return exports[member].read(*place)

    def decode(row: Example) -> Example:
        specs = [*(tf.TensorSpec(x["shape"], x["dtype"]) for x in features.values()), tf.TensorSpec([], tf.string)]
        place = row.get("member", ""), row["row"], row["epoch"], row["error"]
        values = kernels.call_here("read_record", read_record, *place, returns=specs)
        own = {key: row[key] for key in ("slot", "member") if key in row}
        return dict(zip([*features, "error"], values, strict=True)) | own

    stored = [first.details["finish"], *first.details.get("more_finishes", ())]
    finishes = [Finish.from_json(each) for each in stored if each]
    recipe = _batch_recipe(first)
    steps = {
        "decode": (Step("read_record", "decode", None, decode, {}),),
        "tensor": tuple(Step("finish", "tensor", None, _finish, {"finish": each}) for each in finishes),
    }
    recipe = dataclasses.replace(
        recipe,
        steps={**recipe.steps, **steps},
        outputs=tuple(features),
        keep=(),
        tolerance=Tolerance(max_share=1.0),  # The export has reported its bad rows, and was allowed to skip them.
        stored_fingerprint=of_members({name: Fingerprint(each.facts, {}, each.facts) for name, each in sets.items()}),
    )
    return [_StoredMember(export.rows, recipe, name, examples=export.size) for name, export in exports.items()]


def member_folder(folder: str, member: str) -> str:
    """Returns where a mixture's export keeps a member's."""
    return storage.join(folder, urllib.parse.quote(member, safe="").replace(".", "%2E", member.startswith(".")))


def check_alike(sets: Mapping[str, ShardSet]) -> None:
    """Raises ConfigError unless these members' exports can share batches."""
    (first, one), *others = sets.items()
    for name, other in others:
        for key, what in _SHARED_DETAILS.items():
            if one.details.get(key) != other.details.get(key):
                raise ConfigError(
                    f"The members {first} and {name} differ in {what}. Export them with the same settings."
                )


def _open(folder: str) -> tuple[dict[str, ShardSet], list[float] | None]:
    """Returns each member's export, and their rates. A single export is the member ""."""
    if shards := ShardSet.open(folder, "export"):
        return {"": shards}, None
    path = storage.join(folder, MIXTURE_FILE)
    try:
        stored = json.loads(storage.read_bytes(path))
        is_newer, rates = stored["version"] > MIXTURE_VERSION, {name: float(x) for name, x in stored["rates"].items()}
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{folder}: there is no export here. Name the --out folder of `mmpre export`.") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path}: this does not describe a mixture. Run the same export again.") from error
    if is_newer:
        raise DataError(f"{path}: it has format version {stored['version']}, which needs a newer mmpre. Upgrade it.")
    sets = {}
    for name in rates:
        if not (shards := ShardSet.open(member_folder(folder, name), "export")):
            raise DataError(
                f"{member_folder(folder, name)}: the member's export is missing. Run the same export again."
            )
        sets[name] = shards
    check_alike(sets)
    for name, shards in sets.items():
        if rows := shards.details.get("packed_rows"):
            rates[name] = rates[name] * (shards.records // shards.details["epochs"]) / rows
    return sets, list(rates.values())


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


def _aligned(array: np.ndarray, shape: list[int]) -> np.ndarray:
    """Returns a copy that TensorFlow can adopt, with zeros for what was trimmed."""
    if array.dtype == object:
        return array
    copy = buffers.empty(shape, array.dtype)
    values = copy.reshape(-1)
    values[: array.size], values[array.size :] = array.reshape(-1), 0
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
    is finished on the host, unless `compact` is true. A mixture's batches have `member`, and its rates.

    Raises:
        DataError: If the export is absent, incomplete or damaged.
    """
    sets, rates = _open(folder := storage.absolute(export_dir))
    shards = next(iter(sets.values()))
    seed = shards.details["seed"] if seed is _STORED else seed
    epochs = shards.details["epochs"] if epochs is _STORED else epochs
    drop_remainder = False if drop_remainder is None and "packed_rows" in shards.details else drop_remainder
    options = Options(
        batch_size, seed, shard, epochs, shuffle, drop_remainder, on_error or "skip", compact, threads, prefetch
    )
    if compact and shards.facts["compact"] != "True":
        raise ConfigError(
            f"{folder}: these examples cannot be compact, since the export was written without --compact. Write it "
            "again with that, or leave out `compact`."
        )
    members = _members(sets)
    if workers := check_workers(workers):
        return WorkerStream(members, options, pool_for("read", folder, options, workers), state)
    stream = Stream(members, options, rates=rates)
    if state is not None:
        stream.seek(state)
    return stream
