"""Stateless seeds and the scalar draws that many operations share. A seed is an int64 tensor of shape [2]."""

import hashlib
from typing import Any

import numpy as np
import tensorflow as tf


def fold(seed: Any, name: str) -> tf.Tensor:
    """Returns a seed that is independent of `seed` and of the seeds folded from it with other names."""
    key = np.frombuffer(hashlib.blake2b(name.encode(), digest_size=16).digest(), "<i8")
    # Multiplying by an odd number permutes the 64-bit integers and makes the order of folds matter. TensorFlow's
    # generator scrambles its seed, so nothing stronger is needed.
    return tf.cast(seed, tf.int64) * (key | 1) + key[::-1]


def uniform(seed: Any, low: Any = 0.0, high: Any = 1.0, *, shape: Any = ()) -> tf.Tensor:
    """Draws float64 values from [low, high)."""
    return tf.random.stateless_uniform(shape, seed, low, high, tf.float64)


def integer(seed: Any, low: Any, high: Any, *, shape: Any = ()) -> tf.Tensor:
    """Draws int32 values from low..high, both included. The bounds broadcast; an empty range gives `low`."""
    low, high = tf.cast(low, tf.int32), tf.cast(high, tf.int32)
    count = tf.cast(tf.maximum(high - low, 0), tf.float64) + 1
    return low + tf.cast(uniform(seed, shape=shape) * count, tf.int32)


def coin(seed: Any, probability: Any, *, shape: Any = ()) -> tf.Tensor:
    """Draws bools that are true with the given probability."""
    return uniform(seed, shape=shape) < probability


def generator(seed: np.ndarray) -> np.random.Generator:
    """Returns NumPy's generator for a seed, for draws inside a host kernel."""
    return np.random.default_rng(np.asarray(seed, np.int64).view(np.uint64))
