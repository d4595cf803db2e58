"""A step as a user would write it. Stored states were saved with it, so leave it as it is."""

from typing import Any

import tensorflow as tf

import mmpre


@mmpre.step("tensor", only="training")
def darken_at_random(example: dict[str, Any], *, seed: tf.Tensor, most: int = 4, key: str = "video") -> dict[str, Any]:
    divisor = tf.random.stateless_uniform([], seed, 1, most + 1, tf.int32)
    return {**example, key: example[key] // tf.cast(divisor, tf.uint8)}
