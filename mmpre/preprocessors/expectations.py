"""What steps check about the example that they get. Checks of their settings alone are in `setting_checks`."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mmpre.core.finishing import Finish
from mmpre.core.plans import VideoPlan
from mmpre.core.setting_checks import check_limit
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.image import pixels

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


def checked_finish(example: Example, key: str, mean: Any, std: Any, dtype: str, layout: str) -> Finish:
    """Returns the `Finish` of uint8 pixels. Raises ConfigError for a wrong dtype, or a result over the limit."""
    check_choice("dtype", dtype, pixels.DTYPES)
    shape, table = uint8_pixels(example, key).shape, pixels.normalization_table(mean, std, dtype)
    size = math.prod(side or 1 for side in shape) * table.itemsize
    check_limit("example_bytes", size, f"the size in bytes of `{key}`, {dtype} {shape},")
    return Finish(key, table, layout, VideoPlan(example, key).segments_key)


def length_of(values: tf.Tensor, axis: int) -> Any:
    """Returns the length of an axis: an int if it is static, else a tensor."""
    return tf.shape(values)[axis] if values.shape[axis] is None else values.shape[axis]


def evaluate_statically(operation: Callable[..., tf.Tensor], *lengths: Any) -> Any:
    """Runs an operation on lengths while the graph is built, if they are static, so that shapes can depend on it."""
    if any(tf.is_tensor(length) for length in lengths):
        return operation(*lengths)
    with tf.init_scope():
        return operation(*lengths).numpy()
