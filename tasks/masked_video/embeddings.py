"""Coordinate embeddings, look-ups in a grid of features, and position tables of another size."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image import separable


def sinusoidal_embedding(x: Any, *, frequencies: int = 5, keep_input: bool = True) -> tf.Tensor:
    """Embeds floats [..., D] as blocks of D values: x (if kept), sin x, cos x, sin 2x, cos 2x, sin 4x and so on."""
    x = tf.convert_to_tensor(x)
    waves = [wave(x * 2.0**power) for power in range(frequencies) for wave in (tf.sin, tf.cos)]
    return tf.concat([x, *waves] if keep_input else waves, axis=-1)


def sample_embedding(embedding: Any, positions: Any, *, mode: str = "bilinear") -> tf.Tensor:
    """Looks up a grid of features at continuous positions.

    Args:
        embedding: Floats [B, H, W, C].
        positions: Floats [B, P, 2], (row, column) in [-1, 1]. -1 and 1 are the grid's outer edges, and taps beyond
            them read 0: a bilinear look-up at a corner gives a quarter of the corner's value.
        mode: "bilinear" or "nearest".

    Returns:
        [B, P, C], in the embedding's dtype.

    Raises:
        tf.errors.InvalidArgumentError: A position is outside [-1, 1].
    """
    check_choice("mode", mode, ("bilinear", "nearest"))
    embedding = tf.convert_to_tensor(embedding)
    positions = tf.cast(positions, tf.float64 if embedding.dtype == tf.float64 else tf.float32)
    in_range = tf.debugging.Assert(tf.reduce_all(tf.abs(positions) <= 1), ["Positions must lie in [-1, 1]."])
    with tf.control_dependencies([in_range]):
        sides = tf.cast(tf.shape(embedding)[1:3], positions.dtype)
    pixels = ((positions + 1) * sides - 1) / 2

    def read(cells: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        inside = tf.clip_by_value(cells, 0, sides - 1)
        weight = tf.reduce_prod(tf.where(inside == cells, weights, 0), axis=-1, keepdims=True)
        return tf.gather_nd(embedding, tf.cast(inside, tf.int32), batch_dims=1) * tf.cast(weight, embedding.dtype)

    if mode == "nearest":
        return read(tf.round(pixels), tf.ones_like(pixels))
    corners = [tf.floor(pixels) + offset for offset in ([0, 0], [0, 1], [1, 0], [1, 1])]
    return tf.add_n([read(corner, 1 - tf.abs(pixels - corner)) for corner in corners])


def interpolate_pos_encoding(table: Any, *, old_grid: Sequence[int], grid: Sequence[int]) -> tf.Tensor:
    """Resamples a position table bicubically, frame by frame.

    Args:
        table: Floats [B, F * H * W, C], with a static shape after the first axis.
        old_grid: (H, W).
        grid: (h, w).

    Returns:
        [B, F * h * w, C], in the table's dtype.
    """
    table = tf.convert_to_tensor(table)
    (old_height, old_width), (height, width) = old_grid, grid
    frames, rest = divmod(table.shape[1], old_height * old_width)
    if rest:
        raise ConfigError(
            f"A table of {table.shape[1]} positions is not a whole number of {old_height}x{old_width} frames. "
            "Check old_grid, and leave out any class token."
        )
    rows = tf.constant(separable.cubic_matrix(old_height, height), table.dtype)
    columns = tf.constant(separable.cubic_matrix(old_width, width), table.dtype)
    maps = tf.reshape(table, [-1, old_height, old_width, table.shape[2]])
    maps = tf.einsum("xw,nywc->nyxc", columns, tf.einsum("yh,nhwc->nywc", rows, maps))
    return tf.reshape(maps, [-1, frames * height * width, table.shape[2]])
