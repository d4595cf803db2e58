"""Stacks examples into batches of one static shape, in which every slot holds usable data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, finish_kernel
from mmpre.core.finishing import Finish, inputs_of, shown_key, shown_length
from mmpre.core.kernels import kernel
from mmpre.core.packers import ASSIGNED_ROWS
from mmpre.core.steps import Example, Step
from mmpre.errors import ConfigError
from mmpre.pipeline.building.program import REPORT, Program, without_autograph
from mmpre.pipeline.building.recipe import Recipe

_ONLY_REPORTED = ("error", "slot", "dropped", "position", ASSIGNED_ROWS)
_ALSO_REPORTED = ("row", "member")
_LARGE_BYTES = 1 << 16
_PIXELS = ("video", "image", "crops")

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
    """Returns whether normalising the pixels can surely be left to the device."""
    takes = {
        stage: [isinstance(step, Step) and step.takes_unfinished for step in recipe.steps[stage]]
        for stage in ("decode", "tensor", "batch")
    }
    return any([*program.finishes, *takes["decode"], *takes["tensor"]]) and all(takes["batch"])


def check_compact(recipe: Recipe, program: Program) -> None:
    """Raises ConfigError if a compact recipe has pixels, but finishes them all itself."""
    features = {key: info for key, info in recipe.features.items() if key in program.element_spec}
    floats = [
        key
        for key, info in features.items()
        if info.modality in _PIXELS and program.element_spec[key].dtype.is_floating
    ]
    if floats and not program.finishes:
        raise ConfigError(
            f"These {recipe.split} examples cannot be compact: that needs `{floats[0]}` as uint8 up to a last tensor "
            "step that finishes it. Move the steps that follow that one before it, or leave out `compact`."
        )


@kernel("stack_examples")
def _stack(sources: np.ndarray, *examples: np.ndarray) -> np.ndarray:
    out = buffers.empty((len(examples), *examples[0].shape), examples[0].dtype)
    for place, source in enumerate(sources.tolist()):
        out[place] = 0 if source < 0 else examples[source]
    return out


@kernel("stack_shown")
def _stack_shown(sources: np.ndarray, shown: np.ndarray, *examples: np.ndarray) -> np.ndarray:
    """Stacks pixels that are yet to be finished, with zeros for the padding at their end, which may be most of them."""
    out = buffers.empty((len(examples), *examples[0].shape), examples[0].dtype)
    for place, source in enumerate(sources.tolist()):
        stop = shown_length(shown[place])
        out[place, :stop] = examples[source][:stop]
        buffers.clear(out[place, stop:])
    return out


@kernel("stack_and_finish")
def _stack_and_finish(sources: np.ndarray, shape: np.ndarray, *arguments: Any) -> np.ndarray:
    finish, inputs, examples = finish_kernel.from_arguments(*arguments)
    out = buffers.empty(shape.tolist(), finish.table.dtype)
    for place, source in enumerate(sources.tolist()):
        if source < 0:
            buffers.clear(out[place])
        else:
            example = {key: values[place] for key, values in inputs.items()} | {finish.key: examples[source]}
            finish_kernel.write_finished(out[place], finish, example)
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
    large -= {*inputs_of(finishes)}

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
        batch |= _copy({key: stacked[key] for key in specs if key not in (*large, *_ONLY_REPORTED)}, sources)
        for key in large:
            own = unwrap(key, stacked[key])
            if finish := by_key.get(key):
                spec = tf.TensorSpec([batch_size, *finish.shape_of(specs)], finish.table.dtype)
                arguments = spec.shape.as_list(), *finish_kernel.arguments(finish, batch), *own
                batch[key] = _stack_and_finish(sources, *arguments, returns=spec)
            else:
                spec = tf.TensorSpec([batch_size, *specs[key].shape], specs[key].dtype)
                if (shown := batch.get(shown_key(key))) is None:
                    batch[key] = _stack(sources, *own, returns=spec)
                else:
                    batch[key] = _stack_shown(sources, shown, *own, returns=spec)
        batch = {key: value for key, value in batch.items() if key not in inputs_of(finishes)}
        if "packed_valid" in batch and "position" not in specs:  # So that an epoch lists each row once.
            batch["packed_valid"] &= valid[:, None]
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


def _copy(features: Example, sources: tf.Tensor) -> Example:
    """The features share all the operations that they can, since each one lengthens the start and every batch."""
    is_empty, slots, axis = sources[0] < 0, tf.maximum(sources, 0), tf.constant(0)
    zeros = {dtype: tf.zeros([], dtype) for dtype in dict.fromkeys(values.dtype for values in features.values())}
    return {
        key: tf.where(is_empty, zeros[values.dtype], tf.raw_ops.GatherV2(params=values, indices=slots, axis=axis))
        for key, values in features.items()
    }
