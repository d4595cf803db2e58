"""Turns a batch's normalised tensors back into images, by their feature info."""

import contextlib
from typing import Any

import cv2
import einops
import numpy as np
from PIL import ImageColor

from mmpre.jobs.preview.slots import Slot
from mmpre.media.scaling import resize_frame

_MIN_SIDE = 8


def unpermuted(slot: Slot, key: str) -> np.ndarray:
    """Returns a feature with its axes as they were before any permutation, if its pattern can be run backwards."""
    values = slot.features[key]
    if pattern := slot.info(key).permutation:
        before, after = pattern.split("->")
        with contextlib.suppress(einops.EinopsError):
            return einops.rearrange(values, f"{after} -> {before}")
    return values


def channel_axis(shape: tuple[int, ...], layout: str = "") -> int | None:
    """Returns the axis, from the end, of an image's three channels; or None if the shape is no image's.

    `layout`, such as "cthw", decides between several axes of length 3.
    """
    stated = [layout.index("c") - len(layout)] if "c" in layout else []
    for axis in (*stated, -1, -3, -4):
        if len(shape) >= max(3, -axis) and shape[axis] == 3:
            sides = shape[-3:-1] if axis == -1 else shape[-2:]
            if min(sides) >= _MIN_SIDE or axis in stated:
                return axis
    return None


def frame_axes(slot: Slot, key: str) -> int | None:
    """Returns how many axes a feature has before those of its images, or None if it is absent or holds no images."""
    values = np.asarray(unpermuted(slot, key) if key in slot.features else 0)
    fits = values.dtype.kind in "uif" and channel_axis(values.shape, slot.info(key).layout) is not None
    return values.ndim - 3 if fits and slot.info(key).modality != "spectrogram" else None


def is_image(slot: Slot, key: str) -> bool:
    return frame_axes(slot, key) == 0


def to_images(slot: Slot, key: str) -> np.ndarray:
    """Returns a feature that has `frame_axes` as uint8 [..., H, W, 3]."""
    values = np.asarray(unpermuted(slot, key))
    return to_levels(slot, key, np.moveaxis(values, channel_axis(values.shape, slot.info(key).layout) or -1, -1))


def to_levels(slot: Slot, key: str, values: np.ndarray) -> np.ndarray:
    """Undoes the normalisation of the feature `key` on [..., 3]. If no step says how, it shows the range."""
    if values.dtype == np.uint8:
        return values
    if (info := slot.info(key)).std is not None:
        return levels(values, info.std, 0 if info.mean is None else info.mean)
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
    for index in np.ndindex(values.shape[:-3]):  # An image at a time keeps the temporaries small.
        unit = values[index].astype(np.float32) * np.float32(scale) + np.float32(shift)
        out[index] = np.fmin(np.fmax(unit * 255 + 0.5, 0), 255)
    return out


def fitted(mask: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Stretches a mask of any size over the image: float32 [H, W] in 0..1."""
    return resize_frame(mask.astype(np.float32), image.shape[:2], "pillow_nearest").clip(0, 1)


def outlined(image: np.ndarray, mask: np.ndarray, tint: str) -> np.ndarray:
    contours, _ = cv2.findContours((mask >= 0.5).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(image, contours, -1, ImageColor.getrgb(tint), 1 + max(image.shape) // 600)
