import numpy as np
import tensorflow as tf

from mmpre.ops import timing
from tests.av_plans import both_ways


def test_indices_truncate_the_float64_product():
    seconds = np.arange(-100, 1000) / 100
    assert both_ways(lambda s: timing.to_index(s, 25.0), seconds).tolist() == [int(s * 25.0) for s in seconds]
    assert timing.to_index(1.16, 25) == 28


def test_a_graph_does_not_turn_the_division_into_a_multiplication():
    convert = tf.function(lambda index: timing.to_seconds(tf.abs(index), 25.0))
    np.testing.assert_array_equal(convert(tf.range(3000)), np.arange(3000) / 25.0)


def test_rounding_is_pythons():
    values = [*(np.arange(-3000, 3000) / 1000).tolist(), 1e15, 1e300, -np.inf]
    rounded = both_ways(timing.round_to_hundredths, np.array(values))
    assert rounded.tolist() == [round(value, 2) for value in values]
    assert not np.signbit(rounded[rounded == 0]).any()


def test_common_length_follows_the_shorter_stream_and_the_limit():
    lengths = [[300, 999999], [100, 160000], [300, 16000], [300, 0]]
    frames, samples = both_ways(lambda x: timing.common_length(x[:, 0], x[:, 1], fps=30.0, sample_rate=16000), lengths)
    assert frames.tolist() == [300, 100, 30, 0]
    assert samples.tolist() == [160000, 53333, 16000, 0]
