"""What steps check about the example that they get. Checks of their settings alone are in `setting_checks`."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.errors import ConfigError

FPS = 25.0
SAMPLE_RATE = 16000


def require_after(example: Example, key: str, earlier_step: str) -> None:
    """Raises ConfigError, at build time, unless `earlier_step` has run, as its feature `key` shows."""
    if key not in example:
        raise ConfigError(f"It must come after {earlier_step}. Add that to the recipe, or swap them.")


def require_before(example: Example, key: str, later_step: str) -> None:
    """Raises ConfigError, at build time, if `later_step` has run already, as its feature `key` shows."""
    if key in example:
        raise ConfigError(f"It must come before {later_step}. Swap them in the recipe.")


def uint8_pixels(example: Example, key: str) -> tf.Tensor:
    """Returns the feature `key`. Raises ConfigError, at build time, if an earlier step has made it floats."""
    if example[key].dtype != tf.uint8:
        raise ConfigError(
            f"It takes uint8 pixels, but `{key}` is {example[key].dtype.name} already. "
            "Put it before finish_video, finish_image, or whichever step made it so."
        )
    return example[key]


def length_of(values: tf.Tensor, axis: int) -> Any:
    """Returns the length of an axis: an int if it is static, else a tensor."""
    return tf.shape(values)[axis] if values.shape[axis] is None else values.shape[axis]


def evaluate_statically(operation: Callable[..., tf.Tensor], *lengths: Any) -> Any:
    """Runs an operation on lengths while the graph is built, if they are static, so that shapes can depend on it."""
    if any(tf.is_tensor(length) for length in lengths):
        return operation(*lengths)
    with tf.init_scope():
        return operation(*lengths).numpy()
