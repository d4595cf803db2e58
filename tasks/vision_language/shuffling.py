"""Stateless shuffles and choices. Every seed is an integer tensor of shape [2]."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mmpre.core import seeds


def stateless_shuffle(values: Any, seed: Any) -> tf.Tensor:
    """Shuffles axis 0."""
    return tf.random.experimental.stateless_shuffle(values, seed)


def stateless_permutation(count: Any, seed: Any) -> tf.Tensor:
    """Returns 0..count-1 as int32, shuffled."""
    return stateless_shuffle(tf.range(tf.cast(count, tf.int32)), seed)


def sample_patches(mask: Any, count: int, real_seed: Any, padding_seed: Any) -> tf.Tensor:
    """Samples `count` distinct int32 indices into `mask` [N]: of its nonzero entries first, then of the others.

    Raises:
        tf.errors.InvalidArgumentError: The mask has fewer than `count` entries.
    """
    real = tf.cast(mask, tf.bool)
    tf.debugging.assert_less_equal(count, tf.size(real), message=f"Cannot sample {count} patches from a shorter mask.")
    order = [stateless_shuffle(tf.where(real)[:, 0], real_seed), stateless_shuffle(tf.where(~real)[:, 0], padding_seed)]
    return tf.ensure_shape(tf.cast(tf.concat(order, 0)[:count], tf.int32), [count])


def apply_with_random_selector(value: Any, function: Callable[[Any, int], Any], count: int, seed: Any) -> Any:
    """Returns `function(value, k)` for a Python int k sampled uniformly from 0..count-1. Only that branch runs."""
    branches = [functools.partial(function, value, case) for case in range(count)]
    return tf.switch_case(seeds.integer(seed, 0, count - 1), branches)
