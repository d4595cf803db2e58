import numpy as np
import pytest
import tensorflow as tf

from mmpre.tasks.vision_language.molmo import model_inputs

END = 9


def features(tokens, losses, subsegments=None, places=()):
    return {
        "target_tokens": tf.constant(tokens),
        "loss_masks": tf.constant(losses, tf.float32),
        "subsegment_ids": tf.constant(subsegments or [0] * len(tokens)),
        "image_input_idx": tf.constant(places, tf.int32, [len(places), 1]),
    }


def test_packed_examples_are_shifted_and_weighted_as_they_are_alone():
    first = features([5, 6, 2, 6, 2], [0, 0, 1, 0, 1], [10000, 1, 1, 2, 2], [0])
    second = features([8, 4, 2], [0, 1, 1], places=[-100])
    both = {key: tf.concat([first[key], second[key]], 0) for key in first}
    both = {**model_inputs.pad_features(both, 10, 3), "sequence_ids": tf.constant([0] * 5 + [1] * 3 + [-1] * 2)}
    packed, *alone = (model_inputs.shift_features(x, bos_id=1, weighting="subsegments") for x in (both, first, second))
    for key in ("input_tokens", "loss_masks", "subsegment_ids", "position_ids"):
        np.testing.assert_array_equal(packed[key][:8], np.concatenate([example[key] for example in alone]), key)
    np.testing.assert_array_equal(packed["loss_masks"], [0, 0, 0.5, 0, 0.5, 0, 1, 1, -1, -1])
    np.testing.assert_array_equal(packed["image_input_idx"][:, 0], [1, -100, -1])
    assert packed["input_tokens"][8:].numpy().tolist() == packed["subsegment_ids"][8:].numpy().tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("tokens", "losses", "problem"),
    [
        ([5, END, 6, 7, 2], [0, 0, 0, 1, 1], ""),
        ([5, 5, END, 7, 2], [0, 0, 0, 1, 1], "it has 5 tokens, and a sequence of 4 would cut an image"),
        ([5, 5, 5, 5, 5, END, 2], [0] * 6 + [1], "it has 7 tokens, and a sequence of 4 would cut an image"),
        ([5, 5, 5], [0, 0, 0], ""),
        ([5, 5, 5, -1, -1], [0, 0, 0, -1, -1], ""),
        ([5, 5, 5, 5], [0, 0, 0, 0], "it has 4 tokens, and a sequence of 4 would cut its prompt"),
    ],
)
def test_what_may_be_cut(tokens, losses, problem):
    assert model_inputs.find_misfit(features(tokens, losses), 4, 1, END).numpy().decode() == problem
