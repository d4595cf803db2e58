"""Tensors to NumPy arrays, without copying large ones."""

import types
from typing import Any

import numpy as np
import tensorflow as tf

_COPIED_BYTES = 1 << 16


def to_numpy(tensor: Any) -> np.ndarray:
    """Returns a writable array that stays good for as long as it is kept. Text becomes an object array of str."""
    if (
        tf.is_tensor(tensor)
        and tensor.dtype != tf.string
        and tensor.shape.num_elements() * tensor.dtype.size >= _COPIED_BYTES
    ):
        # `Tensor.numpy()` copies. DLPack does not, but NumPy marks its result read-only, although nothing else
        # will read a batch that has been handed over.
        shared = np.from_dlpack(tensor)
        interface = {**shared.__array_interface__, "data": (shared.ctypes.data, False)}
        return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=shared))
    array = np.array(tensor)
    if array.dtype != object:
        return array
    return np.array([text.decode(errors="surrogateescape") for text in array.flat], object).reshape(array.shape)
