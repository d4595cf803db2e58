import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.ops.text import sequences


def in_graph(function, values):
    """Runs `function` inside `Dataset.map`, where the length of `values` is unknown. Returns its result and spec."""
    dataset = tf.data.Dataset.from_tensors(len(values)).map(lambda count: tf.constant(values)[:count]).map(function)
    return dataset.get_single_element().numpy().tolist(), dataset.element_spec


@pytest.mark.parametrize(
    ("values", "padding"),
    [([1.5], -1.0), (np.array([7], np.uint8), 0), ([True], False), ([b"a"], b""), (np.array([7], np.int64), -1)],
)
def test_padding_suits_the_dtype(values, padding):
    result, spec = in_graph(lambda x: sequences.trim_and_pad(x, 3), values)
    assert result == [values[0], padding, padding]
    assert spec.shape == [3]


def test_trim_and_pad_needs_a_length_for_each_axis():
    with pytest.raises(ConfigError, match="one per axis"):
        sequences.trim_and_pad(tf.zeros([2, 2, 2]), [1, 1])


def test_append_and_shift_with_unknown_length():
    assert in_graph(lambda x: sequences.append_to_innermost_axis(x, 9), [[1], [2]])[0] == [[1, 9], [2, 9]]
    assert in_graph(lambda x: sequences.shift_right(x, 9), [[1], [2]])[0] == [[9], [1]]
    assert in_graph(sequences.sum_except_first_axis, [[1, 2], [3, 4]])[0] == [3, 7]


def test_packed_inputs_restart():
    restarted, _ = in_graph(lambda x: sequences.make_autoregressive_inputs(x, x // 10, bos_id=1), [3, 4, 15, 16])
    assert restarted == [1, 3, 1, 15]


def test_only_numbers_shift():
    with pytest.raises(ConfigError, match="not string"):
        sequences.shift_right(["a"])
    with pytest.raises(ConfigError, match="float32 ids"):
        sequences.make_autoregressive_inputs([1], [1.0])
