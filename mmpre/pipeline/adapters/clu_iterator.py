"""A stream as a `clu.data.DatasetIterator`, which JAX trainers checkpoint."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from clu.data import ArraySpec, DatasetIterator

from mmpre import storage


class StreamIterator(DatasetIterator):
    """Gives the stream's numeric features, since a JAX device holds no text. `row` still tells the examples apart.

    In a mixture, int32 `member_id` is the place of a slot's member in `member_names`, or -1 if it has none.
    """

    def __init__(self, stream: Any, member_names: Sequence[str] = ()) -> None:  # `Stream`'s module imports this one.
        self._stream = stream
        self._start = stream.state()
        self.member_names = tuple(filter(None, member_names))
        self._named = [key for key in ("member", "packed_member") if key in stream.element_spec]

    @property
    def element_spec(self) -> dict[str, ArraySpec]:
        specs = self._stream.element_spec
        return {
            key: ArraySpec(dtype=spec.dtype.as_numpy_dtype, shape=tuple(spec.shape))
            for key, spec in specs.items()
            if spec.dtype != tf.string
        } | {f"{key}_id": ArraySpec(dtype=np.int32, shape=tuple(specs[key].shape)) for key in self._named}

    def __next__(self) -> dict[str, Any]:
        batch, places = next(self._stream), {name: place for place, name in enumerate(self.member_names)}
        find = np.vectorize(lambda name: places.get(name, -1), [np.int32])
        numeric = {key: array for key, array in batch.items() if array.dtype != object}
        return numeric | {f"{key}_id": find(batch[key]) for key in self._named}

    def reset(self) -> None:
        self._stream.seek(self._start)

    def save(self, filename: Any) -> None:
        with storage.write_atomic(os.fspath(filename)) as file:
            file.write(json.dumps(self._stream.state()).encode())

    def restore(self, filename: Any) -> None:
        self._stream.seek(json.loads(storage.read_bytes(os.fspath(filename))))
