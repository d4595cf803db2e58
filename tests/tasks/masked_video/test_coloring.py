import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.tasks.masked_video import coloring

UNIFORM = np.full((2, 3, 2), [0, 3])  # Its hue is cyan.


def test_uniform_flow_shows_only_with_a_range_of_lengths():
    assert not coloring.flow_to_rgb(UNIFORM).numpy().any()
    np.testing.assert_allclose(coloring.flow_to_rgb(UNIFORM, lengths=(2, 6))[0, 0], [0, 0.25, 0.25], atol=1e-6)
    white = coloring.flow_to_rgb(UNIFORM, background="white", lengths=(2, 6))
    np.testing.assert_allclose(white[0, 0], [0.75, 1, 1], atol=1e-6)
    with pytest.raises(ConfigError, match="low below high"):
        coloring.flow_to_rgb(UNIFORM, lengths=(2, 2))


def test_each_picture_of_a_batch_is_coloured_by_itself():
    flows = np.random.default_rng(0).normal(size=(2, 30, 40, 2)) + np.reshape([0, 9], (2, 1, 1, 1))
    batched = tf.data.Dataset.from_tensor_slices(flows).batch(4).map(coloring.flow_to_rgb).get_single_element()
    np.testing.assert_allclose(batched[1], coloring.flow_to_rgb(flows[1]), atol=1e-5)


def test_labels_beyond_the_palette_are_black_and_beyond_a_byte_an_error():
    assert coloring.colorize_labels([1, 0, 255], [1, 2, 3, 4, 5, 6]).numpy().tolist() == [[4, 5, 6], [1, 2, 3], [0] * 3]
    for label in (-1, 256):
        with pytest.raises(tf.errors.InvalidArgumentError, match="from 0 to 255"):
            coloring.colorize_labels([label], [1, 2, 3])
    with pytest.raises(ConfigError, match="flat list"):
        coloring.colorize_labels([0], [1, 2])
