"""The two uint8 resizes that published recipes depend on to the last level."""

from typing import Any

import cv2
import numpy as np
import tensorflow as tf
from PIL import Image

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import check_choice

# Both are bilinear. OpenCV's is plain; Pillow's is antialiased.
METHODS = ("opencv", "pillow")


def resize_frame(frame: np.ndarray, size: tuple[int, int], method: str, out: np.ndarray | None = None) -> np.ndarray:
    """Resizes one uint8 [H, W, 3] array to (height, width), inside a kernel. `out`, if given, may hold the result."""
    if frame.shape[:2] == size:
        return frame
    if method == "opencv":
        return cv2.resize(frame, size[::-1], dst=out, interpolation=cv2.INTER_LINEAR)
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))


@kernel("resize_uint8")
def _resize(frames: np.ndarray, height: int, width: int, method: str) -> np.ndarray:
    if frames.shape[-3:-1] == (height, width):
        return frames
    out = buffers.empty((*frames.shape[:-3], height, width, 3), np.uint8)
    for index in np.ndindex(frames.shape[:-3]):
        out[index] = resize_frame(frames[index], (height, width), method, out[index])
    return out


def resize_uint8(frames: tf.Tensor, height: Any, width: Any, *, method: str) -> tf.Tensor:
    """Resizes uint8 [..., H, W, 3] to [..., height, width, 3], exactly as the library named by `method` does."""
    check_choice("resize method", method, METHODS)
    frames = tf.convert_to_tensor(frames)
    sides = [side if isinstance(side, int) else None for side in (height, width)]
    return _resize(frames, height, width, method, returns=tf.TensorSpec([*frames.shape[:-3], *sides, 3], tf.uint8))
