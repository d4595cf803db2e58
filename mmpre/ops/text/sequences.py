"""Appending to, shifting and padding token sequences."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mmpre.errors import ConfigError


def append_to_innermost_axis(values: Any, scalar: Any) -> tf.Tensor | tf.RaggedTensor:
    """Appends a scalar to each innermost row of a dense or ragged tensor."""
    if not isinstance(values, tf.RaggedTensor):
        values = tf.convert_to_tensor(values)
        column = tf.fill(tf.concat([tf.shape(values)[:-1], [1]], 0), tf.cast(scalar, values.dtype))
        return tf.concat([values, column], -1)
    if values.shape.rank > 2:
        return values.with_values(append_to_innermost_axis(values.values, scalar))
    return tf.concat([values, tf.fill([values.nrows(), 1], tf.cast(scalar, values.dtype))], 1)


def shift_right(values: Any, first: Any = 0) -> tf.Tensor:
    """Shifts numbers [L, ...] by one along axis 0: `first` comes in, and the last entry drops out."""
    values = tf.convert_to_tensor(values)
    if not (values.dtype.is_integer or values.dtype.is_floating):
        raise ConfigError(f"Only numbers can be shifted, not {values.dtype.name}.")
    head = tf.fill(tf.shape(values[:1]), tf.cast(first, values.dtype))
    return tf.ensure_shape(tf.concat([head, values[:-1]], 0), values.shape)


def make_autoregressive_inputs(
    targets: Any, sequence_ids: Any = None, *, bos_id: Any = 0, dtype: Any = None
) -> tf.Tensor:
    """Returns a decoder's inputs: `targets` [L, ...] shifted right, with BOS first.

    Args:
        targets: Numbers.
        sequence_ids: Integers [L], for packed targets. BOS also goes wherever they change, the first padding position
            included.
        bos_id: What starts a sequence.
        dtype: The result's, if not that of `targets`.
    """
    inputs = shift_right(targets, bos_id)
    inputs = inputs if dtype is None else tf.cast(inputs, dtype)
    if sequence_ids is None:
        return inputs
    sequence_ids = tf.convert_to_tensor(sequence_ids)
    if not sequence_ids.dtype.is_integer or sequence_ids.shape.rank != 1 or inputs.shape.rank != 1:
        raise ConfigError(
            f"Packed targets and their sequence ids must be 1-D, and the ids integers; got shapes {inputs.shape} and "
            f"{sequence_ids.shape}, with {sequence_ids.dtype.name} ids."
        )
    return tf.where(sequence_ids == shift_right(sequence_ids), inputs, tf.cast(bos_id, inputs.dtype))


def sum_except_first_axis(values: Any) -> tf.Tensor:
    """Sums [N, ...] to [N]."""
    return tf.reduce_sum(values, tf.range(1, tf.rank(values)))


def trim_and_pad(values: Any, length: int | Sequence[int]) -> tf.Tensor:
    """Cuts a dense or ragged tensor, then pads its end, to a static length on axis 0 or to one on each axis.

    The padding is -1 for signed types, and otherwise 0, false or empty. A tensor of that shape is returned as it is.
    """
    ragged = isinstance(values, tf.RaggedTensor)
    values = values if ragged else tf.convert_to_tensor(values)
    dtype, rank = values.dtype, values.shape.rank
    padding = tf.constant(-1, dtype) if dtype.is_numeric and not dtype.is_unsigned else tf.zeros([], dtype)
    lengths = list(length) if isinstance(length, Sequence) else [length]
    if not rank or (isinstance(length, Sequence) and len(lengths) != rank):
        raise ConfigError(f"Cannot pad a tensor of shape {values.shape} to {length}: give one length, or one per axis.")
    values = values.to_tensor(padding) if ragged else values
    if values.shape[: len(lengths)].as_list() == lengths:
        return values
    shape = [*lengths, *values.shape[len(lengths) :]]
    values = values[tuple(slice(side) for side in lengths)]
    missing = [[0, lengths[axis] - tf.shape(values)[axis] if axis < len(lengths) else 0] for axis in range(rank)]
    return tf.ensure_shape(tf.pad(values, missing, constant_values=padding), shape)
