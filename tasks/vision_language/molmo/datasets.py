"""Helpers on whole datasets of feature dicts, for seqio Tasks of your own. Unlike a recipe's steps, they may raise."""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.ops.text import sequences


def add_subsegment_ids(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Sets `subsegment_ids` to int32 zeros in the shape of `target_tokens`."""
    return dataset.map(lambda example: {**example, "subsegment_ids": tf.zeros_like(example["target_tokens"], tf.int32)})


def trim_and_pad_dataset(dataset: tf.data.Dataset, lengths: Mapping[str, int | Sequence[int]]) -> tf.data.Dataset:
    """Cuts or pads the features named in `lengths`. Others pass through."""

    def fit(example: Example) -> Example:
        return {key: sequences.trim_and_pad(x, lengths[key]) if key in lengths else x for key, x in example.items()}

    return dataset.map(fit)


def assert_not_truncated(dataset: tf.data.Dataset, keys: Sequence[str], max_length: int) -> tf.data.Dataset:
    """Makes iteration raise InvalidArgumentError where axis 0 of one of these features is longer than `max_length`."""

    def check(example: Example) -> Example:
        for key in keys:
            message = f"The feature {key} is longer than {max_length}, and would be cut."
            tf.debugging.assert_less_equal(tf.shape(example[key])[0], max_length, message=message)
        return example

    return dataset.map(check)


def flatten_parts(
    dataset: tf.data.Dataset, parts: Sequence[str], *, add_index: bool = False, dataset_size: int | None = None
) -> tf.data.Dataset:
    """Gives one example for each row of the features `parts`, with a copy of the others.

    Args:
        dataset: Its `parts` are equally long within an example.
        parts: The features to take apart along axis 0.
        add_index: Adds int32 `index`, which counts from 0 within each source example.
        dataset_size: The number of resulting examples, if known. Iteration raises if it is wrong.
    """
    if add_index and "index" in dataset.element_spec:
        raise ConfigError("The examples have a feature 'index' already. Rename it, or leave add_index off.")

    def split(example: Example) -> tf.data.Dataset:
        rows = {key: example[key] for key in parts}
        if add_index:
            rows["index"] = tf.range(tf.shape(rows[parts[0]])[0])
        return tf.data.Dataset.from_tensor_slices(rows).map(lambda row: {**example, **row})

    flat = dataset.flat_map(split)
    return flat if dataset_size is None else flat.apply(tf.data.experimental.assert_cardinality(dataset_size))


def strip_metadata(example: Example) -> Example:
    """Drops the features whose names start with "metadata"."""
    return {key: value for key, value in example.items() if not key.startswith("metadata")}
