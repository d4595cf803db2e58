"""The log-mel front end, as torchaudio and the Audio Spectrogram Transformer define it."""

import functools
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, check_choice

_BLOCK_FRAMES = 128  # Spectra are made in blocks that stay in the processor's cache.


def mel_spectrogram(
    audio: tf.Tensor,
    *,
    sample_rate: int = 16000,
    fft_samples: int = 400,
    window_samples: int | None = None,
    hop_samples: int | None = None,
    num_bands: int = 128,
    min_hz: float = 0.0,
    max_hz: float | None = None,
    power: float = 2.0,
) -> tf.Tensor:
    """Returns float32 [..., num_bands, 1 + samples // hop_samples] for float32 [..., samples].

    Frames are centred, with the audio reflected at its ends, under a periodic Hann window. The bands are triangles of
    peak 1 on the HTK mel scale.

    Args:
        audio: At least one sample.
        sample_rate: Samples per second.
        fft_samples: The length of the transform.
        window_samples: The length of the window; by default `fft_samples`.
        hop_samples: From one frame to the next; by default half the window.
        num_bands: Mel bands.
        min_hz: The foot of the lowest band.
        max_hz: The foot of the highest band; by default half the sample rate.
        power: 2 for energy, 1 for magnitude.
    """
    window = fft_samples if window_samples is None else window_samples
    hop = window // 2 if hop_samples is None else hop_samples
    max_hz = sample_rate // 2 if max_hz is None else max_hz
    if not 0 < window <= fft_samples or hop < 1:
        raise ConfigError(f"The window ({window}) must be 1 to {fft_samples} samples, and the hop ({hop}) at least 1.")
    if not 0 <= min_hz < max_hz or num_bands < 1 or power <= 0:
        raise ConfigError(f"Cannot make {num_bands} mel bands from {min_hz} to {max_hz} Hz at power {power}.")
    audio = tf.convert_to_tensor(audio, tf.float32)
    frames = None if audio.shape[-1] is None else 1 + audio.shape[-1] // hop
    bands = (sample_rate, num_bands, float(min_hz), float(max_hz))
    spec = tf.TensorSpec([*audio.shape[:-1], num_bands, frames], tf.float32)
    return _mel(audio, fft_samples, window, hop, float(power), *bands, returns=spec)


@kernel("mel_spectrogram")
def _mel(audio: np.ndarray, fft_samples: int, window: int, hop: int, power: float, *bands: Any) -> np.ndarray:
    import scipy.fft

    triangles, hann = _triangles(fft_samples, *bands), np.hanning(window + 1)[:-1].astype(np.float32)
    result = buffers.zeros((*audio.shape[:-1], triangles.shape[0], 1 + audio.shape[-1] // hop), np.float32)
    if not audio.size:
        return result
    # Only the samples under the window are framed: where they lie in the transform changes no magnitude.
    before = fft_samples // 2 - (fft_samples - window) // 2
    padded = np.pad(audio.reshape(-1, audio.shape[-1]), [(0, 0), (before, window - before)], "reflect")
    framed = np.lib.stride_tricks.sliding_window_view(padded, window, axis=1)[:, ::hop]
    block = buffers.zeros((_BLOCK_FRAMES, fft_samples), np.float32)
    for frames, out in zip(framed, result.reshape(-1, *result.shape[-2:]), strict=True):
        for first in range(0, len(frames), _BLOCK_FRAMES):
            part = frames[first : first + _BLOCK_FRAMES]
            np.multiply(part, hann, out=block[: len(part), :window])
            spectra = np.abs(scipy.fft.rfft(block[: len(part)]))
            spectra **= power
            out[:, first : first + len(part)] = triangles @ cv2.transpose(spectra)
    return result


@functools.lru_cache(maxsize=8)
def _triangles(fft_samples: int, sample_rate: int, num_bands: int, min_hz: float, max_hz: float) -> Any:
    """Returns the [bands, bins] weights. Being sparse, they also keep the product out of BLAS and its threads."""
    import scipy.sparse

    corners = np.geomspace(700 + min_hz, 700 + max_hz, num_bands + 2) - 700  # Even steps in mel, log(1 + hz / 700).
    hz = np.linspace(0, sample_rate // 2, fft_samples // 2 + 1)
    weights = [np.interp(hz, corners[band : band + 3], [0, 1, 0]) for band in range(num_bands)]
    return scipy.sparse.csr_array(np.array(weights, np.float32))


def log_energy(spectrogram: tf.Tensor, *, epsilon: float = 1e-6) -> tf.Tensor:
    """Returns ln(x + epsilon)."""
    return tf.math.log(spectrogram + epsilon)


def pad_or_truncate(values: tf.Tensor, length: int, *, mode: str = "constant", value: float = 0.0) -> tf.Tensor:
    """Cuts or pads the end of the last axis to `length`. Any mode but "constant" needs something to repeat."""
    check_choice("padding mode", mode, ["constant", "reflect", "replicate", "circular"])
    if length < 1:
        raise ConfigError(f"Cannot pad or truncate to a length of {length}.")
    values = tf.convert_to_tensor(values)
    have, index = tf.shape(values)[-1], tf.range(length)
    if mode == "constant":
        padding = [[0, 0]] * (values.shape.rank - 1) + [[0, tf.maximum(length - have, 0)]]
        result = tf.pad(values[..., :length], padding, constant_values=value)
    elif mode == "replicate":
        result = tf.gather(values, tf.minimum(index, have - 1), axis=-1)
    elif mode == "circular":
        result = tf.gather(values, index % have, axis=-1)
    else:
        period = tf.maximum(2 * have - 2, 1)
        result = tf.gather(values, tf.minimum(index % period, -index % period), axis=-1)
    return tf.ensure_shape(result, [*values.shape[:-1], length])


def normalize(spectrogram: tf.Tensor, *, mean: float, std: float) -> tf.Tensor:
    """Returns (x - mean) / (2 * std). The 2 is the Audio Spectrogram Transformer's."""
    if std <= 0:
        raise ConfigError(f"std must be positive, not {std}.")
    return (spectrogram - mean) / (2 * std)
