"""Steps that resize a decoded video or image, [..., H, W, 3]."""

from collections.abc import Sequence

from mmpre.core.steps import Example, step
from mmpre.ops.image import framing, geometry, resizing
from mmpre.ops.image.geometry import height_and_width
from mmpre.preprocessors.expectations import evaluate_statically, length_of


@step("tensor")
def resize_video(
    example: Example, *, size: int | Sequence[int] = 224, antialias: bool = False, key: str = "video"
) -> Example:
    """Resizes bilinearly, with or without `antialias`. One number as `size` is the short side."""
    video, sides = example[key], height_and_width(size)
    if isinstance(size, int):
        old = (length_of(video, -3), length_of(video, -2))
        sides = evaluate_statically(lambda height, width: geometry.short_side_size([height, width], size), *old)
    return {**example, key: resizing.resize(video, sides[0], sides[1], method=framing.bilinear(antialias))}


@step("tensor")
def letterbox_video(
    example: Example, *, size: int | Sequence[int] = 224, antialias: bool = False, key: str = "video"
) -> Example:
    """Resizes to fit in `size`, with or without `antialias`, and pads with black."""
    return {**example, key: framing.letterbox(example[key], *height_and_width(size), antialias=antialias)}
