"""Plan steps that choose a classifier's frames: [T] in training and validation, [views, T] in test."""

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError, check_choice
from mmpre.ops.video import sampling


def _count(example: Example) -> tf.Tensor:
    if example["frames"].shape.rank != 1:
        raise ConfigError("The frames have been split into views already. Keep one sampler in the recipe.")
    return tf.shape(example["frames"])[0]


def _keep(example: Example, indices: tf.Tensor) -> Example:
    return {**example, "frames": tf.gather(example["frames"], indices)}


@step("plan")
def sample_segments(
    example: Example, *, seed: tf.Tensor, split: str, length: int = 16, views: int = 2, validation: str = "even"
) -> Example:
    """Something-Something's sampler: in training, a random frame from each of `length` segments.

    Args:
        example: A plan.
        seed: Supplied.
        split: Supplied.
        length: Frames in a clip.
        views: Clips of a test video.
        validation: Whether validation takes the middles of "even" parts of the whole video, as the original does for
            files, or of the whole "segments" of training, as it does for folders of frames.
    """
    check_counts(length=length, views=views)
    check_choice("value of `validation`", validation, ("even", "segments"))
    if split == "train":
        return _keep(example, sampling.random_segments(_count(example), length, seeds.uniform(seed, shape=[length])))
    if split == "test":
        return _keep(example, sampling.even_views(_count(example), length, views))
    centers = sampling.even_centers if validation == "even" else sampling.segment_centers
    return _keep(example, centers(_count(example), length))


@step("plan")
def sample_sparse(example: Example, *, seed: tf.Tensor, split: str, length: int = 16, views: int = 4) -> Example:
    """Takes a frame from each of `length` spans that cover the video: a random one in training, else the middle one."""
    check_counts(length=length, views=views)
    if split == "train":
        return _keep(example, sampling.random_sparse(_count(example), length, seeds.uniform(seed, shape=[length])))
    if split == "test":
        return _keep(example, sampling.sparse_views(_count(example), length, views))
    return _keep(example, sampling.sparse_views(_count(example), length, 1)[0])


@step("plan")
def sample_dense(
    example: Example, *, seed: tf.Tensor, split: str, length: int = 16, stride: int = 4, views: int = 4
) -> Example:
    """Takes `length` frames from a window of `length * stride`: a random one in training, else the middle one."""
    check_counts(length=length, stride=stride, views=views)
    if split == "train":
        return _keep(example, sampling.random_dense(_count(example), length, stride, seeds.uniform(seed, shape=[1])))
    if split == "test":
        return _keep(example, sampling.dense_views(_count(example), length, stride, views))
    return _keep(example, sampling.central_dense(_count(example), length, stride))
