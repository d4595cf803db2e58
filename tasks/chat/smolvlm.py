"""SmolVLM2 and Idefics3: square tiles of a fixed number of tokens. A frame of a video is one tile."""

import dataclasses
import datetime
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import cv2
import numpy as np
from num2words import num2words

from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import configurable
from mmpre.errors import ConfigError, DataError, check_choice
from mmpre.ops.image import resizing

from .frame_sampling import Timeline
from .models import ChatModel, Size, Visual

# The format in which SmolVLM2's processor writes any conversation that has a video, whatever the checkpoint's template.
VIDEO_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role.capitalize() }}:"
    "{{ '' if turn.content[0].type == 'image' else ' ' }}"
    "{% for part in turn.content %}{{ part.text if part.type == 'text' else '<' ~ part.type ~ '>' }}{% endfor %}"
    "<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt }}"
)

_IMAGE, _EDGE = "<image>", "<fake_token_around_image>"
_WHOLE = f"{_EDGE}<global-img>{_IMAGE}{_EDGE}"
_LONGEST_EDGE = 4096


@dataclasses.dataclass(frozen=True, kw_only=True)
class SmolVlm(ChatModel):
    """See `smolvlm`."""

    TOKENS: ClassVar[Mapping[str, str]] = {"image": _IMAGE, "video": _IMAGE}
    PIXEL_KEYS: ClassVar[Mapping[str, str]] = {"image": "pixel_values", "video": "pixel_values"}
    PIXEL_MACROS: ClassVar[Mapping[str, str]] = {"image": "LONGEST_EDGE", "video": "MAX_FRAMES"}

    tile_size: int
    tile_tokens: int
    longest_edge: int | None
    split_images: bool
    video_longest_edge: int | None

    @property
    def placeholders(self) -> dict[str, str]:
        return {_IMAGE: "image", "<video>": "video"}

    @property
    def channel_run(self) -> int:
        return self.tile_size**2

    def plan_image(self, size: Size, share: float) -> Visual:
        tile = self.tile_size
        sizes = [] if self.longest_edge is None else [_at_most(_with_long_side(size, self.longest_edge))]
        if share < 1:
            tiles = max(1, math.floor(max([size, *sizes][-1]) * math.sqrt(share) / tile))
            sizes = [_with_long_side(size, tiles * tile)]
        rows, columns = self._tiling([size, *sizes][-1]) if self.split_images else (1, 1)
        sizes.append((rows * tile, columns * tile))
        if rows * columns == 1:
            return Visual("image", _WHOLE, [self.tile_tokens], sizes, (1, 1, 1), 1)
        lines = ("".join(f"{_EDGE}<row_{r + 1}_col_{c + 1}>{_IMAGE}" for c in range(columns)) for r in range(rows))
        text, count = "\n".join([*lines, "", _WHOLE]), rows * columns + 1
        return Visual("image", text, [self.tile_tokens] * count, sizes, (1, rows, columns), count)

    def _tiling(self, size: Size) -> Size:
        (height, width), tile = size, self.tile_size
        count = math.ceil(max(size) / tile)
        other = int(count * tile / (width / height) if width >= height else count * tile * (width / height))
        across = max(1, math.ceil(other / tile))
        return (across, count) if width >= height else (count, across)

    def plan_video(self, timeline: Timeline, seconds: Sequence[float], share: float) -> Visual:
        if self.video_longest_edge is None:
            raise DataError("it has a video, but the model takes only images. Remove the row, or use SmolVLM2")
        count, duration = len(seconds), datetime.timedelta(seconds=int(timeline.duration_seconds))
        frames = "".join(f"\nFrame from {int(each // 60):02}:{int(each % 60):02}:{_WHOLE}" for each in seconds)
        text = f"You are provided the following series of {num2words(count)} frames from a {duration} [H:MM:SS] video."
        enlarged = _with_long_side(timeline.size, min(self.video_longest_edge, _LONGEST_EDGE))
        sizes, runs = [enlarged, (self.tile_size, self.tile_size)], [self.tile_tokens] * count
        return Visual("video", f"{text}\n{frames}\n\n", runs, sizes, (count, 1, 1), count, seconds)

    def pixel_shape(self, length: int) -> tuple[int, ...]:
        # At least two tokens stand before each tile's own.
        return max(1, length // (self.tile_tokens + 2)), 3, self.tile_size, self.tile_size

    def write(self, out: np.ndarray, frames: Iterable[np.ndarray], visual: Visual) -> None:
        tile, (_, rows, columns) = self.tile_size, visual.grid
        if rows * columns == 1:
            for frame, place in zip(frames, out, strict=True):
                cv2.split(resize_in_turn(frame, visual.sizes, self.method), list(place))
            return
        (image,) = frames
        tiles = resize_in_turn(image, visual.sizes, self.method).reshape(rows, tile, columns, tile, 3)
        for (row, column), place in zip(np.ndindex(rows, columns), out, strict=False):
            cv2.split(tiles[row, :, column], list(place))
        cv2.split(resize_in_turn(image, [*visual.sizes, (tile, tile)], self.method), list(out[-1]))

    def read(self, units: np.ndarray, visual: Visual) -> list[np.ndarray]:
        return list(units.transpose(0, 2, 3, 1))

    def media_features(self, visuals: Sequence[Visual], length: int) -> dict[str, np.ndarray]:
        return {"tile_mask": np.arange(self.pixel_shape(length)[0]) < sum(visual.units for visual in visuals)}

    def dummy_features(self, token_ids: Mapping[str, int]) -> dict[str, np.ndarray]:
        return {"dummy_input_ids": np.full(self.tile_tokens, token_ids["image"], np.int64)}


def resize_in_turn(frame: np.ndarray, sizes: Sequence[Size], method: str) -> np.ndarray:
    """Resizes uint8 [H, W, 3] to each of `sizes` in turn, but without the large steps that leave no trace."""
    heights, widths = (_steps_that_matter(sides) for sides in zip(frame.shape[:2], *sizes, strict=True))
    for width in widths[:-1]:
        frame = resizing.resize_frame(frame, (len(frame), width), method)
    for height in heights:
        frame = resizing.resize_frame(frame, (height, widths[-1]), method)
    return frame


def _steps_that_matter(sides: Sequence[int]) -> list[int]:
    """Returns the lengths to take one axis through. A resize blurs only detail that is near the finest it can hold.

    So a step is left out where the source, or else the result, has at most half the pixels of all its neighbours.
    """
    first, *between, last = (side for side, _ in itertools.groupby(sides)) if len({*sides}) > 1 else (sides[0],) * 2
    if 2 * first <= min([*between, last]) or 2 * last <= min([first, *between]):
        return [last]
    coarse = [side for side in between if side < 2 * min(first, last)]
    return [*(coarse or [min(side, 2 * max(first, last)) for side in between[:1]]), last]


def _with_long_side(size: Size, side: int) -> Size:
    """The other side becomes even. The order of the divisions is the processor's, as it decides a pixel."""
    height, width = size
    other = int(side / (width / height) if width >= height else side * (width / height))
    other = max(1, other + other % 2)
    return (other, side) if width >= height else (side, other)


def _at_most(size: Size) -> Size:
    (height, width), side = size, _LONGEST_EDGE
    if max(size) <= side:
        return size
    other = max(1, int(side / (width / height) if width >= height else side * (width / height)))
    return (other, side) if width >= height else (side, other)


@configurable
def smolvlm(
    *,
    tile_size: int = 512,
    tile_tokens: int = 64,
    longest_edge: int | None = 2048,
    split_images: bool = True,
    video_longest_edge: int | None = 2048,
    method: str = "simd_lanczos",
) -> SmolVlm:
    """Returns the way of SmolVLM2 and Idefics3 with images and videos, for the chat steps.

    Args:
        tile_size: A tile's side.
        tile_tokens: Its tokens.
        longest_edge: An image is first resized to this. None keeps its size.
        split_images: Whether it is cut into tiles, beside one that shows it whole.
        video_longest_edge: A frame is resized by way of this. None if the model takes no video.
        method: The filter that resizes.
    """
    fields = dict(locals())
    check_choice("method", method, resizing.METHODS)
    check_counts(tile_size=tile_size, tile_tokens=tile_tokens)
    check_counts(**{name: value for name, value in fields.items() if name.endswith("_edge") and value is not None})
    if not isinstance(split_images, bool):
        raise ConfigError(f"SPLIT_IMAGES must be True or False, not {split_images!r}.")
    return SmolVlm(**fields)
