"""The frame sampler of Counterfactual World Models: context frames, a gap, then target frames."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mmpre.ops.arithmetic import as_float64, divide

# Given the bounds and the name of a choice, returns an integer between them, both included.
Draw = Callable[[Any, Any, str], Any]

_USUAL_RATES = (12.0, 24.0, 30.0, 48.0, 60.0, 100.0)
_DEFAULT_RATE = 30.0


def snap_fps(fps: Any) -> tf.Tensor:
    """Returns the usual rate that is the floor or ceiling of `fps`, else `fps` rounded, and 30 for 0. float64."""
    fps = as_float64(fps)
    usual = tf.constant(_USUAL_RATES, tf.float64)
    near = tf.reduce_max(tf.where(tf.abs(fps[..., None] - usual) < 1, usual, 0), axis=-1)
    snapped = tf.where(near > 0, near, tf.round(fps))
    return tf.where(snapped > 0, snapped, _DEFAULT_RATE)


def frames_per_interval(milliseconds: Any, fps: Any) -> tf.Tensor:
    """Returns the frames, int32 and at least 1, that a time spans at the snapped rate. The arguments broadcast."""
    frames = divide(milliseconds, divide(1, snap_fps(fps)) * 1000)
    return tf.maximum(tf.cast(tf.round(frames), tf.int32), 1)


def context_target_indices(
    num_frames: Any,
    *,
    context_frames: int,
    target_frames: int,
    step: Any,
    gap: tuple[Any, Any],
    first_frame: int = 0,
    draw: Draw | None = None,
    random_step: bool = False,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Picks context frames `step` apart and, a gap after the last of them, target frames `step` apart.

    Args:
        num_frames: The video's length.
        context_frames: At least 1.
        target_frames: At least 1.
        step: In frames.
        gap: (low, high) in frames. `high` is excluded, and counts as at least low + 1.
        first_frame: No earlier frame is used.
        draw: Makes training's choices: the gap, the start and perhaps the step. Without it the gap is the middle one
            and the clip starts at `first_frame`.
        random_step: Let `draw` choose the step from 1..step.

    Returns:
        indices: int32 [context_frames + target_frames]. They stay inside a video that is too short.
        needed: The length that the video must have. It is step - 1 more than the frames span, as in the original.
    """
    low, high = gap[0], tf.maximum(gap[1], gap[0] + 1)
    jump = draw(low, high - 1, "gap") if draw else (low + high) // 2
    if draw and random_step:
        step = draw(1, step, "step")
    length = (context_frames + target_frames - 1) * step + jump
    start = draw(first_frame, tf.maximum(num_frames - length, first_frame), "start") if draw else first_frame
    ranks = tf.range(context_frames + target_frames)
    indices = start + ranks * step + tf.where(ranks < context_frames, 0, jump - step)
    return tf.minimum(indices, tf.maximum(num_frames - 1, 0)), first_frame + length
