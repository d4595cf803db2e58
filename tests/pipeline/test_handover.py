import numpy as np
import tensorflow as tf

import mmpre
from mmpre.core import buffers, kernels
from mmpre.pipeline.handover import to_batch
from tests import toy


@mmpre.step("batch")
def add_constants(batch):
    with tf.init_scope():
        captured = tf.ones([200_000])
    return {**batch, "constant": tf.constant(np.ones(200_000)), "captured": captured, "again": batch["large"]}


def test_changing_a_feature_changes_no_other_and_no_later_batch(tmp_path):
    for batch in toy.load(tmp_path, 24, bindings=["recipe.batch = [@add_constants]"]):
        for key in ("constant", "captured", "again", "large"):
            assert batch[key].all(), key
            batch[key][...] = 0


def test_a_kernels_result_is_copied_only_if_it_is_older_than_the_pipeline():
    array = buffers.zeros([200_000], np.float32)
    tensor = kernels.kernel("test_handover")(lambda _: array)(0, returns=tf.TensorSpec([None], tf.float32))
    assert np.shares_memory(to_batch({"x": tensor}, 0.0)["x"], array)
    assert not np.shares_memory(to_batch({"x": tensor}, float("inf"))["x"], array)
