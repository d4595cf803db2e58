"""Tensors to NumPy arrays, without copying large ones."""

import types
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import buffers

_COPIED_BYTES = 1 << 16


def to_batch(tensors: Mapping[str, Any], since: float) -> dict[str, np.ndarray]:
    """Returns writable arrays that share memory with nothing else, for tensors that were made since `since`.

    Only what a kernel wrote for this batch is handed over as it is. Any other tensor may be a constant of the graph.
    """
    batch: dict[str, np.ndarray] = {}
    for key, tensor in tensors.items():
        array = to_numpy(tensor)
        if not array.flags.writeable:
            is_own = buffers.taken_since(array.ctypes.data, since)
            if is_own and not any(np.may_share_memory(array, other) for other in batch.values()):
                interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
                writable = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
                array = writable.view(array.dtype)  # The interface has no name for bfloat16.
            else:
                array, shared = buffers.empty(array.shape, array.dtype), array
                array[...] = shared
        batch[key] = array
    return batch


def to_numpy(tensor: Any) -> np.ndarray:
    """Returns an array, which for a large tensor is a read-only view. Text becomes an object array of str."""
    if (
        tf.is_tensor(tensor)
        and tensor.dtype != tf.string
        and tensor.shape.num_elements() * tensor.dtype.size >= _COPIED_BYTES
    ):
        bits = tf.bitcast(tensor, tf.uint16) if tensor.dtype == tf.bfloat16 else tensor  # NumPy's DLPack lacks it.
        view = np.from_dlpack(bits).view(tensor.dtype.as_numpy_dtype)  # `Tensor.numpy()` would copy.
        view.flags.writeable = False
        return view
    array = np.array(tensor)
    if array.dtype != object:
        return array
    return np.array([text.decode(errors="surrogateescape") for text in array.flat], object).reshape(array.shape)
