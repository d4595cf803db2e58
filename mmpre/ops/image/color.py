"""Colour jitter and greying, as torchvision defines them.

Frames are [..., H, W, 3] RGB: uint8, or floats in [0, 1]. The draws have some of the frames' leading axes, so one draw
can serve a clip, a segment or a single frame.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError

ADJUSTMENTS = ("brightness", "contrast", "saturation", "hue")
SKIP = -1
_GRAY_WEIGHTS = np.array([[0.2989, 0.587, 0.114]], np.float32)


class ColorDraws(NamedTuple):
    """What to do to each group of frames.

    Attributes:
        order: int32 [..., 4]. Positions in `ADJUSTMENTS`, in the order to apply them, or `SKIP`.
        amounts: float64 [..., 4]. In the order of `ADJUSTMENTS`: three factors, and a fraction of the hue circle.
        gray: bool [...]. Whether to grey the frames afterwards.
    """

    order: Any
    amounts: Any
    gray: Any


def draw_distortion(
    seed: Any, shape: Any = (), *, jitter_probability: float, gray_probability: float, strength: float = 1.0
) -> ColorDraws:
    """Draws an independent distortion for each place in `shape`."""
    if not 0 <= strength <= 2.5:
        raise ConfigError(f"The strength of colour jitter must be from 0 to 2.5, not {strength}.")
    each = tf.concat([tf.cast(shape, tf.int32), [len(ADJUSTMENTS)]], axis=0)
    low = np.array([max(0, 1 - 0.8 * strength)] * 3 + [-0.2 * strength])
    high = np.array([1 + 0.8 * strength] * 3 + [0.2 * strength])
    order = tf.argsort(seeds.uniform(seeds.fold(seed, "order"), shape=each))
    jitter = seeds.coin(seeds.fold(seed, "jitter"), jitter_probability, shape=each[:-1])
    return ColorDraws(
        order=tf.where(jitter[..., None], order, SKIP),
        amounts=low + (high - low) * seeds.uniform(seeds.fold(seed, "amounts"), shape=each),
        gray=seeds.coin(seeds.fold(seed, "gray"), gray_probability, shape=each[:-1]),
    )


def distort(frames: tf.Tensor, draws: ColorDraws) -> tf.Tensor:
    """Applies the draws. Each adjustment's result is clamped, and for uint8 truncated. Shape and dtype stay."""
    return _distort(frames, *draws, returns=tf.TensorSpec(frames.shape, frames.dtype))


@kernel("distort_color")
def _distort(frames: np.ndarray, order: np.ndarray, amounts: np.ndarray, gray: Any) -> np.ndarray:
    gray = np.asarray(gray)
    if not gray.any() and (order == SKIP).all():
        return frames
    result = buffers.empty(frames.shape, frames.dtype)
    canvas = _Canvas(frames.shape[-3:], whole_numbers=frames.dtype == np.uint8)
    for group in np.ndindex(gray.shape):
        steps = [(ADJUSTMENTS[step], float(amounts[group][step])) for step in order[group] if step != SKIP]
        if not steps and not gray[group]:
            result[group] = frames[group]
            continue
        for frame in np.ndindex(frames[group].shape[:-3]):
            canvas.pixels[...] = frames[group][frame]
            for name, amount in steps:
                canvas.adjust(name, amount)
            result[group][frame] = canvas.gray_pixels() if gray[group] else canvas.pixels
    return result


class _Canvas:
    """One float32 frame that is changed in place, so that the work stays in the processor's cache."""

    def __init__(self, shape: tuple[int, ...], *, whole_numbers: bool) -> None:
        self.pixels = buffers.empty(shape, np.float32)
        self._spare = buffers.empty(shape, np.float32)
        self._plane = buffers.empty(shape[:-1], np.float32)
        self._whole_numbers = whole_numbers

    def gray_pixels(self) -> np.ndarray:
        return cv2.cvtColor(self._gray(), cv2.COLOR_GRAY2RGB, dst=self._spare)

    def adjust(self, name: str, amount: float) -> None:
        if name == "hue":
            self._turn_hue(amount)
        elif name == "brightness":
            self.pixels *= amount
        else:
            other = self.gray_pixels() if name == "saturation" else np.float32(cv2.mean(self._gray())[0])
            other *= 1 - amount
            self.pixels *= amount
            self.pixels += other
        np.clip(self.pixels, 0, 255 if self._whole_numbers else 1, out=self.pixels)
        self._truncate(self.pixels)

    def _gray(self) -> np.ndarray:
        return self._truncate(cv2.transform(self.pixels, _GRAY_WEIGHTS, dst=self._plane))

    def _truncate(self, values: np.ndarray) -> np.ndarray:
        return np.trunc(values, out=values) if self._whole_numbers else values

    def _turn_hue(self, turns: float) -> None:
        cv2.cvtColor(self.pixels, cv2.COLOR_RGB2HSV, dst=self._spare)
        self._spare[..., 0] += 360 * (turns % 1)  # OpenCV takes degrees, and wraps those above 360.
        cv2.cvtColor(self._spare, cv2.COLOR_HSV2RGB, dst=self.pixels)
        if self._whole_numbers:
            self.pixels *= 255.999 / 255
