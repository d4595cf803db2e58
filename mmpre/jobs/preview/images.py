"""Turns a batch's normalised tensors back into pictures, by the settings of the steps that made them."""

import contextlib
from typing import Any

import einops
import numpy as np

from mmpre.jobs.preview.samples import Slot

# The built-in steps that give each feature its range, and the layout of those that have no such setting.
_FINISHING_STEPS = {
    "video": ("finish_video", "finish_crops", "normalize_video", "video_to_unit"),
    "image": ("finish_image", "resize_onto_canvas"),
    "images": ("decode_crops",),
}
_LEAST_SIDE = 8


def unpermuted(slot: Slot, key: str) -> np.ndarray:
    """Returns a feature with its axes as they were before `permute_streams`, if its pattern can be run backwards."""
    values = slot.features[key]
    if pattern := slot.settings("permute_streams").get(key):
        before, after = pattern.split("->")
        with contextlib.suppress(einops.EinopsError):
            return einops.rearrange(values, f"{after} -> {before}")
    return values


def channel_axis(shape: tuple[int, ...], layout: str = "") -> int | None:
    """Returns the axis, from the end, of a picture's three channels; or None if the shape is no picture's.

    `layout`, such as "cthw", decides between several axes of length 3.
    """
    stated = [layout.index("c") - len(layout)] if layout else []
    for axis in (*stated, -1, -3, -4):
        if len(shape) >= max(3, -axis) and shape[axis] == 3:
            sides = shape[-3:-1] if axis == -1 else shape[-2:]
            if min(sides) >= _LEAST_SIDE or axis in stated:
                return axis
    return None


def pictures(slot: Slot, key: str) -> np.ndarray | None:
    """Returns a feature as uint8 [..., H, W, 3], or None if it is absent or no picture."""
    if key not in slot.features:
        return None
    values = np.asarray(unpermuted(slot, key))
    layout = "cthw" if key == "video" and slot.settings("finish_crops") else ""
    axis = channel_axis(values.shape, slot.settings(*_FINISHING_STEPS.get(key, ())).get("layout", layout))
    if axis is None or values.dtype.kind not in "uif":
        return None
    return to_levels(slot, key, np.moveaxis(values, axis, -1))


def to_levels(slot: Slot, key: str, values: np.ndarray) -> np.ndarray:
    """Undoes the normalisation of the feature `key` on [..., 3]. If no built-in step says how, it shows the range."""
    if values.dtype == np.uint8:
        return values
    settings = slot.settings(*_FINISHING_STEPS.get(key, ()))
    if settings:
        return levels(values, settings.get("std", 1), settings.get("mean", 0))
    low, high = finite_range(values)
    return levels(values, 1, 0) if low >= 0 and high <= 1 else stretched(values, low, high)


def finite_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the least and the greatest finite value, or zeros if there is none."""
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def stretched(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Maps low..high to uint8."""
    scale = 1 / (high - low or 1)
    return levels(values, scale, -low * scale)


def levels(values: np.ndarray, scale: Any, shift: Any) -> np.ndarray:
    """Returns (values * scale + shift) * 255 as uint8, clipped, with NaN as 0. Each factor is one number or three."""
    out = np.empty(values.shape, np.uint8)
    for index in np.ndindex(values.shape[:-3]):  # A picture at a time keeps the temporaries small.
        unit = values[index].astype(np.float32) * np.float32(scale) + np.float32(shift)
        out[index] = np.fmin(np.fmax(unit * 255 + 0.5, 0), 255)
    return out
