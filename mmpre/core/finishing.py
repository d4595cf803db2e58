"""How uint8 frames become the tensor that a model takes, as data that needs no TensorFlow.

A recipe's last step on pixels is described rather than done, so that it can happen wherever it is cheapest: on the host
while the batch is stacked, or on the trainer's device when the stream is compact.
"""

import base64
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401 (It gives NumPy the dtype "bfloat16".)
import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Finish:
    """Turns one example's feature `key`, uint8 [..., T, H, W, 3], into its final form.

    1. If `index_key` is set, that feature, int32 [S, L], picks frames: [T, H, W, 3] becomes [S, L, H, W, 3]. It is
       then dropped from the example.
    2. Value v of channel c becomes `table[c, v]`.
    3. The last axes are put in the order of `layout`.

    In a batch with no valid slot the result is zeros.

    Attributes:
        key: The feature that holds the frames.
        table: [3, 256], in the final dtype.
        layout: "tchw", "cthw" or "thwc"; or "chw" or "hwc" for one image, [H, W, 3].
        index_key: The feature that lists each segment's frames, if segments overlap or are cut this late.
    """

    key: str
    table: np.ndarray
    layout: str
    index_key: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Returns the description as plain data, with the table's exact bits."""
        table = {"dtype": self.table.dtype.name, "base64": base64.b64encode(self.table.tobytes()).decode()}
        return {"key": self.key, "table": table, "layout": self.layout, "index_key": self.index_key}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Finish":
        """Inverts `to_json`."""
        table = np.frombuffer(base64.b64decode(data["table"]["base64"]), data["table"]["dtype"]).reshape(3, 256)
        return cls(data["key"], table.copy(), data["layout"], data["index_key"])


def final_shape(frames: Sequence[Any], index: Sequence[Any], layout: str) -> tuple[Any, ...]:
    """Returns one example's finished shape, given the shapes of its frames and of its index, (S, L) if it has one."""
    shape = (*index, *frames[1:]) if len(index) == 2 else tuple(frames)
    sides = dict(zip(reversed("thwc"), reversed(shape), strict=False))
    return (*shape[: -len(layout)], *(sides[axis] for axis in layout))
