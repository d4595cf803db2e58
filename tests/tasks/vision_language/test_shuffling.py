import pytest
import tensorflow as tf

from mmpre.tasks.vision_language import shuffling

SEEDS = tf.data.Dataset.range(40).map(lambda number: tf.stack([number, 5]))


def test_selector_reaches_every_case_and_repeats():
    chosen = SEEDS.map(lambda seed: shuffling.apply_with_random_selector(tf.constant(10), tf.add, 3, seed))
    assert set(chosen.as_numpy_iterator()) == {10, 11, 12}
    assert list(chosen.as_numpy_iterator()) == list(chosen.as_numpy_iterator())
    assert shuffling.apply_with_random_selector(tf.constant(10), tf.add, 3, [0, 5]) == next(iter(chosen))


def test_real_patches_come_first():
    samples = SEEDS.map(lambda seed: shuffling.sample_patches([0, 1, 0, 0.5, 0], 3, seed, seed + 1))
    assert samples.element_spec == tf.TensorSpec([3], tf.int32)
    samples = [sample.tolist() for sample in samples.as_numpy_iterator()]
    assert {tuple(sample[:2]) for sample in samples} == {(1, 3), (3, 1)}
    assert {sample[2] for sample in samples} == {0, 2, 4}


def test_too_few_patches():
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot sample 3 patches"):
        shuffling.sample_patches([1, 1], 3, [0, 0], [0, 1])
