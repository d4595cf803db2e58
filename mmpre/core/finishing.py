"""How uint8 frames become the tensor that a model takes, as data that needs no TensorFlow.

A recipe's last steps on pixels are described rather than done, so that they can happen wherever it is cheapest: on the
host while the batch is stacked, or on the trainer's device when the stream is compact.
"""

import base64
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (It gives NumPy the dtype "bfloat16".)
import numpy as np

FLAT = "flat"


@dataclasses.dataclass(frozen=True, eq=False)
class Finish:
    """Turns one example's feature `key`, uint8 [..., T, H, W, 3], into its final form.

    1. If `index_key` is set, that feature, int32 [S, L], picks frames: [T, H, W, 3] becomes [S, L, H, W, 3].
    2. Value v of channel c becomes `table[c, v]`.
    3. The last axes are put in the order of `layout`.
    4. Padding is filled, boxes are erased, and the clips of a batch are mixed, as far as the attributes ask for that.

    The features that these read are then dropped. In a batch with no valid slot the result is zeros.

    Attributes:
        key: The feature that holds the frames.
        table: [3, 256], in the final dtype.
        layout: "tchw", "cthw" or "thwc"; "chw" or "hwc" for one image, [H, W, 3]; or "flat" for values that are in
            their final places already, such as a list of patches.
        index_key: The feature that lists each segment's frames, if segments overlap or are cut this late.
        run: For "flat": value i of the last axis is of the channel `i // run % 3`.
        fill: What the result is wherever `KEY_shown`, bool over its leading axes, is false.
        erase_mode: How to fill `KEY_erased_boxes`, with `KEY_erase_seed`. See `erase_boxes`.
        mixes: Whether clip j of a batch of B has the weight `KEY_mix_blend[j]` against clip B - 1 - j, or else takes
            the box `KEY_mix_boxes[j]` from it.
    """

    key: str
    table: np.ndarray
    layout: str
    index_key: str | None = None
    run: int = 1
    fill: float | None = None
    erase_mode: str = ""
    mixes: bool = False

    @property
    def inputs(self) -> dict[str, str]:
        """The further features that it reads, by what they are for."""
        used = {"shown": self.fill is not None, "erased_boxes": self.erase_mode, "erase_seed": self.erase_mode}
        used |= {"mix_blend": self.mixes, "mix_boxes": self.mixes}
        index = {"index": self.index_key} if self.index_key else {}
        return index | {name: f"{self.key}_{name}" for name, is_used in used.items() if is_used}

    def shape_of(self, example: Mapping[str, Any], batch_axes: int = 0) -> tuple[Any, ...]:
        """Returns the finished shape, given an example, or a batch, of anything that has shapes."""
        shape = tuple(example[self.key].shape)
        if self.layout == FLAT:
            return shape
        if self.index_key:
            shape = (*example[self.index_key].shape, *shape[batch_axes + 1 :])
        sides = dict(zip(reversed("thwc"), reversed(shape), strict=False))
        return (*shape[: -len(self.layout)], *(sides[axis] for axis in self.layout))

    @property
    def options(self) -> dict[str, Any]:
        """All but the table, less the options that the first release lacked if they are not used."""
        fields = dataclasses.fields(self)
        later = {each.name: value for each in fields[4:] if (value := getattr(self, each.name)) != each.default}
        return {"key": self.key, "layout": self.layout, "index_key": self.index_key, **later}

    def to_json(self) -> dict[str, Any]:
        """Returns the description as plain data, with the table's exact bits."""
        table = {"dtype": self.table.dtype.name, "base64": base64.b64encode(self.table.tobytes()).decode()}
        return {**self.options, "table": table}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finish":
        """Inverts `to_json`."""
        table = np.frombuffer(base64.b64decode(data["table"]["base64"]), data["table"]["dtype"]).reshape(3, 256)
        return cls(**{**data, "table": table.copy()})


# What a step that names `unfinished` is given. In a compact stream, the features that are still uint8, each with its
# `Finish`; otherwise None.
Unfinished = Mapping[str, Finish] | None


def erase_boxes(
    clips: Any, layout: str, boxes: np.ndarray, mode: str, seed: np.ndarray, convert: Callable[[Any], Any] = np.asarray
) -> None:
    """Fills boxes of one example's normalised clips, in place.

    Args:
        clips: [R, *layout], an array or a PyTorch tensor.
        layout: The order of a clip's axes.
        boxes: int32 [R, T, n, 4]: (top, left, height, width). An empty one erases nothing.
        mode: The fill is 0 ("const"), or standard normal noise that is new in each frame: one value for each channel
            ("rand") or for each element ("pixel").
        seed: int64 [2].
        convert: Makes the noise into what `clips` can be assigned.
    """
    random = np.random.default_rng(np.asarray(seed, np.int64).view(np.uint64))
    for clip, frame, box in np.argwhere(boxes[..., 2:].all(axis=-1)).tolist():
        top, left, height, width = boxes[clip, frame, box].tolist()
        place = {"c": slice(None), "t": frame, "h": slice(top, top + height), "w": slice(left, left + width)}
        erased = clips[(clip, *(place[axis] for axis in layout))]
        if mode == "const":
            erased[...] = 0
            continue
        axes = layout.replace("t", "")
        sides = [erased.shape[axes.index(axis)] if mode == "pixel" or axis == "c" else 1 for axis in "chw"]
        erased[...] = convert(random.standard_normal(sides, np.float32).transpose(["chw".index(x) for x in axes]))


def shown_key(key: str) -> str:
    """Returns the name of the feature that is false on the padding of the unfinished pixels `key`."""
    return f"{key}_shown"


def shown_length(shown: np.ndarray) -> int:
    """Returns how far one example's `KEY_shown` is true anywhere, along its first axis. Beyond that is only padding."""
    return int(np.flatnonzero(shown.any(axis=tuple(range(1, shown.ndim)))).max(initial=-1)) + 1


def inputs_of(finishes: Sequence[Finish]) -> list[str]:
    """Returns the features that only these finishes read."""
    return [key for finish in finishes for key in finish.inputs.values()]
