"""Plan steps that choose a video's frames: [T] in training and validation, [views, T] in test."""

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.plans import VideoPlan
from mmpre.core.setting_checks import check_counts, check_limit
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.video import sampling


def _unsampled(plan: VideoPlan, split: str, length: int, views: int) -> tuple[VideoPlan, tf.Tensor]:
    """Checks a sampler's settings, and returns its plan with the number of frames to choose from."""
    check_counts(length=length, views=views)
    check_limit("example_frames", length * (views if split == "test" else 1), "the number of frames in an example")
    if plan.frames.shape.rank != 1:
        raise ConfigError("The frames have been split into views already. Keep one sampler in the recipe.")
    return plan, tf.shape(plan.frames)[0]


def _keep(plan: VideoPlan, indices: tf.Tensor) -> Example:
    return plan.with_frames(tf.gather(plan.frames, indices))


@step("plan")
def sample_segments(
    example: Example,
    *,
    seed: tf.Tensor,
    split: str,
    length: int = 16,
    views: int = 2,
    validation: str = "even",
    key: str = "video",
) -> Example:
    """Takes a frame from each of `length` segments, as for Something-Something. Test takes `views` clips.

    Training takes a random frame of each segment. The original validates files by "even" and folders of frames by
    "segments". A single test view starts at frame 0.

    Args:
        example: A plan.
        seed: Supplied.
        split: Supplied.
        validation: Takes the middles of "even" parts of the video, or of training's "segments".
        key: The video.
    """
    plan, count = _unsampled(VideoPlan(example, key), split, length, views)
    check_choice("value of `validation`", validation, ("even", "segments"))
    if split == "train":
        return _keep(plan, sampling.random_segments(count, length, seeds.uniform(seed, shape=[length])))
    if split == "test":
        return _keep(plan, sampling.even_views(count, length, views))
    centers = sampling.even_centers if validation == "even" else sampling.segment_centers
    return _keep(plan, centers(count, length))


@step("plan")
def sample_sparse(
    example: Example,
    *,
    seed: tf.Tensor,
    split: str,
    length: int = 16,
    views: int = 4,
    random: bool = True,
    keep_sampled: bool = False,
    key: str = "video",
) -> Example:
    """Takes the middle frame of each of `length` spans, or a `random` one in training. Test takes `views` clips.

    Args:
        keep_sampled: Takes a video of exactly `length` frames as it is. The spans would repeat some and miss others.
    """
    plan, count = _unsampled(VideoPlan(example, key), split, length, views)
    if split == "train" and random:
        indices = sampling.random_sparse(count, length, seeds.uniform(seed, shape=[length]))
    elif split == "test":
        indices = sampling.sparse_views(count, length, views)
    else:
        indices = sampling.sparse_views(count, length, 1)[0]
    return _keep(plan, tf.where(count == length, tf.range(length), indices) if keep_sampled else indices)


@step("plan")
def sample_dense(
    example: Example,
    *,
    seed: tf.Tensor,
    split: str,
    length: int = 16,
    stride: int = 4,
    views: int = 4,
    random: bool = True,
    key: str = "video",
) -> Example:
    """Takes `length` frames, `stride` apart: centred, or at `random` in training. Test takes `views` clips.

    A shorter video repeats frames.
    """
    check_counts(stride=stride)
    plan, count = _unsampled(VideoPlan(example, key), split, length, views)
    if split == "train" and random:
        return _keep(plan, sampling.random_dense(count, length, stride, seeds.uniform(seed, shape=[1])))
    if split == "test":
        return _keep(plan, sampling.dense_views(count, length, stride, views))
    return _keep(plan, sampling.central_dense(count, length, stride))


@step("plan")
def drop_view_axis(example: Example, *, key: str = "video") -> Example:
    """Turns a sampler's single test view, [1, T] frames, into [T], so that all splits have the same shapes."""
    plan = VideoPlan(example, key)
    frames = plan.frames
    if frames.shape.rank == 1:
        return example
    if frames.shape[0] != 1:
        raise ConfigError(f"It takes one view of a video, not {frames.shape[0]}. Set the sampler's `views` to 1.")
    return plan.with_frames(frames[0])
