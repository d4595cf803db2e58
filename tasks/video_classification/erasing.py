"""Random erasing of normalised clips. Boxes are int32 (top, left, height, width); an empty one erases nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.finishing import erase_boxes
from mmpre.core.kernels import kernel
from mmpre.errors import check_choice
from mmpre.ops.video.resized_crop import draw_aspects, first_accepted

MODES = ("const", "rand", "pixel")
AREA = (0.02, 1 / 3)
RATIO = (0.3, 1 / 0.3)

_CUBE_TRIES = 100
_FRAME_TRIES = 10


def box_size(size: Any, areas: Any, aspects: Any) -> tf.Tensor:
    """Returns (height, width) [..., 2] of the first try that is smaller than the frame on both sides, or zeros.

    Args:
        size: [2], of the frame.
        areas: float64 [..., tries], as shares of the frame.
        aspects: float64 [..., tries], height / width.
    """
    size = tf.cast(size, tf.float64)
    area = areas * (size[0] * size[1])
    tries = tf.round(tf.sqrt(tf.stack([area * aspects, area / aspects], axis=-1)))
    return first_accepted(tf.cast(tries, tf.int32), tf.reduce_all(tries < size, axis=-1))[0]


def draw_boxes(
    seed: Any,
    size: Any,
    clips: int,
    length: int,
    *,
    probability: float,
    count: int = 1,
    cube: bool = True,
    area: Sequence[float] = AREA,
    ratio: Sequence[float] = RATIO,
) -> tf.Tensor:
    """Draws the boxes [clips, length, count, 4] to erase in each frame.

    Args:
        seed: [2].
        size: (height, width) of a frame.
        clips: How many clips; each draws for itself.
        length: Frames in a clip.
        probability: That anything is erased.
        count: The most boxes. Their number is uniform from 1 to this, and they share `area` between them.
        cube: Whether a clip's frames share their draws.
        area: The least and the greatest share of the frame.
        ratio: The least and the greatest height / width.
    """
    shape = [clips, 1 if cube else length]
    tries = [*shape, count, _CUBE_TRIES if cube else _FRAME_TRIES]
    counts = seeds.integer(seeds.fold(seed, "count"), 1, count, shape=[*shape, 1, 1])
    areas = seeds.uniform(seeds.fold(seed, "area"), *area, shape=tries) / tf.cast(counts, tf.float64)
    sizes = box_size(size, areas, draw_aspects(seeds.fold(seed, "aspect"), ratio, tries))
    corners = seeds.integer(seeds.fold(seed, "corner"), 0, size - sizes, shape=[*shape, count, 2])
    used = seeds.coin(seeds.fold(seed, "erase"), probability, shape=[*shape, 1, 1]) & (
        tf.range(count)[:, None] < counts
    )
    return tf.broadcast_to(tf.where(used, tf.concat([corners, sizes], axis=-1), 0), [clips, length, count, 4])


@kernel("erase_boxes")
def _erase(clips: np.ndarray, boxes: np.ndarray, mode: str, seed: np.ndarray, axes: np.ndarray) -> np.ndarray:
    out = buffers.empty(clips.shape, clips.dtype)
    out[...] = clips
    erase_boxes(out.transpose(axes), "cthw", boxes, mode, seed)
    return out


def erase(clips: Any, boxes: Any, seed: Any, *, mode: str, axes: Sequence[int] = (0, 1, 2, 3, 4)) -> tf.Tensor:
    """Fills `boxes` [R, T, n, 4] in float `clips`, which transposed by `axes` are [R, 3, T, H, W]."""
    check_choice("erasing mode", mode, MODES)
    clips, boxes = tf.convert_to_tensor(clips), tf.convert_to_tensor(boxes)
    spec = tf.TensorSpec(clips.shape, clips.dtype)
    # Most examples have nothing to erase, and those are not copied.
    return tf.cond(
        tf.reduce_any(boxes > 0), lambda: _erase(clips, boxes, mode, seed, axes, returns=spec), lambda: clips
    )
