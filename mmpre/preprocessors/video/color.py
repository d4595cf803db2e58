"""Training steps that change the colours of a video, [..., T, H, W, 3], or of an image."""

import tensorflow as tf

from mmpre.core.setting_checks import is_on
from mmpre.core.steps import Example, step
from mmpre.ops.image import color


@step("tensor", only="training")
def distort_color(
    example: Example,
    *,
    seed: tf.Tensor,
    jitter_probability: float = 0.0,
    gray_probability: float = 0.0,
    strength: float = 1.0,
    key: str = "video",
) -> Example:
    """Sometimes jitters brightness, contrast, saturation and hue, in a random order, and then sometimes greys.

    It draws once per segment after `segment_video`, else once per clip. Factors are within 1 ± 0.8 * `strength`, and
    the hue turns by up to 0.2 * `strength` of its circle.

    Args:
        jitter_probability: Of the jitter.
        gray_probability: Of the grey.
        strength: Scales the jitter.
    """
    if not is_on(jitter_probability) | is_on(gray_probability):
        return example
    draws = color.draw_distortion(
        seed,
        tf.shape(example[key])[:-4],
        jitter_probability=jitter_probability,
        gray_probability=gray_probability,
        strength=strength,
    )
    return {**example, key: color.distort(example[key], draws)}


@step("tensor", only="training")
def jitter_color_per_frame(example: Example, *, seed: tf.Tensor, strength: float = 1.0, key: str = "video") -> Example:
    """Jitters each frame by itself, as `distort_color` does at that `strength`."""
    frames = tf.shape(example[key])[:-3]
    draws = color.draw_distortion(seed, frames, jitter_probability=1.0, gray_probability=0.0, strength=strength)
    return {**example, key: color.distort(example[key], draws)}
