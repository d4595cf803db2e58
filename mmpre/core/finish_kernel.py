"""Carries out a `Finish` on the host."""

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.finishing import Finish, final_shape
from mmpre.core.kernels import kernel


def write_finished(out: np.ndarray, frames: np.ndarray, table: np.ndarray, layout: str, index: np.ndarray) -> None:
    """Carries out a `Finish` inside a kernel. Each frame is converted once, then copied to its other places.

    Args:
        out: The example's final array, C-contiguous.
        frames: uint8 [..., T, H, W, 3], or one image.
        table: [3, 256], in the dtype of `out`.
        layout: The order of the last axes of `out`.
        index: int32 [S, L], or empty to take the frames as they stand.
    """
    if not out.size:
        return
    if "t" not in layout:
        frames, layout = frames[None], f"t{layout}"
    length, height, width = frames.shape[-4:-1]
    frames = frames.reshape(-1, height, width, 3)
    index = index if index.size else np.arange(len(frames)).reshape(-1, length)
    # OpenCV looks up integers of any width, so the floats go through as their bits.
    bits = np.dtype(f"i{table.itemsize}")
    tables, sides = table.view(bits), {"t": index.shape[1], "h": height, "w": width, "c": 3}
    places = out.view(bits).reshape(len(index), *(sides[axis] for axis in layout))
    places = places.swapaxes(1, 2) if layout == "cthw" else places
    interleaved = np.ascontiguousarray(tables.T)[None]
    planes, rows = list(buffers.empty((3, height, width), np.uint8)), list(tables)
    converted: dict[int, np.ndarray] = {}
    for segment, numbers in zip(places, index.clip(0, len(frames) - 1).tolist(), strict=True):
        for place, number in zip(segment, numbers, strict=True):
            if number in converted:
                place[...] = converted[number]
            elif layout == "thwc":
                cv2.LUT(frames[number], interleaved, dst=place)
            else:
                cv2.split(frames[number], planes)
                for plane, levels, finished in zip(planes, rows, place, strict=True):
                    cv2.LUT(plane, levels, finished)
            converted[number] = place


@kernel("finish_frames")
def _finish(frames: np.ndarray, table: np.ndarray, layout: str, index: np.ndarray) -> np.ndarray:
    out = buffers.empty(final_shape(frames.shape, index.shape, layout), table.dtype)
    write_finished(out, frames, table, layout, index)
    return out


def finish_frames(frames: tf.Tensor, finish: Finish, index: tf.Tensor | None = None) -> tf.Tensor:
    """Carries out a `Finish` on one example's uint8 [..., T, H, W, 3]."""
    frames = tf.convert_to_tensor(frames)
    index = tf.zeros([0], tf.int32) if index is None else tf.convert_to_tensor(index)
    spec = tf.TensorSpec(final_shape(frames.shape, index.shape, finish.layout), finish.table.dtype)
    return _finish(frames, finish.table, finish.layout, index, returns=spec)
