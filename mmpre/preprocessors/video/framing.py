"""Steps that crop, resize and mirror `video`, [..., T, H, W, 3], as Synchformer does."""

from collections.abc import Sequence

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.setting_checks import is_on
from mmpre.core.steps import Example, step
from mmpre.ops.image import framing, geometry
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.expectations import evaluate_statically, length_of
from mmpre.preprocessors.video.clips import plan_crop


@step("plan")
def crop_or_zoom(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    size: int | Sequence[int] = 224,
    zoom_probability: float = 0.0,
    zoom_size: int | Sequence[int] | None = None,
    random: bool | None = None,
) -> Example:
    """Plans a crop as `crop_frames` does, but in training sometimes a smaller one, for `enlarge_zoom` to bring to size.

    `zoom_size` is by default six sevenths of `size`, so 192 for 224.
    """
    height, width = height_and_width(size)
    if is_on(zoom_probability) and training:
        smaller = height_and_width(zoom_size or [round(side * 6 / 7) for side in (height, width)], "zoom_size")
        example = {**example, "zoom_to": tf.zeros([height, width, 0], tf.uint8)}  # A shape stays static; see `picture`.
        zoom = seeds.coin(seeds.fold(seed, "zoom"), zoom_probability)
        height, width = tf.unstack(tf.where(zoom, smaller, (height, width)))
    is_random = training if random is None else random
    return plan_crop(example, height, width, seed if is_random else None)


@step("tensor")
def enlarge_zoom(example: Example) -> Example:
    """Brings a smaller crop of `crop_or_zoom` to its full size."""
    if "zoom_to" not in example:
        return example
    rest = dict(example)
    height, width, _ = rest.pop("zoom_to").shape
    return {**rest, "video": framing.resize_bilinear(example["video"], height, width)}


@step("tensor")
def resize_video(example: Example, *, size: int | Sequence[int] = 224, antialias: bool = False) -> Example:
    """Resizes bilinearly to (height, width), or if `size` is one number, its short side to that."""
    video, sides = example["video"], height_and_width(size)
    if isinstance(size, int):
        old = (length_of(video, -3), length_of(video, -2))
        sides = evaluate_statically(lambda height, width: geometry.short_side_size([height, width], size), *old)
    return {**example, "video": framing.resize_bilinear(video, sides[0], sides[1], antialias=antialias)}


@step("tensor")
def letterbox_video(example: Example, *, size: int | Sequence[int] = 224, antialias: bool = False) -> Example:
    """Resizes to fit in a square or in (height, width), and pads with black."""
    return {**example, "video": framing.letterbox(example["video"], *height_and_width(size), antialias=antialias)}


@step("tensor", only="training")
def flip_segments(example: Example, *, seed: tf.Tensor, probability: float = 0.5) -> Example:
    """Mirrors each segment that `segment_video` has cut, with the given probability. For clips, see `flip_frames`."""
    if not is_on(probability):
        return example
    chosen = seeds.coin(seed, probability, shape=tf.shape(example["video"])[:-4])
    return {**example, "video": framing.flip_where(chosen, example["video"])}
