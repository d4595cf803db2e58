"""`mmpre.transform`: a recipe as a function of one row, for deployment."""

import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre import storage
from mmpre.core import kernels
from mmpre.core.rejection import Rejection
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, ManifestError, MediaError
from mmpre.pipeline import bad_rows, batching, feed
from mmpre.pipeline.building import program
from mmpre.pipeline.handover import to_batch
from mmpre.pipeline.members import select
from mmpre.pipeline.order import Slots, batch_seeds, example_seeds
from mmpre.sources.columnar import lone_row
from mmpre.sources.rows import Rows

Path = str | os.PathLike[str]


def transform(
    recipe: Path,
    split: str = "validation",
    *,
    root: Path | None = None,
    labels: Path | Sequence[str] | Mapping[str, Any] | None = None,
    keep: str | Sequence[str] | None = (),
    seed: int = 0,
    bindings: str | Sequence[str] | None = (),
) -> "Transform":
    """Returns a function that makes one example with a recipe's own steps, from a path, bytes or a row.

    Args:
        recipe: A recipe's name, a gin file or "hf:NAME".
        split: Whose steps to run.
        root: What relative paths are joined to; by default the working folder.
        labels: The class list, for rows that name their class.
        keep: Further columns of the row, for the steps and the result.
        seed: Decides what the steps sample.
        bindings: Gin statements that override the recipe.
    """
    return Transform(recipe, split, root, labels, keep, seed, bindings)


class Transform:
    """Makes one example at each call, on any number of threads. The first call traces the steps."""

    def __init__(self, recipe: Path, split: str, root: Any, labels: Any, keep: Any, seed: int, bindings: Any) -> None:
        selection = select(recipe, split, bindings=bindings, keep=keep)
        if "" not in selection.recipes:
            raise ConfigError(f"{recipe} is a mixture. Make a transform of one member's recipe.")
        own = selection.recipes[""]
        self._recipe = dataclasses.replace(own, steps={**own.steps, "pack": ()}, pack_window=0)
        _, self._root, self._labels = selection.data("", None, root, labels)
        self._seed, self._lock = seed, threading.Lock()
        self._functions: dict[str, Callable[..., Example]] = {}

    def __call__(self, item: Any, *, row: int = 0, epoch: int = 0) -> dict[str, Any]:
        """Returns what a batch would hold in this row's slot, as NumPy values.

        Args:
            item: A file's path, its bytes, a PIL image, a uint8 image or video, or audio as
                {"array": ..., "sampling_rate": ...}; or a row as a dict, in which any of those may stand for a file.
                With a source of your own, it is a row that the source would give.
            row: The row's number. With `epoch` and the seed it decides what the steps sample.
            epoch: See `row`.

        Raises:
            DataError: The row or its media cannot be used.
        """
        with lone_row.holding(item):
            member, started = feed.Member(self._read(), self._recipe), time.monotonic()
            columns = member.columns(Slots(*np.zeros((4, 1), np.int64)), self._seed)
            columns["row"] = np.array([row], np.int64)
            columns["seed"] = example_seeds(self._seed, np.array([epoch], np.int64), 0, columns["row"])
            with tf.device("CPU:0"), kernels.translated_errors():
                inputs = {key: tf.constant(column[0], tf.as_dtype(column.dtype)) for key, column in columns.items()}
                example = to_batch(self._function_for(member, inputs)(inputs), started)
            if error := example.pop("error").item():
                found = bad_rows.locate(member.rows, 0, Rejection.decode(error))
                raise MediaError(lone_row.named(found.file or lone_row.NAME), lone_row.named(found.message), found.kind)
            example["id"] = np.array(lone_row.named(example["id"].item()), object)
        return {key: value[()] if value.ndim == 0 else value for key, value in example.items()} | {"valid": np.True_}

    def _read(self) -> Rows:
        recipe = self._recipe
        try:
            rows = recipe.read_rows(lone_row.NAME, root=storage.absolute(self._root or "."), labels=self._labels)
        except ManifestError as error:
            raise ManifestError(lone_row.named(str(error)).replace(f"{lone_row.NAME}:1", lone_row.NAME)) from None
        if len(rows) != 1:
            raise ConfigError(f"The recipe makes {len(rows)} examples of this row, and a transform makes one.")
        if rows.class_names and self._labels is None and {"label", "labels"} & {*recipe.outputs}:
            raise ConfigError("The row names a class, whose id depends on the others. Pass `labels`, or leave it out.")
        return rows

    def _function_for(self, member: feed.Member, inputs: Example) -> Callable[..., Example]:
        """Rows whose lists differ in length need a trace each."""
        specs = {key: tf.TensorSpec.from_tensor(value) for key, value in inputs.items()}
        signature = repr([(key, spec.dtype.name, tuple(spec.shape)) for key, spec in specs.items()])
        with self._lock:
            if signature not in self._functions:
                self._functions[signature] = _as_in_a_dataset(self._steps(member), specs)
            return self._functions[signature]

    def _steps(self, member: feed.Member) -> Callable[[Example], Example]:
        made = member.program
        batching.check_static(made.element_spec)
        seed = batch_seeds(self._seed, 0, np.asarray(0))

        def example_of(inputs: Example) -> Example:
            example = made.apply_to(inputs)
            return {key: value for key, value in example.items() if key not in ("slot", "dropped", "position")}

        def slot_of(inputs: Example) -> Example:
            example = example_of(inputs)
            batch = {key: value[None] for key, value in example.items() if key != "error"}
            batches = tf.data.Dataset.from_tensors(batch | {"valid": [True], "seed": seed})
            batch = program.compile_stages(self._recipe, ["batch"], batches)(batches, 1).get_single_element()
            return {key: value[0] for key, value in batch.items() if key != "seed"} | {"error": example["error"]}

        return slot_of if self._recipe.steps["batch"] else example_of


def _as_in_a_dataset(steps: Callable[[Example], Example], specs: Mapping[str, Any]) -> Callable[[Example], Example]:
    """Traces a function. tf.data does not fold constants, which turns x / c into x * (1 / c) and changes last bits."""
    traced = tf.function(steps, autograph=False).get_concrete_function(specs)
    config = tf.compat.v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.constant_folding = rewrites.layout_optimizer = rewrites.OFF
    dtypes = [output.dtype for output in traced.outputs]
    call = functools.partial(
        tf.raw_ops.StatefulPartitionedCall, Tout=dtypes, f=traced, config_proto=config.SerializeToString()
    )

    def run(inputs: Example) -> Example:
        outputs = call(args=[*tf.nest.flatten(inputs), *traced.captured_inputs])
        return tf.nest.pack_sequence_as(traced.structured_outputs, outputs)

    return run
