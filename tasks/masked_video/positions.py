"""Draws the cells of a map in proportion to their weights."""

from typing import Any

import tensorflow as tf

from mmpre.core import seeds


def position_probabilities(weights: Any) -> tf.Tensor:
    """Turns maps of weights [N, H, W] into float64 probabilities that add up to 1 in each map.

    A map's minimum is subtracted first if it is negative. A map that is then all zeros becomes uniform.
    """
    weights = tf.cast(weights, tf.float64)
    weights = tf.debugging.check_numerics(weights, "Position weights must be finite")
    weights -= tf.minimum(tf.reduce_min(weights, axis=[1, 2], keepdims=True), 0)
    weights = tf.where(tf.reduce_any(weights > 0, axis=[1, 2], keepdims=True), weights, 1)
    return weights / tf.reduce_sum(weights, axis=[1, 2], keepdims=True)


def positions_from_cells(cells: Any, *, width: Any) -> tf.Tensor:
    """Turns flat cell numbers [...] into (row, column) pairs [..., 2] of the same dtype."""
    cells = tf.convert_to_tensor(cells)
    width = tf.cast(width, cells.dtype)
    return tf.stack([cells // width, cells % width], axis=-1)


def sample_positions(weights: Any, seed: Any, *, size: tuple[int, int]) -> tf.Tensor:
    """Samples cells with replacement, in proportion to `weights`.

    Args:
        weights: [1, H, W] for all rows, or [n, H, W] with a map for each.
        seed: [2] integer stateless seed.
        size: (n, k): rows, and draws in each.

    Returns:
        int64 [n, k, 2], (row, column).
    """
    probabilities = position_probabilities(weights)
    maps, height, width = tf.unstack(tf.shape(probabilities), 3)
    bounds = tf.cumsum(tf.reshape(probabilities, [maps, -1]), axis=1)
    bounds = tf.broadcast_to(bounds / bounds[:, -1:], [size[0], height * width])
    cells = tf.searchsorted(bounds, seeds.uniform(seed, shape=size), side="right", out_type=tf.int64)
    return tf.ensure_shape(positions_from_cells(cells, width=width), [*size, 2])
