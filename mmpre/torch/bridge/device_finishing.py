"""Carries out a `Finish` on a batch of PyTorch tensors, wherever they lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mmpre.core.finishing import FLAT, Finish, erase_boxes, shown_length


def finish_batch(pixels: torch.Tensor, finish: Finish, table: torch.Tensor, inputs: Mapping[str, Any]) -> torch.Tensor:
    """Returns a batch's uint8 pixels in their final form.

    Args:
        pixels: The feature `finish.key`.
        finish: What is left to do.
        table: `finish.table`, on the device.
        inputs: The features of `finish.inputs`, by its names: "index" as a tensor, the rest as arrays.
    """
    index = inputs.get("index")
    if finish.layout == FLAT and finish.fill is not None:
        return _finish_padded(pixels, finish, table, inputs["shown"])
    out = table.new_empty(finish.shape_of({finish.key: pixels, finish.index_key or "": index}, 1))
    if finish.layout == FLAT:
        for levels, place in zip(pixels, out, strict=True):
            _look_up(levels.reshape(-1, 3, finish.run), 1, table, place)
    elif "t" in finish.layout:
        _look_up_clips(pixels, index, table, finish.layout, out)
    else:  # The batch of images passes for one clip.
        _look_up_clips(pixels.flatten(0, -4)[None], None, table, f"t{finish.layout}", out.flatten(0, -4)[None])
    if finish.fill is not None:
        _fill(out, inputs["shown"], finish.fill)
    if finish.erase_mode:
        _erase(out, finish, inputs["erased_boxes"], inputs["erase_seed"])
    if finish.mixes:
        _mix(out.movedim(-1, 1) if finish.layout == "thwc" else out, inputs["mix_blend"], inputs["mix_boxes"])
    return out


def _finish_padded(pixels: torch.Tensor, finish: Finish, table: torch.Tensor, shown: np.ndarray) -> torch.Tensor:
    """Looks up no padding at an example's end, of which there may be far more than pixels."""
    fill = finish.fill or 0.0
    if pixels.is_cpu and not fill:  # NumPy's zeros take no memory until they are written to.
        out = torch.from_numpy(np.zeros(pixels.shape, f"i{table.element_size()}")).view(table.dtype)
    else:
        out = table.new_full(pixels.shape, fill)
    for levels, place, own in zip(pixels, out, shown, strict=True):
        stop = shown_length(own)
        _look_up(levels[:stop].reshape(-1, 3, finish.run), 1, table, place[:stop])
        _fill(place[:stop], own[:stop], fill)
    return out


def _fill(out: torch.Tensor, shown: np.ndarray, fill: float) -> None:
    if not shown.all():
        hidden = torch.from_numpy(~shown).to(out.device, non_blocking=True)
        out.masked_fill_(hidden.reshape(*shown.shape, *[1] * (out.ndim - shown.ndim)), fill)


def _look_up(levels: torch.Tensor, channel_axis: int, table: torch.Tensor, out: torch.Tensor) -> None:
    """It only copies values, so bits are kept. The positions take four bytes for each level, so give it few."""
    offsets = torch.arange(0, 768, 256, dtype=torch.int32, device=table.device)
    positions = levels.contiguous() + offsets.reshape(3, *[1] * (levels.ndim - 1 - channel_axis))
    torch.index_select(table.view(-1), 0, positions.view(-1), out=out.view(-1))


def _look_up_clips(
    frames: torch.Tensor, index: torch.Tensor | None, table: torch.Tensor, layout: str, out: torch.Tensor
) -> None:
    order, channel_axis = ["thwc".index(axis) for axis in layout], layout.index("c")
    if index is None:
        for clip, place in zip(frames.flatten(0, -5), out.flatten(0, -5), strict=True):
            _look_up(clip.permute(order), channel_axis, table, place)
        return
    values = table.new_empty(frames[0].permute(order).shape)
    for clip, segments, places in zip(frames, index.clamp(0, frames.shape[1] - 1), out, strict=True):
        _look_up(clip.permute(order), channel_axis, table, values)
        for numbers, place in zip(segments, places, strict=True):
            torch.index_select(values, layout.index("t"), numbers, out=place)


def _erase(clips: torch.Tensor, finish: Finish, boxes: np.ndarray, seeds: np.ndarray) -> None:
    """The noise comes from NumPy on the host, so that it is the same as without `compact`."""

    def convert(noise: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(noise).to(clips.device, non_blocking=True)

    examples = clips.view(-1, boxes.shape[1], *clips.shape[-4:])
    stride = len(boxes) // len(examples)  # Once an example's repeats are slots, each has a copy of its features.
    for example, own_boxes, seed in zip(examples, boxes[::stride], seeds[::stride], strict=True):
        erase_boxes(example, finish.layout, own_boxes, finish.erase_mode, seed, convert)


def _mix(clips: torch.Tensor, blend: np.ndarray, boxes: np.ndarray) -> None:
    """Mixes [B, ..., H, W] in place, a pair at a time."""

    def taken(own: int, partner: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the part of a clip that changes, and its new values."""
        if blend[own] < 1:
            return clips[own], torch.lerp(clips[partner].float(), clips[own].float(), float(blend[own]))
        top, left, height, width = boxes[own].tolist()
        place, values = (clips[each, ..., top : top + height, left : left + width] for each in (own, partner))
        return place, values.clone()

    for first in range(len(clips) // 2):
        last = len(clips) - 1 - first
        for place, values in (taken(first, last), taken(last, first)):
            place.copy_(values)
