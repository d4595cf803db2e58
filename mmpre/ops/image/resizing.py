"""Resizing. A published model depends on one library's resize to the last level, so methods are named after libraries.

- "opencv": bilinear, in fixed point for uint8, not antialiased.
- "torch": bilinear in float32, not antialiased. For uint8 it is a level away from OpenCV's in many pixels.
- "pillow" (bilinear), "pillow_bicubic", "pillow_lanczos": antialiased, for uint8 only. Also "pillow_nearest".
- "simd_bilinear", "simd_bicubic", "simd_lanczos": Pillow's filters by fast_image_resize, five times as fast. They
  differ from Pillow's results by rounding, about 0.2 levels on average. On Linux on ARM, Pillow stands in.
- "tensorflow_bilinear" and the other filters of `tf.image.resize`: antialiased, in float32, for tensors only.
"""

from typing import Any

import cv2
import numpy as np
import tensorflow as tf
from PIL import Image

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, check_choice

try:
    import cykooz_resizer
except ImportError:  # It has no build for Linux on ARM.
    cykooz_resizer = None  # type: ignore[assignment]

# The library's name for each filter, and the method that stands in for it.
_SIMD_FILTERS = {
    "simd_bilinear": ("bilinear", "pillow"),
    "simd_bicubic": ("catmull_rom", "pillow_bicubic"),
    "simd_lanczos": ("lanczos3", "pillow_lanczos"),
}
_PILLOW_FILTERS = {
    "pillow": Image.Resampling.BILINEAR,
    "pillow_bicubic": Image.Resampling.BICUBIC,
    "pillow_lanczos": Image.Resampling.LANCZOS,
    "pillow_nearest": Image.Resampling.NEAREST,
}
METHODS = ("opencv", *_PILLOW_FILTERS, *_SIMD_FILTERS, "torch")  # Those that also work inside a kernel.
TENSORFLOW_FILTERS = ("area", "bicubic", "bilinear", "gaussian", "lanczos3", "lanczos5", "mitchellcubic", "nearest")


def resize(frames: Any, height: Any, width: Any, *, method: str) -> tf.Tensor:
    """Resizes uint8 or floats [..., H, W, 3] to [..., height, width, 3] of the same dtype. Levels are rounded."""
    check_choice("resize method", method, [*METHODS, *(f"tensorflow_{name}" for name in TENSORFLOW_FILTERS)])
    frames = tf.convert_to_tensor(frames)
    if method in (*_PILLOW_FILTERS, *_SIMD_FILTERS) and frames.dtype != tf.uint8:
        raise ConfigError(f"The method {method!r} resizes uint8, not {frames.dtype.name}. Resize before normalising.")
    shape = [*frames.shape[:-3], *map(tf.get_static_value, (height, width)), frames.shape[-1]]
    if method in METHODS:
        return _resize(frames, height, width, method, returns=tf.TensorSpec(shape, frames.dtype))

    def resize_one(frame: tf.Tensor) -> tf.Tensor:
        resized = tf.image.resize(frame, [height, width], method.removeprefix("tensorflow_"), antialias=True)
        return (
            tf.cast(resized, frame.dtype)
            if frame.dtype.is_floating
            else tf.saturate_cast(tf.round(resized), frame.dtype)
        )

    if frames.shape.rank == 3:
        return resize_one(frames)
    # Frame by frame, so that the clip is never held as float32.
    sides = tf.shape(frames)
    resized = tf.map_fn(resize_one, tf.reshape(frames, [-1, sides[-3], sides[-2], sides[-1]]))
    return tf.ensure_shape(tf.reshape(resized, tf.concat([sides[:-3], [height, width, sides[-1]]], axis=0)), shape)


def resize_frame(frame: np.ndarray, size: tuple[int, int], method: str, out: np.ndarray | None = None) -> np.ndarray:
    """Resizes one [H, W, 3] array to (height, width) by one of METHODS. `out`, if given, may hold the result."""
    if frame.shape[:2] == size:
        return frame
    if method in _SIMD_FILTERS:
        return _resize_with_simd(frame, size, method)
    if method in _PILLOW_FILTERS:
        return np.asarray(Image.fromarray(frame).resize(size[::-1], _PILLOW_FILTERS[method]))
    if method == "opencv" or frame.dtype == np.float32:
        return cv2.resize(frame, size[::-1], dst=out, interpolation=cv2.INTER_LINEAR)
    floats = buffers.empty(frame.shape, np.float32)
    floats[...] = frame
    resized = resize_frame(floats, size, method, buffers.empty((*size, frame.shape[-1]), np.float32))
    out = buffers.empty(resized.shape, frame.dtype) if out is None else out
    out[...] = np.rint(resized, out=resized) if frame.dtype == np.uint8 else resized
    return out


def _resize_with_simd(frame: np.ndarray, size: tuple[int, int], method: str) -> np.ndarray:
    name, stand_in = _SIMD_FILTERS[method]
    # Overshoots are clipped after each axis, so where a filter has any, the width comes first, as in torchvision.
    heights = [size[0]] if method == "simd_bilinear" else [len(frame), size[0]]
    if cykooz_resizer is None:
        return resize_frame(resize_frame(frame, (heights[0], size[1]), stand_in), size, stand_in)
    rgb, resizer = cykooz_resizer.PixelType.U8x3, cykooz_resizer.Resizer()
    options = cykooz_resizer.ResizeOptions(cykooz_resizer.ResizeAlg.convolution(cykooz_resizer.FilterType[name]))
    image = cykooz_resizer.ImageData(frame.shape[1], frame.shape[0], rgb, frame.tobytes())
    for height in heights:
        source, image = image, cykooz_resizer.ImageData(size[1], height, rgb)
        resizer.resize(source, image, options)
    return np.frombuffer(image.get_buffer(), np.uint8).reshape(*size, 3)


@kernel("resize")
def _resize(frames: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    if frames.shape[-3:-1] == (height, width):
        return frames
    shape = (*frames.shape[:-3], height, width, frames.shape[-1])
    if not frames.size:
        return buffers.zeros(shape, frames.dtype)
    out = buffers.empty(shape, frames.dtype)
    for index in np.ndindex(frames.shape[:-3]):
        out[index] = resize_frame(frames[index], (height, width), method, out[index])
    return out
