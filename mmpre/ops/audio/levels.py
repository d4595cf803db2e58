"""The level of a waveform."""

from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel

_VARIANCE_EPSILON = 1e-7


def standardize(audio: tf.Tensor, count: Any) -> tf.Tensor:
    """Gives the first `count` samples of float32 [..., samples] a mean of 0 and a variance of 1, and zeros the rest."""
    return _standardize(audio, count, returns=tf.TensorSpec(audio.shape, tf.float32))


@kernel("standardize_audio")
def _standardize(audio: np.ndarray, count: int) -> np.ndarray:
    result = buffers.empty(audio.shape, np.float32)
    result[..., count:] = 0
    if count:
        real, out = audio[..., :count], result[..., :count]
        np.subtract(real, real.mean(axis=-1, keepdims=True), out=out)
        out /= np.sqrt(np.square(out).mean(axis=-1, keepdims=True) + _VARIANCE_EPSILON)
    return result
