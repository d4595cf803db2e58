"""A recipe's manifest as a seqio DataSource, and its rows as seqio's cache script and test helpers need them."""

import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import seqio
import tensorflow as tf

from mmpre.core import kernels
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, Error
from mmpre.pipeline import feed, lanes
from mmpre.pipeline.adapters.seqio_examples import Reading
from mmpre.pipeline.bad_rows import Monitor
from mmpre.pipeline.building.program import without_autograph
from mmpre.pipeline.members import Selection, known_sizes
from mmpre.pipeline.stored import cache_records
from mmpre.sources.formats import naming
from mmpre.sources.problems import EmptySplitError
from mmpre.sources.rows import SPLITS, canonical_split

# seqio tells no preprocessor the split, and a graph cannot choose steps by a tensor, so a row says it with a key.
_SPLIT_KEYS = {f"mmpre/{split}": split for split in SPLITS}
# Each of the cache script's workers reads the whole manifest, so its shards are few.
_SHARD_ROWS, _MAX_SHARDS = 1000, 256


class Owner(Protocol):
    """What a source needs of its Task."""

    @property
    def name(self) -> str: ...

    def selection(self, split: str) -> Selection: ...

    def members(self, split: str, use_cached: bool = False) -> list[feed.Member]: ...

    def cached_splits(self) -> list[str]: ...


class ManifestSource(seqio.DataSource):
    """The rows of the manifest that the gin macros name, shuffled by row number."""

    def __init__(self, task: Owner) -> None:
        super().__init__(SPLITS, performs_internal_shuffling=True)
        self.task = task

    @property
    def splits(self) -> Sequence[str]:
        return _Splits(self.task)

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> list[str]:
        count = min(_MAX_SHARDS, -(-self.num_input_examples(split) // _SHARD_ROWS))
        return [f"{split} {shard + 1} of {count}" for shard in range(count)]

    def num_input_examples(self, split: str) -> int:
        if split == "train" and self.task.name in (sizes := known_sizes.get() or {}):
            return sizes[self.task.name]
        return sum(len(member.rows) for member in self.task.members(split))

    def get_dataset(
        self,
        split: str = "train",
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        *,
        sequence_length: Any = None,
        use_cached: bool = False,
        num_epochs: int | None = 1,
    ) -> tf.data.Dataset:
        members, reading = self.task.members(split, use_cached), Reading(shuffle, seed, shard_info, num_epochs)
        order = reading.order(members)
        rows = lanes.LocalExamples(members, 1, stages=()).dataset(order, range(reading.end(order)))
        real = rows.filter(without_autograph(lambda row: row["row"] >= 0))
        return real.map(without_autograph(lambda row: {**row, f"mmpre/{canonical_split(split)}": True}))


class _Splits(Sequence[str]):
    """The splits that the data has. Each is looked for only when it is asked about, since that reads the manifest."""

    def __init__(self, task: Owner) -> None:
        self._task = task
        self._known: dict[object, bool] = {}

    def __contains__(self, split: object) -> bool:
        if split not in self._known:
            self._known[split] = split in SPLITS and self._has(str(split))
        return self._known[split]

    def __iter__(self) -> Iterator[str]:
        return (split for split in SPLITS if split in self)

    def __getitem__(self, index: Any) -> Any:
        return tuple(iter(self))[index]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def _has(self, split: str) -> bool:
        if split in (cached := self._task.cached_splits()):
            return True
        if not self._is_named(split):
            return not cached and not any(map(self._is_named, SPLITS))
        try:
            self._task.members(split)
        except Error as error:  # Any other fault is for `get_dataset` to report.
            return not isinstance(error, EmptySplitError)
        return True

    def _is_named(self, split: str) -> bool:
        selection = self._task.selection(split)
        return any(selection.data(member)[0] is not None for member in selection.recipes)


def split_of(rows: tf.data.Dataset) -> str | None:
    """Returns the split that a ManifestSource read these rows from, or None if they come from elsewhere."""
    keys = rows.element_spec if isinstance(rows.element_spec, dict) else ()
    return next((split for key, split in _SPLIT_KEYS.items() if key in keys), None)


def with_media(rows: tf.data.Dataset, members: Sequence[feed.Member], threads: int) -> tf.data.Dataset:
    """Adds `media` and `entry` to each row: all that `records/seqio_shards.py` needs to read it from a cache."""
    if len(members) > 1:
        raise ConfigError(
            "MANIFEST names several members, but a Task has one cache. Set mixture.tasks in the recipe, so that each "
            "member is a Task; or use `mmpre cache`."
        )
    (member,) = members
    formats = cache_records.clip_formats(member.recipe)
    # A bad row is stored with its cause, so reading the cache treats it as reading the manifest would.
    monitor = Monitor("skip", member.recipe.split, member.recipe.tolerance)

    def store(row: int) -> tuple[np.ndarray, str]:
        pieces, entry = cache_records.store_row(member.rows, row, formats)
        monitor.observe(member.rows, row, entry["error"])
        if row == 0:
            facts, details = cache_records.describe(member)
            entry["description"] = {"records": len(member.rows), "facts": facts, "details": details}
        return np.array(b"".join(map(bytes, pieces)), object), json.dumps({**entry, "number": row})

    def add(row: Example) -> Example:
        media, entry = kernels.call_here("store_row", store, row["row"], returns=[tf.TensorSpec([], tf.string)] * 2)
        return {**row, "media": media, "entry": entry}

    return rows.map(without_autograph(add), num_parallel_calls=threads)


def injected_members(selection: Selection, rows: tf.data.Dataset) -> list[feed.Member]:
    """Reads the rows that seqio's test helpers inject, as the recipe's source reads those of a manifest."""
    name, recipe = next(iter(selection.recipes.items()))
    _, root, labels = selection.data(name)
    manifest = naming.manifest_name([tf.nest.map_structure(_plain, row) for row in rows.as_numpy_iterator()])
    read = recipe.read_rows(manifest, root=root or os.getcwd(), labels=labels)
    return [feed.Member(dataclasses.replace(read, manifest="the injected rows"), recipe, name)]


def _plain(value: Any) -> Any:
    """Returns a feature as Python data. Text becomes str, and encoded media stay bytes."""
    if isinstance(value, np.ndarray) and value.ndim:
        return [_plain(item) for item in value]
    if isinstance(value, np.floating):
        return float(str(value))  # The number that was written, not its nearest float32.
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    return os.fsdecode(value) if isinstance(value, bytes) and b"\0" not in value else value
