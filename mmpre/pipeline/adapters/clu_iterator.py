"""A stream as a `clu.data.DatasetIterator`, which JAX trainers checkpoint."""

import json
import os
from typing import Any

import tensorflow as tf
from clu.data import ArraySpec, DatasetIterator

from mmpre import storage


class StreamIterator(DatasetIterator):
    """Gives the stream's numeric features, since a JAX device holds no text. `row` still tells the examples apart."""

    def __init__(self, stream: Any) -> None:  # A `Stream`, whose module imports this one.
        self._stream = stream
        self._start = stream.state()

    @property
    def element_spec(self) -> dict[str, ArraySpec]:
        return {
            key: ArraySpec(dtype=spec.dtype.as_numpy_dtype, shape=tuple(spec.shape))
            for key, spec in self._stream.element_spec.items()
            if spec.dtype != tf.string
        }

    def __next__(self) -> dict[str, Any]:
        return {key: array for key, array in next(self._stream).items() if array.dtype != object}

    def reset(self) -> None:
        self._stream.seek(self._start)

    def save(self, filename: Any) -> None:
        with storage.write_atomic(os.fspath(filename)) as file:
            file.write(json.dumps(self._stream.state()).encode())

    def restore(self, filename: Any) -> None:
        self._stream.seek(json.loads(storage.read_bytes(os.fspath(filename))))
