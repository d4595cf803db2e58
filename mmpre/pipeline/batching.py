"""Stacks examples into batches of one static shape, in which every slot holds usable data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, finish_kernel
from mmpre.core.finishing import Finish, final_shape
from mmpre.core.kernels import kernel
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.pipeline.program import REPORT, Program, without_autograph
from mmpre.pipeline.recipe import Recipe

_ONLY_REPORTED = ("error", "slot", "dropped", "position")
_ALSO_REPORTED = ("row", "member")
_LARGE_BYTES = 1 << 16

LOST_SLOTS = (
    "A preprocessor dropped, added or reordered examples, but each row must keep its slot. To leave a row out, mark it "
    "with mmpre.reject."
)


def check_static(specs: Mapping[str, Any]) -> None:
    """Raises ConfigError unless every feature has one fixed shape."""
    for key, spec in specs.items():
        if not isinstance(spec, tf.TensorSpec) or not spec.shape.is_fully_defined():
            raise ConfigError(
                f"The feature {key!r} has the shape {spec.shape}, but batches need a fixed one. Add a step that crops, "
                "resizes or pads it, or take it out of recipe.outputs."
            )


def can_be_compact(recipe: Recipe, program: Program) -> bool:
    """Returns whether normalising the pixels can be left to the device."""
    return bool(program.finishes) and not recipe.steps["batch"]


def check_compact(recipe: Recipe, program: Program) -> None:
    """Raises ConfigError unless `can_be_compact`."""
    if not can_be_compact(recipe, program):
        raise ConfigError(
            f"These {recipe.split} examples cannot be compact: that needs uint8 pixels up to a last tensor step "
            "that finishes them, and no batch steps; and of an export, that it was written compact. Leave out "
            "`compact`."
        )


@kernel("stack_examples")
def _stack(sources: np.ndarray, table: np.ndarray, layout: str, index: np.ndarray, *examples: np.ndarray) -> np.ndarray:
    shape = final_shape(examples[0].shape, index.shape[1:], layout) if layout else examples[0].shape
    out = buffers.empty((len(examples), *shape), table.dtype)
    for place, source in enumerate(sources.tolist()):
        if source < 0:
            out[place] = 0
        elif layout:
            finish_kernel.write_finished(out[place], examples[source], table, layout, index[place])
        else:
            out[place] = examples[source]
    return out


def stack(examples: tf.data.Dataset, batch_size: int, finishes: Sequence[Finish], parallel: int) -> tf.data.Dataset:
    """Returns batches with `valid`. A slot that is not valid copies a valid one, or is zeros if there is none.

    `Dataset.batch` would copy large features into fresh memory, so they pass through it wrapped, by reference, and one
    kernel writes them into a recycled buffer. That kernel also applies `finishes`, which so cost no copy of their own.
    """
    specs = examples.element_spec
    check_static(specs)
    by_key = {finish.key: finish for finish in finishes}
    large = {key for key, spec in specs.items() if _is_large(spec) or key in by_key}
    large -= {finish.index_key for finish in finishes}

    def wrap(example: Example) -> Example:
        return {key: tf.raw_ops.OptionalFromValue(components=[x]) if key in large else x for key, x in example.items()}

    def unwrap(key: str, wrapped: tf.Tensor) -> list[tf.Tensor]:
        spec = specs[key]
        return [
            tf.raw_ops.OptionalGetValue(optional=each, output_types=[spec.dtype], output_shapes=[spec.shape])[0]
            for each in tf.unstack(wrapped, batch_size)
        ]

    def fill_slots(stacked: Example) -> Example:
        valid = stacked["error"] == ""
        sources = _choose_sources(valid)
        batch = {REPORT + key: stacked[key] for key in (*_ONLY_REPORTED, *_ALSO_REPORTED) if key in stacked}
        batch |= {key: _copy(stacked[key], sources) for key in specs if key not in (*large, *_ONLY_REPORTED)}
        for key in large:
            shape, table, layout = specs[key].shape, tf.zeros([0], specs[key].dtype), ""
            index = tf.zeros([batch_size, 0], tf.int32)
            if finish := by_key.get(key):
                index = batch.pop(finish.index_key) if finish.index_key else index
                shape, table, layout = final_shape(shape, index.shape[1:], finish.layout), finish.table, finish.layout
            spec = tf.TensorSpec([batch_size, *shape], table.dtype)
            batch[key] = _stack(sources, table, layout, index, *unwrap(key, stacked[key]), returns=spec)
        return {**batch, "valid": valid}

    wrapped = examples.map(without_autograph(wrap)) if large else examples
    return wrapped.batch(batch_size, drop_remainder=True).map(
        without_autograph(fill_slots), num_parallel_calls=parallel
    )


def _is_large(spec: tf.TensorSpec) -> bool:
    return spec.dtype != tf.string and math.prod(spec.shape) * spec.dtype.size >= _LARGE_BYTES


def _choose_sources(valid: tf.Tensor) -> tf.Tensor:
    """Returns the slot that each slot takes its data from: itself, the valid ones in turn, or -1 if none is valid."""
    donors = tf.concat([tf.cast(tf.where(valid)[:, 0], tf.int32), [-1]], axis=0)
    turns = tf.cumsum(tf.cast(~valid, tf.int32), exclusive=True) % tf.maximum(tf.size(donors) - 1, 1)
    return tf.where(valid, tf.range(valid.shape[0]), tf.gather(donors, turns))


def _copy(values: tf.Tensor, sources: tf.Tensor) -> Any:
    copied = tf.where(sources[0] < 0, tf.zeros([], values.dtype), tf.gather(values, tf.maximum(sources, 0)))
    return tf.ensure_shape(copied, values.shape)
