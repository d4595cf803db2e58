import numpy as np
import pytest
import tensorflow as tf

from mmpre.ops.video import sampling

SAMPLERS = {
    "segment_centers": sampling.segment_centers,
    "even_centers": sampling.even_centers,
    "even_views": lambda n, t: sampling.even_views(n, t, 3),
    "sparse_views": lambda n, t: sampling.sparse_views(n, t, 4),
    "central_dense": lambda n, t: sampling.central_dense(n, t, 3),
    "dense_views": lambda n, t: sampling.dense_views(n, t, 3, 4),
    "random_segments": lambda n, t: sampling.random_segments(n, t, 0.999),
    "random_sparse": lambda n, t: sampling.random_sparse(n, t, 0.999),
    "random_dense": lambda n, t: sampling.random_dense(n, t, 3, 0.999),
}
COUNTS = np.arange(1, 700)


@pytest.mark.parametrize("length", [1, 7, 12])
@pytest.mark.parametrize("name", SAMPLERS)
def test_indices_are_ordered_in_range_and_the_same_in_a_graph(name, length):
    eager = SAMPLERS[name](COUNTS, length).numpy()
    flat = eager.reshape(len(COUNTS), -1)
    assert eager.shape[-1] == length
    assert (flat >= 0).all() and (flat < COUNTS[:, None]).all()
    assert (np.diff(eager) >= 0).all()
    signature = [tf.TensorSpec([None], tf.int64)]
    np.testing.assert_array_equal(tf.function(lambda n: SAMPLERS[name](n, length), signature)(COUNTS), eager)


def test_a_dataset_keeps_the_last_bit_of_float64():
    dataset = tf.data.Dataset.from_tensor_slices(COUNTS).map(lambda n: sampling.even_views(n, 12, 3))
    expected = [[[int(v * (n / 12) / 3 + n / 12 * i) for i in range(12)] for v in range(3)] for n in COUNTS]
    assert dataset.element_spec.shape == (3, 12)
    np.testing.assert_array_equal(next(iter(dataset.batch(len(COUNTS)))), expected)


def test_short_videos_are_padded_as_each_sampler_does_it():
    assert sampling.segment_centers(3, 5).numpy().tolist() == [0, 0, 0, 1, 2]
    assert sampling.central_dense(7, 5, 2).numpy().tolist() == [0, 3, 6, 6, 6]
    assert sampling.dense_views(6, 5, 2, 2).numpy().tolist() == [[0, 2, 4, 4, 4]] * 2


def test_a_single_dense_view_is_central():
    assert sampling.dense_views(21, 4, 2, 1).numpy().tolist() == [[6, 8, 10, 12]]
