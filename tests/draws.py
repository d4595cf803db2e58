"""Many seeded draws of a random operation, for tests of its distribution."""

import tensorflow as tf


def draw_many(function, count=2000):
    """Returns the stacked results of `function(seed)` for `count` fixed seeds, drawn inside a graph."""
    dataset = tf.data.Dataset.range(count).map(lambda number: function(tf.stack([number, 7])))
    return next(dataset.batch(count).as_numpy_iterator())
