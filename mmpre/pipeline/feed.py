"""From an order of slots to a dataset of rows."""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from mmpre.core import kernels
from mmpre.pipeline.bad_rows import PADDING
from mmpre.pipeline.building.program import Program, compile_stages, without_autograph
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.order import Order, Slots, example_seeds
from mmpre.sources.rows import Rows

# Where an endless stream's batch numbers stop.
ENDLESS = 1 << 40
_CHUNK_SLOTS = 256

Columns = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Member:
    """Rows, and the recipe that turns them into examples. A stream has one; a mixture has several, with names."""

    rows: Rows
    recipe: Recipe
    name: str = ""

    def columns(self, slots: Slots, seed: int) -> Columns:
        """Returns what the steps start from: the rows' own columns, and `row`, `epoch`, `seed`, `slot` and `error`."""
        # By name, so that adding a member to a mixture leaves the others' examples as they are.
        seeds = example_seeds(seed, slots.epoch, zlib.crc32(self.name.encode()), slots.row, slots.copy)
        columns = self.rows.take(np.maximum(slots.row, 0))
        columns |= {"row": slots.row, "epoch": slots.epoch, "slot": slots.slot, "seed": seeds}
        columns["error"] = np.where(slots.row < 0, PADDING, "").astype(object)
        if self.name:
            columns["member"] = np.full(len(slots.row), self.name, object)
        return {key: _encode(column) if column.dtype == object else column for key, column in columns.items()}

    @property
    def size(self) -> int:
        """How many slots one of its epochs fills."""
        return len(self.rows)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """Each row's weight, if rows are sampled by weight."""
        return self.recipe.weighting.of(self.rows)

    def compacted(self) -> "Member":
        """Returns the member with a recipe whose pixels stay uint8."""
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, compact=True))

    def compile(self, *stages: str) -> Program:
        """Traces some of the recipe's stages, from the first, for these rows."""
        no_slots = Slots(*np.zeros((4, 0), np.int64))
        return compile_stages(self.recipe, stages, by_chunks(lambda _: self.columns(no_slots, 0), range(0), 1))

    @functools.cached_property
    def program(self) -> Program:
        """Turns its rows into examples, one for one."""
        return self.compile("plan", "decode", "tensor")


class Examples(Protocol):
    """Where a stream's examples come from: this process, from rows or an export; packing; or the service."""

    @property
    def programs(self) -> Sequence[Program]:
        """Each member's."""

    def dataset(self, order: Order, batches: range) -> tf.data.Dataset:
        """Returns the examples of these batches, in the order of their slots."""


def shared_class_names(members: Sequence[Member]) -> tuple[str, ...] | None:
    """Returns the name of each label id, or None if an id has different names in different members."""
    lists = [member.rows.class_names for member in members]
    longest = max(lists, key=len)
    return longest if all(names == longest[: len(names)] for names in lists) else None


def _encode(texts: np.ndarray) -> np.ndarray:
    return np.array([text.encode(errors="surrogateescape") for text in texts.flat], object).reshape(texts.shape)


def by_chunks(read: Callable[[range], Columns], batches: range, batch_size: int) -> tf.data.Dataset:
    """Returns the rows of `read(some batches)` as a dataset, asking Python for a few hundred at a time."""
    step = max(1, _CHUNK_SLOTS // batch_size)
    specs = {
        key: tf.TensorSpec([None, *column.shape[1:]], tf.as_dtype(column.dtype))
        for key, column in read(range(0)).items()
    }

    def fetch(start: int) -> tuple[np.ndarray, ...]:
        return tuple(read(batches[start : start + step]).values())

    def chunk(start: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(specs, kernels.call_here("read_rows", fetch, start, returns=list(specs.values())), strict=True))

    return tf.data.Dataset.range(0, len(batches), step).map(without_autograph(chunk)).unbatch()


def calls_in_flight(threads: int) -> int:
    """Returns how many examples to work on at once. Results leave in order, so a slow one must not idle the threads."""
    return 2 * threads + 2


def with_threads(dataset: tf.data.Dataset, threads: int) -> tf.data.Dataset:
    """Runs the whole dataset on `threads` threads of its own, with no buffers but the stated ones."""
    options = tf.data.Options()
    options.deterministic = True
    options.autotune.enabled = False
    options.threading.private_threadpool_size = threads
    options.threading.max_intra_op_parallelism = 1
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_warm_start = False
    return dataset.with_options(options)
