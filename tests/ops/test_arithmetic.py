import numpy as np
import pytest
import tensorflow as tf

from mmpre.ops import arithmetic, context_frames, framing, geometry

NUMBERS = np.arange(1, 1000)


def in_graph(function, values):
    """Only a tf.function's argument is sure to reach the graph optimiser as something other than a constant."""
    return tf.function(function, autograph=False)(tf.constant(values)).numpy()


def test_a_python_float_keeps_its_bits():
    assert arithmetic.as_float64(0.1).numpy() == 0.1


def test_a_quotient_is_pythons():
    np.testing.assert_array_equal(in_graph(lambda x: arithmetic.divide(x, 49), NUMBERS), NUMBERS / 49)
    np.testing.assert_array_equal(
        in_graph(lambda x: arithmetic.divide(x, x + 7) * 49, NUMBERS), NUMBERS / (NUMBERS + 7) * 49
    )
    assert arithmetic.divide(1, 0) == 0


def test_a_known_size_gets_the_short_side_that_was_asked_for():
    sizes = in_graph(lambda side: geometry.short_side_size([49, 98], side), NUMBERS)
    np.testing.assert_array_equal(sizes, NUMBERS[:, None] * [1, 2])


@pytest.mark.parametrize("fps", [30, 60])
def test_half_a_frame_rounds_as_in_python(fps):
    frames = in_graph(lambda milliseconds: context_frames.frames_per_interval(milliseconds, fps), NUMBERS)
    assert frames.tolist() == [max(round(each / (1 / fps * 1000)), 1) for each in NUMBERS.tolist()]


def test_a_letterbox_of_half_a_pixel_rounds_as_in_python():
    spec = tf.TensorSpec([None, None, 3], tf.uint8)
    letterbox = tf.function(lambda frame: framing.letterbox(frame, 21, 21), input_signature=[spec], autograph=False)
    for short, long in [(part, whole) for whole in (14, 42) for part in range(1, whole)]:
        wide, tall = (letterbox(np.full((*size, 3), 9, np.uint8)).numpy() for size in ((short, long), (long, short)))
        assert np.count_nonzero(wide[:, 0, 0]) == max(round(21 / (long / short)), 1)
        assert np.count_nonzero(tall[0, :, 0]) == max(round(21 * (short / long)), 1)
