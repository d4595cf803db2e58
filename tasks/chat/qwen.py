"""Qwen2-VL, Qwen2.5-VL and Qwen3-VL: patches at about the media's own size, and positions in three dimensions."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import cv2
import einops
import numpy as np

from mmpre.core import buffers
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import configurable
from mmpre.errors import ConfigError, DataError, check_choice
from mmpre.ops.image import resizing

from .frame_sampling import Timeline
from .models import ChatModel, Size, Visual

_START, _END = "<|vision_start|>", "<|vision_end|>"
_TYPES = {"image": 1, "video": 2}
_MOST_ELONGATED = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class Qwen(ChatModel):
    """See `qwen_vl`."""

    TOKENS: ClassVar[Mapping[str, str]] = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    PIXEL_KEYS: ClassVar[Mapping[str, str]] = {"image": "pixel_values", "video": "pixel_values_videos"}
    PIXEL_MACROS: ClassVar[Mapping[str, str]] = {"image": "MAX_PIXELS", "video": "MAX_FRAMES or VIDEO_MAX_PIXELS"}

    version: str
    patch_size: int
    merge_size: int
    temporal_patch_size: int
    min_pixels: int
    max_pixels: int
    video_min_pixels: int
    video_max_pixels: int
    max_video_tokens: int | None
    tokens_per_second: float

    @property
    def placeholders(self) -> dict[str, str]:
        framed = {_START + self.TOKENS["video"] + _END: "video"} if self.version == "3" else {}
        return framed | {token: kind for kind, token in self.TOKENS.items()}

    @property
    def channel_run(self) -> int:
        return self.temporal_patch_size * self.patch_size**2

    @property
    def _block(self) -> int:
        """The side of what one token sees."""
        return self.patch_size * self.merge_size

    def plan_image(self, size: Size, share: float) -> Visual:
        return self._visual("image", self._fitted(size, self.min_pixels, self.max_pixels, share), 1)

    def plan_video(self, timeline: Timeline, seconds: Sequence[float], share: float) -> Visual:
        depth, count, size = self.temporal_patch_size, len(seconds), timeline.size
        steps, most = -(-count // depth), self._video_budget(count)
        if self.version != "3":
            visual = self._visual("video", self._fitted(size, self.video_min_pixels, most, share), steps)
        else:
            if min(size) < self._block:
                size = int(size[0] * (self._block / min(size))), int(size[1] * (self._block / min(size)))
            visual = self._visual("video", self._fitted(size, self.video_min_pixels, most, share, steps * depth), steps)
            middles = ((seconds[at] + seconds[min(at + depth, count) - 1]) / 2 for at in range(0, count, depth))
            text = "".join(f"<{middle:.1f} seconds>{_START}{visual.text}{_END}" for middle in middles)
            visual = visual._replace(text=text, runs=[visual.runs[0] // steps] * steps)
        return visual._replace(seconds=seconds, step_seconds=depth / (count / timeline.count * timeline.fps))

    def _video_budget(self, frames: int) -> int:
        if self.max_video_tokens is None:
            return self.video_max_pixels
        cap, floor = self.max_video_tokens * self._block**2, int(self.video_min_pixels * 1.05)
        if self.version == "3":
            return max(min(cap, self.video_max_pixels // frames), floor) * frames
        return max(min(self.video_max_pixels, int(cap * 0.9) * self.temporal_patch_size // frames), floor)

    def _fitted(self, size: Size, least: float, most: float, share: float, frames: int = 1) -> Size:
        """Returns sides of whole blocks, such that this many frames have from `least` to `most` pixels in all."""
        (height, width), block = size, self._block
        if max(size) / min(size) > _MOST_ELONGATED:
            raise DataError(
                f"it has an image or a video of {width}x{height}, but the model takes none with one side over "
                f"{_MOST_ELONGATED} times the other. Crop or pad it"
            )
        blocks = [round(side / block) for side in size]
        area = frames * blocks[0] * blocks[1] * block**2
        if area > most:
            blocks = [max(1, math.floor(side / math.sqrt(frames * height * width / most) / block)) for side in size]
        elif area < least:
            blocks = [math.ceil(side * math.sqrt(least / (frames * height * width)) / block) for side in size]
        rows, columns = (max(1, math.floor(count * math.sqrt(share))) for count in blocks)
        return rows * block, columns * block

    def _visual(self, kind: str, size: Size, steps: int) -> Visual:
        grid = steps, size[0] // self.patch_size, size[1] // self.patch_size
        patches = math.prod(grid)
        return Visual(kind, self.TOKENS[kind], [patches // self.merge_size**2], [size], grid, patches)

    def pixel_shape(self, length: int) -> tuple[int, ...]:
        return length * self.merge_size**2, 3 * self.channel_run

    def write(self, out: np.ndarray, frames: Iterable[np.ndarray], visual: Visual) -> None:
        side, merge, depth = self.patch_size, self.merge_size, self.temporal_patch_size
        steps, rows, columns = visual.grid
        line = np.dtype((np.void, side))  # NumPy copies a patch's line much faster as one value.
        patches = out.view(line).reshape(steps, rows // merge, columns // merge, merge, merge, 3, depth, side)
        size = rows * side, columns * side
        planes = buffers.empty((3, *size), np.uint8)
        lines = planes.view(line).reshape(3, rows // merge, merge, side, columns // merge, merge)
        for place, frame in itertools.zip_longest(range(steps * depth), frames):
            if frame is not None:  # Else the last frame is repeated.
                cv2.split(resizing.resize_frame(frame, size, self.method), list(planes))
            patches[place // depth, ..., place % depth, :] = lines.transpose(1, 4, 2, 5, 0, 3)

    def read(self, units: np.ndarray, visual: Visual) -> list[np.ndarray]:
        side, merge = self.patch_size, self.merge_size
        sides = {
            "s": visual.grid[0],
            "r": visual.grid[1] // merge,
            "i": merge,
            "j": merge,
            "k": 3,
            "y": side,
            "x": side,
        }
        frames = einops.rearrange(units, "(s r c i j) (k t y x) -> (s t) (r i y) (c j x) k", **sides)
        return list(frames[: len(visual.seconds) or 1])

    def media_features(self, visuals: Sequence[Visual], length: int) -> dict[str, np.ndarray]:
        features: dict[str, np.ndarray] = {}
        for kind in _TYPES:
            grids = [visual.grid for visual in visuals if visual.kind == kind]
            features[f"{kind}_grid_thw"] = np.zeros((length, 3), np.int64)
            features[f"{kind}_grid_thw"][: len(grids)] = np.reshape(grids, (-1, 3))
        if self.version == "2.5":
            seconds = [visual.step_seconds for visual in visuals if visual.kind == "video"]
            features["second_per_grid_ts"] = np.pad(np.array(seconds, np.float32), (0, length - len(seconds)))
        return features

    def dummy_features(self, token_ids: Mapping[str, int]) -> dict[str, np.ndarray]:
        ids, grid = [token_ids[kind] for kind in _TYPES], [1, self.merge_size, self.merge_size]
        return {"dummy_input_ids": np.array(ids, np.int64), "dummy_grid_thw": np.array(grid, np.int64)}

    def token_features(self, length: int, starts: np.ndarray, visuals: Sequence[Visual]) -> dict[str, np.ndarray]:
        """`position_ids` is [length, 4]: the place in the text, then time, row and column."""
        types, positions = np.zeros(length, np.int64), np.tile(np.arange(length, dtype=np.int64)[:, None], 4)
        runs = [(visual, run) for visual in visuals for run in visual.runs]
        shifts = np.zeros(length + 1, np.int64)  # The tokens after a run go on from its largest position.
        for start, (visual, run) in zip(starts.tolist(), runs, strict=True):
            offsets = np.indices((run // math.prod(self._blocks(visual)), *self._blocks(visual))).reshape(3, -1).T
            if self.version == "2.5" and visual.kind == "video":  # In float32, as the model does it.
                interval = np.float32(self.tokens_per_second) * np.float32(visual.step_seconds)
                offsets[:, 0] = offsets[:, 0].astype(np.float32) * interval
            types[start : start + run], positions[start : start + run, 1:] = _TYPES[visual.kind], start + offsets
            shifts[start + run] = offsets.max() + 1 - run
        positions[:, 1:] += shifts[:-1].cumsum()[:, None]
        return {"position_ids": positions, "mm_token_type_ids": types}

    def _blocks(self, visual: Visual) -> Size:
        return visual.grid[1] // self.merge_size, visual.grid[2] // self.merge_size


@configurable
def qwen_vl(
    *,
    version: str = "2",
    patch_size: int = 14,
    merge_size: int = 2,
    temporal_patch_size: int = 2,
    min_pixels: int = 3136,
    max_pixels: int = 1003520,
    video_min_pixels: int = 100352,
    video_max_pixels: int = 602112,
    max_video_tokens: int | None = None,
    tokens_per_second: float = 4,
    method: str = "simd_bicubic",
) -> Qwen:
    """Returns Qwen-VL's way with images and videos, for the chat steps.

    Args:
        version: "2", "2.5" or "3".
        patch_size: A patch's side.
        merge_size: A token sees a square of this many patches a side.
        temporal_patch_size: The frames in a patch.
        min_pixels: An image's least area. A lower `max_pixels` lowers it too.
        max_pixels: Its largest.
        video_min_pixels: A frame's least area; in version 3, that of all frames together.
        video_max_pixels: The largest.
        max_video_tokens: Applies transformers' `cap_pixels_per_frame` with this value.
        tokens_per_second: In version 2.5, how far a second of video advances the positions.
        method: The filter that resizes.
    """
    fields = dict(locals())
    check_choice("version", version, ("2", "2.5", "3"))
    check_choice("method", method, resizing.METHODS)
    check_counts(**{name: value for name, value in fields.items() if name.endswith(("_size", "_pixels"))})
    check_counts(max_video_tokens=1 if max_video_tokens is None else max_video_tokens)
    if max_pixels < (least := (patch_size * merge_size) ** 2) or video_max_pixels < least:
        raise ConfigError(f"MAX_PIXELS and VIDEO_MAX_PIXELS are areas, of which one token takes {least}. Raise them.")
    least_areas: dict[str, Any] = {
        "min_pixels": min(min_pixels, max_pixels),
        "video_min_pixels": min(video_min_pixels, video_max_pixels),
    }
    return Qwen(**fields | least_areas)
