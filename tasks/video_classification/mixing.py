"""Mixup and CutMix, as in timm. Clip j of a batch of B is mixed with clip B - 1 - j."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.kernels import kernel
from mmpre.errors import check_choice

MODES = ("batch", "pair", "elem")


class Mix(NamedTuple):
    """What each clip keeps of itself. It is blended or has a box pasted in, never both.

    Attributes:
        blend: float64 [B], its weight against its partner's pixels. 1 leaves it alone.
        boxes: int32 [B, 4], the (top, left, height, width) to take from its partner. An empty one leaves it alone.
    """

    blend: Any
    boxes: Any


def box_around(size: Any, lam: Any, centers: Any) -> tf.Tensor:
    """Returns boxes [..., 4] around `centers` [..., 2] that cover 1 - `lam` [...] of a frame, then are cut to it."""
    size = tf.cast(size, tf.int32)
    halves = tf.cast(tf.cast(size, tf.float64) * tf.sqrt(1 - lam)[..., None], tf.int32) // 2
    corners = tf.maximum(centers - halves, 0)
    return tf.concat([corners, tf.minimum(centers + halves, size) - corners], axis=-1)


def _draw_bounded_boxes(seed: Any, size: tf.Tensor, count: int, shares: Sequence[float]) -> tf.Tensor:
    least, most = (tf.cast(tf.cast(size, tf.float64) * share, tf.int32) for share in shares)
    sizes = seeds.integer(seeds.fold(seed, "size"), least, most - 1, shape=[count, 2])
    return tf.concat([seeds.integer(seeds.fold(seed, "corner"), 0, size - sizes - 1, shape=[count, 2]), sizes], axis=-1)


def _draw_beta(seed: Any, alpha: float, count: int) -> tf.Tensor:
    if not alpha:
        return tf.ones([count], tf.float64)
    gammas = tf.random.stateless_gamma([2, count], seed, np.float64(alpha), dtype=tf.float64)
    return gammas[0] / (gammas[0] + gammas[1])


def draw(
    seed: Any,
    count: int,
    size: Any,
    *,
    mixup_alpha: float,
    cutmix_alpha: float,
    cutmix_sides: Sequence[float] | None = None,
    probability: float = 1.0,
    switch_probability: float = 0.5,
    mode: str = "batch",
) -> Mix:
    """Draws how to mix a batch.

    Args:
        seed: [2].
        count: Clips in the batch. If it is odd, the middle one is its own partner.
        size: (height, width) of a frame.
        mixup_alpha: The blend is Beta(alpha, alpha). 0 turns mixup off.
        cutmix_alpha: The same, for the share of the frame that CutMix leaves. 0 turns CutMix off.
        cutmix_sides: If given, CutMix is on, and its box's sides lie between these two shares of the frame's.
        probability: Of mixing at all.
        switch_probability: Of CutMix, if both are on.
        mode: Whether to draw once for the "batch", for each "pair" or for each clip ("elem").
    """
    check_choice("mixing mode", mode, MODES)
    size = tf.cast(size, tf.int32)
    if cutmix_sides is None:
        centers = seeds.integer(seeds.fold(seed, "center"), 0, size - 1, shape=[count, 2])
        boxes = box_around(size, _draw_beta(seeds.fold(seed, "cutmix"), cutmix_alpha, count), centers)
    else:
        boxes = _draw_bounded_boxes(seed, size, count, cutmix_sides)
    has_cutmix = cutmix_alpha > 0 or cutmix_sides is not None
    cutmix_share = switch_probability if has_cutmix and mixup_alpha else float(has_cutmix)
    mixes = seeds.coin(seeds.fold(seed, "mix"), probability, shape=[count])
    cuts = seeds.coin(seeds.fold(seed, "switch"), cutmix_share, shape=[count])
    blend = tf.where(mixes & ~cuts, _draw_beta(seeds.fold(seed, "mixup"), mixup_alpha, count), 1)
    boxes = tf.where((mixes & cuts)[:, None], boxes, 0)
    clips = np.arange(count)
    drawn_by = {"batch": 0 * clips, "pair": np.minimum(clips, clips[::-1]), "elem": clips}[mode]
    return Mix(tf.gather(blend, drawn_by), tf.gather(boxes, drawn_by))


def own_shares(mix: Mix, size: Any) -> tf.Tensor:
    """Returns float64 [B]: how much of each mixed clip is its own, which is the weight of its label."""
    return mix.blend * (1 - tf.reduce_prod(mix.boxes[:, 2:], axis=-1) / tf.reduce_prod(size))


@kernel("mix_clips")
def _mix(clips: np.ndarray, blend: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    out = buffers.empty(clips.shape, clips.dtype)
    rows = (-1, clips.shape[-1])
    for mixed, own, partner, lam, box in zip(out, clips, clips[::-1], blend.tolist(), boxes.tolist(), strict=True):
        if lam < 1:
            cv2.addWeighted(own.reshape(rows), lam, partner.reshape(rows), 1 - lam, 0, dst=mixed.reshape(rows))
        else:
            top, left, height, width = box
            pasted = np.s_[..., top : top + height, left : left + width]
            mixed[...] = own
            mixed[pasted] = partner[pasted]
    return out


def mix_pixels(clips: Any, mix: Mix) -> tf.Tensor:
    """Mixes float32 clips [B, ..., H, W] into a new tensor."""
    clips = tf.convert_to_tensor(clips)
    spec = tf.TensorSpec(clips.shape, clips.dtype)
    changes = tf.reduce_any(mix.blend < 1) | tf.reduce_any(mix.boxes[:, 2:] > 0)
    return tf.cond(changes, lambda: _mix(clips, *mix, returns=spec), lambda: clips)


def soft_targets(labels: Any, shares: Any, num_classes: int, smoothing: float) -> tf.Tensor:
    """Returns float32 targets, each mixed with its partner's by `shares` [B].

    Class ids [B] become smoothed one-hot [B, num_classes]. Floats [B, ...], multi-hot or real, are only mixed.
    """
    labels = tf.convert_to_tensor(labels)
    if labels.dtype.is_floating:
        own = tf.cast(labels, tf.float64)
    else:
        own = tf.one_hot(labels, num_classes, dtype=tf.float64) * (1 - smoothing) + smoothing / num_classes
    shares = tf.reshape(shares, [-1] + [1] * (own.shape.rank - 1))
    return tf.cast(shares * own + (1 - shares) * own[::-1], tf.float32)
