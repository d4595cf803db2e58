"""Arithmetic that gives Python's bits, in a graph as well as eagerly. Use it before any floor, round or comparison."""

from typing import Any

import tensorflow as tf


def as_float64(value: Any) -> tf.Tensor:
    """Converts to float64. A Python float keeps all its bits, which `tf.cast` alone would round to float32."""
    return tf.cast(value if tf.is_tensor(value) else tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)


def divide(dividend: Any, divisor: Any) -> tf.Tensor:
    """Returns the float64 quotient, or 0 where the divisor is 0.

    In a graph, TensorFlow rewrites `x / constant` as `x * (1 / constant)`, which can differ in the last bit. It leaves
    this op alone.
    """
    return tf.math.divide_no_nan(as_float64(dividend), as_float64(divisor))
