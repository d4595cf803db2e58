import pytest
import tensorflow as tf

from mmpre.tasks.vision_language.molmo import datasets

GROWING = tf.data.Dataset.range(1, 4).map(lambda count: {"tokens": tf.range(count), "metadata/name": "x"})


def test_trim_and_pad_leaves_other_features():
    padded = datasets.trim_and_pad_dataset(GROWING, {"tokens": 2}).batch(3).get_single_element()
    assert padded["tokens"].numpy().tolist() == [[0, -1], [0, 1], [0, 1]]
    assert list(datasets.strip_metadata(padded)) == ["tokens"]


def test_truncation_names_the_feature():
    with pytest.raises(tf.errors.InvalidArgumentError, match="feature tokens is longer than 2"):
        list(datasets.assert_not_truncated(GROWING, ["tokens"], 2))


def test_flattened_size_is_known():
    flat = datasets.flatten_parts(GROWING, ["tokens"], add_index=True, dataset_size=6)
    assert len(flat) == 6
    assert [example["index"] for example in flat.as_numpy_iterator()] == [0, 0, 1, 0, 1, 2]
