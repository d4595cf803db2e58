import numpy as np
import pytest
import tensorflow as tf

from mmpre.ops import arithmetic
from mmpre.ops.image import geometry
from mmpre.tasks.masked_video import context_frames

NUMBERS = np.arange(1, 1000)


def in_graph(function, values):
    """Only a tf.function's argument is sure to reach the graph optimiser as something other than a constant."""
    return tf.function(function, autograph=False)(tf.constant(values)).numpy()


def test_a_python_float_keeps_its_bits():
    assert arithmetic.as_float64(0.1).numpy() == 0.1


def test_a_quotient_is_pythons():
    np.testing.assert_array_equal(in_graph(lambda x: arithmetic.divide(x, 49), NUMBERS), NUMBERS / 49)
    assert arithmetic.divide(1, 0) == 0


def test_a_known_size_gets_the_short_side_that_was_asked_for():
    sizes = in_graph(lambda side: geometry.short_side_size([49, 98], side), NUMBERS)
    np.testing.assert_array_equal(sizes, NUMBERS[:, None] * [1, 2])


@pytest.mark.parametrize("fps", [30, 60])
def test_half_a_frame_rounds_as_in_python(fps):
    frames = in_graph(lambda milliseconds: context_frames.frames_per_interval(milliseconds, fps), NUMBERS)
    assert frames.tolist() == [max(round(each / (1 / fps * 1000)), 1) for each in NUMBERS.tolist()]
