"""Resizing arrays. A published model depends on one library's resize to the last level, so methods bear their names.

- "opencv": bilinear, in fixed point for uint8, not antialiased.
- "torch": bilinear in float32, not antialiased. For uint8 it is a level away from OpenCV's in many pixels.
- "pillow" (bilinear), "pillow_bicubic", "pillow_lanczos": antialiased, for uint8 only. Also "pillow_nearest".
- "simd_bilinear", "simd_bicubic", "simd_lanczos": Pillow's filters by fast_image_resize, five times as fast. They
  differ from Pillow's results by rounding, about 0.2 levels on average. On Linux on ARM, Pillow stands in.
- ANTIALIASED: what `Clip.frames` does to frames that FFmpeg does not decode. Recipes cannot choose it.
"""

import cv2
import numpy as np
from PIL import Image

from mmpre.core import buffers

try:
    import cykooz_resizer
except ImportError:  # It has no build for Linux on ARM.
    cykooz_resizer = None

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
UINT8_METHODS = (*_PILLOW_FILTERS, *_SIMD_FILTERS)
METHODS = ("opencv", *UINT8_METHODS, "torch")
ANTIALIASED = "opencv_area"


def resize_frame(frame: np.ndarray, size: tuple[int, int], method: str, out: np.ndarray | None = None) -> np.ndarray:
    """Resizes [H, W, 3] or [H, W] to (height, width). `out`, if given, may hold the result."""
    if frame.shape[:2] == size:
        return frame
    if method in _SIMD_FILTERS:
        return _resize_with_simd(frame, size, method)
    if method in _PILLOW_FILTERS:
        return np.asarray(Image.fromarray(frame).resize(size[::-1], _PILLOW_FILTERS[method]))
    if method == ANTIALIASED:
        shrinks = size[0] < frame.shape[0] or size[1] < frame.shape[1]
        return cv2.resize(frame, size[::-1], dst=out, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR)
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
