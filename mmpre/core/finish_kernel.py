"""Carries out a `Finish` on the host. Mixing is left out: a batch that is finished on the host is mixed afterwards."""

import json
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.finishing import FLAT, Finish, erase_boxes, shown_length
from mmpre.core.kernels import kernel


def write_finished(out: np.ndarray, finish: Finish, example: Mapping[str, np.ndarray]) -> None:
    """Carries out a `Finish` inside a kernel. `out` is the example's final array, C-contiguous."""
    if not out.size:
        return
    frames, inputs = example[finish.key], {name: example[key] for name, key in finish.inputs.items()}
    # OpenCV looks up integers of any width, so the floats go through as their bits.
    bits = np.dtype(f"i{finish.table.itemsize}")
    if finish.layout == FLAT and finish.fill is not None:  # Padding at the end is not worth looking up.
        stop = shown_length(inputs["shown"])
        if finish.fill == 0:
            buffers.clear(out[stop:])
        else:
            out[stop:] = finish.fill
        if not stop:
            return
        out, frames, inputs["shown"] = out[:stop], frames[:stop], inputs["shown"][:stop]
    if finish.layout == FLAT:
        _look_up_flat(out.view(bits), frames, finish.table.view(bits), finish.run)
    else:
        _look_up_frames(out.view(bits), frames, finish.table.view(bits), finish.layout, inputs.get("index"))
    if finish.fill is not None:
        out[~inputs["shown"]] = finish.fill
    if finish.erase_mode:
        clips = out.reshape(-1, *out.shape[-4:])
        erase_boxes(clips, finish.layout, inputs["erased_boxes"], finish.erase_mode, inputs["erase_seed"])


def _look_up_flat(out: np.ndarray, levels: np.ndarray, tables: np.ndarray, run: int) -> None:
    if run == 1:
        cv2.LUT(levels.reshape(1, -1, 3), np.ascontiguousarray(tables.T)[None], dst=out.reshape(1, -1, 3))
        return
    for channel, table in enumerate(tables):
        cv2.LUT(levels.reshape(-1, 3, run)[:, channel], table, dst=out.reshape(-1, 3, run)[:, channel])


def _look_up_frames(
    out: np.ndarray, frames: np.ndarray, tables: np.ndarray, layout: str, index: np.ndarray | None
) -> None:
    """Each frame is converted once, then copied to its other places."""
    if "t" not in layout:
        frames, layout = frames[..., None, :, :, :], f"t{layout}"
    length, height, width = frames.shape[-4:-1]
    frames = frames.reshape(-1, height, width, 3)
    index = np.arange(len(frames)).reshape(-1, length) if index is None else index
    sides = {"t": index.shape[1], "h": height, "w": width, "c": 3}
    places = out.reshape(len(index), *(sides[axis] for axis in layout))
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


def arguments(finish: Finish, features: Mapping[str, Any]) -> list[Any]:
    """Returns a `Finish` and its inputs as a kernel's arguments, which `from_arguments` takes."""
    return [finish.table, json.dumps(finish.options), *(features[key] for key in finish.inputs.values())]


def from_arguments(table: np.ndarray, options: str, *rest: Any) -> tuple[Finish, dict[str, Any], tuple[Any, ...]]:
    """Inside a kernel, returns the `Finish`, its inputs by their keys, and the arguments that follow those."""
    finish = Finish(table=table, **json.loads(options))
    return finish, dict(zip(finish.inputs.values(), rest, strict=False)), rest[len(finish.inputs) :]


@kernel("finish_frames")
def _finish(*given: Any) -> np.ndarray:
    finish, example, (frames,) = from_arguments(*given)
    example[finish.key] = frames
    out = buffers.empty(finish.shape_of(example), finish.table.dtype)
    write_finished(out, finish, example)
    return out


def apply_finish(example: Mapping[str, Any], finish: Finish) -> dict[str, Any]:
    """Finishes one example's frames now, rather than when its batch is stacked."""
    own = {key: tf.convert_to_tensor(example[key]) for key in (finish.key, *finish.inputs.values())}
    spec = tf.TensorSpec(finish.shape_of(own), finish.table.dtype)
    rest = {key: value for key, value in example.items() if key not in finish.inputs.values()}
    return {**rest, finish.key: _finish(*arguments(finish, own), own[finish.key], returns=spec)}
