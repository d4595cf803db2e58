"""Changes the frame rate or the sample rate of data that is already decoded."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.kernels import kernel
from mmpre.ops.arithmetic import as_float64, divide
from mmpre.ops.timing import to_seconds

_ZERO_CROSSINGS = 6
_ROLLOFF = 0.99


def resampled_frames(num_frames: Any, *, fps: float, new_fps: float) -> tf.Tensor:
    """Returns int32 [N]: which of `num_frames` frames to show at each tick of the new rate."""
    ratio = fps / new_fps
    count = tf.math.ceil(divide(fps * to_seconds(num_frames, fps) - 1e-9, ratio))
    # Rounding to float32 first puts a tick that falls a hair before a frame on that frame.
    ticks = tf.cast(as_float64(tf.range(tf.cast(count, tf.int32))) * ratio, tf.float32)
    return tf.minimum(tf.cast(ticks, tf.int32), num_frames - 1)


def resample_audio(audio: tf.Tensor, *, sample_rate: int, new_rate: int) -> tf.Tensor:
    """Resamples float32 [..., samples] with torchaudio's Hann-windowed sinc. Beyond its ends the audio is silent."""
    audio = tf.convert_to_tensor(audio, tf.float32)
    if sample_rate == new_rate:
        return audio
    length = None if audio.shape[-1] is None else _resampled_length(audio.shape[-1], sample_rate, new_rate)
    return _resample(audio, sample_rate, new_rate, returns=tf.TensorSpec([*audio.shape[:-1], length], tf.float32))


def _resampled_length(length: int, sample_rate: int, new_rate: int) -> int:
    return math.ceil(np.float32(length * new_rate / sample_rate))


@kernel("resample_audio")
def _resample(audio: np.ndarray, sample_rate: int, new_rate: int) -> np.ndarray:
    from scipy import signal  # It takes a second to import.

    common_rate = math.lcm(sample_rate, new_rate)
    up, down, cutoff = common_rate // sample_rate, common_rate // new_rate, _ROLLOFF * min(sample_rate, new_rate)
    reach = int(_ZERO_CROSSINGS * common_rate / cutoff)
    phase = np.arange(-reach, reach + 1) * cutoff / common_rate
    taps = cutoff / common_rate * np.sinc(phase) * np.cos(np.pi * phase / (2 * _ZERO_CROSSINGS)) ** 2
    # The length is rounded in float32, which for long audio can add a few samples.
    padded = np.pad(audio, [(0, 0)] * (audio.ndim - 1) + [(0, 1 + audio.shape[-1] // 2**22)])
    resampled = signal.resample_poly(padded, up, down, axis=-1, window=taps)
    return resampled[..., : _resampled_length(audio.shape[-1], sample_rate, new_rate)].astype(np.float32)
