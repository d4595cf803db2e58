"""Log-mel front ends, as torchaudio, Whisper and Kaldi define them."""

import functools
import math
from typing import Any

import cv2
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, check_choice

_BLOCK_FRAMES = 128  # Spectra are made in blocks that stay in the processor's cache.
_VECTOR_FRAMES = 16  # The FFT takes up to this many frames at once, and may round a remainder in another way.
_PRE_EMPHASIS = 0.97
_SLANEY_KNEE_HZ = 1000.0
_SLANEY_SLOPE = 27 / 15 / math.log(6.4)  # Of the scale above its knee, where it is 1, against ln(hz).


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
    style: str = "torchaudio",
) -> tf.Tensor:
    """Returns float32 [..., num_bands, frames] for float32 [..., samples]. Zeros at the end cost next to nothing.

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
        style: "torchaudio" centres 1 + samples // hop frames, with the audio reflected at its ends, under a periodic
            Hann window. Its bands are triangles of peak 1 on the HTK mel scale. "whisper" leaves out the last of those
            frames, and its triangles have equal areas on Slaney's scale. "kaldi" takes the frames that lie within the
            audio, removes each one's mean, and applies pre-emphasis and a symmetric Hann window. Its bands are
            triangles in mel rather than in hertz.
    """
    check_choice("style", style, ("torchaudio", "whisper", "kaldi"))
    window = fft_samples if window_samples is None else window_samples
    hop = window // 2 if hop_samples is None else hop_samples
    max_hz = sample_rate // 2 if max_hz is None else max_hz
    if not 0 < window <= fft_samples or hop < 1:
        raise ConfigError(f"The window ({window}) must be 1 to {fft_samples} samples, and the hop ({hop}) at least 1.")
    if not 0 <= min_hz < max_hz or num_bands < 1 or power <= 0:
        raise ConfigError(f"Cannot make {num_bands} mel bands from {min_hz} to {max_hz} Hz at power {power}.")
    audio = tf.convert_to_tensor(audio, tf.float32)
    frames = None if audio.shape[-1] is None else _count_frames(audio.shape[-1], window, hop, style)
    bands = (sample_rate, num_bands, float(min_hz), float(max_hz))
    spec = tf.TensorSpec([*audio.shape[:-1], num_bands, frames], tf.float32)
    return _mel(audio, fft_samples, window, hop, float(power), *bands, style, returns=spec)


def _count_frames(samples: int, window: int, hop: int, style: str) -> int:
    return max(0, (samples - window) // hop + 1) if style == "kaldi" else samples // hop + (style == "torchaudio")


@kernel("mel_spectrogram")
def _mel(audio: np.ndarray, fft_samples: int, window: int, hop: int, power: float, *bands: Any) -> np.ndarray:
    import scipy.fft

    style = bands[-1]
    is_packed = style == "whisper" and power == 2  # OpenCV's transform is quicker, but rounds in its own way.
    triangles = _triangles(fft_samples, is_packed, *bands)
    count = _count_frames(audio.shape[-1], window, hop, style)
    result = buffers.zeros((*audio.shape[:-1], triangles.shape[0], count), np.float32)
    if not audio.size or not count:
        return result
    is_kaldi = style == "kaldi"
    hann = np.hanning(window) if is_kaldi else np.hanning(window + 1)[:-1].astype(np.float32)
    # Only the samples under the window are framed: where they lie in the transform changes no magnitude.
    before = 0 if is_kaldi else fft_samples // 2 - (fft_samples - window) // 2
    # Nothing floors Kaldi's weakest bands, in which float32 would show its rounding.
    block = buffers.zeros((_BLOCK_FRAMES, fft_samples), hann.dtype)
    rows = audio.reshape(-1, audio.shape[-1])
    needed = [-(-(_before_last_zeros(row) + 2 * window) // (hop * _VECTOR_FRAMES)) * _VECTOR_FRAMES for row in rows]
    rows = rows[:, : max(needed) * hop + window]
    padded = rows if is_kaldi else np.pad(rows, [(0, 0), (before, window - before)], "reflect")
    framed = np.lib.stride_tricks.sliding_window_view(padded, window, axis=1)[:, ::hop]
    for frames, length, out in zip(framed, needed, result.reshape(-1, *result.shape[-2:]), strict=True):
        frames = frames[: min(length, count)]
        for first in range(0, len(frames), _BLOCK_FRAMES):
            part = frames[first : first + _BLOCK_FRAMES]
            np.multiply(_emphasized(part) if is_kaldi else part, hann, out=block[: len(part), :window])
            if is_packed:
                spectra = cv2.dft(block[: len(part)], flags=cv2.DFT_ROWS)
                np.square(spectra, out=spectra)
            else:
                spectra = np.abs(scipy.fft.rfft(block[: len(part)])).astype(np.float32, copy=False)
                spectra **= power
            out[:, first : first + len(part)] = triangles @ cv2.transpose(spectra)
    return result


def _before_last_zeros(samples: np.ndarray) -> int:
    """Returns how many samples come before the zeros at the end."""
    return len(samples) if samples[-1] else (samples != 0).tobytes().rfind(b"\1") + 1


def _emphasized(frames: np.ndarray) -> np.ndarray:
    """A frame's first sample has none before it. The window is 0 there, so its value does not matter."""
    centered = frames - frames.mean(axis=1, dtype=np.float64, keepdims=True)
    centered[:, 1:] -= _PRE_EMPHASIS * centered[:, :-1]
    return centered


@functools.lru_cache(maxsize=8)
def _triangles(
    fft_samples: int, is_packed: bool, sample_rate: int, num_bands: int, min_hz: float, max_hz: float, style: str
) -> Any:
    """Returns the [bands, bins] weights. Being sparse, they also keep the product out of BLAS and its threads.

    With `is_packed` they are for OpenCV's spectra, in which a bin's real and imaginary parts have a column each.
    """
    import scipy.sparse

    bins, peaks = np.linspace(0, sample_rate // 2, fft_samples // 2 + 1), np.ones(num_bands)
    if style == "whisper":  # Slaney's scale is linear up to its knee, and logarithmic above.
        ends = (hz / _SLANEY_KNEE_HZ for hz in (min_hz, max_hz))
        low, high = (end if end < 1 else 1 + math.log(end) * _SLANEY_SLOPE for end in ends)
        mels = np.linspace(low, high, num_bands + 2)
        corners = _SLANEY_KNEE_HZ * np.where(mels < 1, mels, np.exp((mels - 1) / _SLANEY_SLOPE))
        peaks = 2 / (corners[2:] - corners[:-2])
    else:
        corners = np.geomspace(700 + min_hz, 700 + max_hz, num_bands + 2) - 700  # Even in mel, log(1 + hz / 700).
    if style == "kaldi":
        bins, corners = np.log(700 + bins), np.log(700 + corners)
    weights = [np.interp(bins, corners[band : band + 3], [0, peak, 0]) for band, peak in enumerate(peaks)]
    columns = np.arange(1, fft_samples + 1) // 2 if is_packed else slice(None)
    return scipy.sparse.csr_array(np.array(weights, np.float32)[:, columns])


def log_energy(
    spectrogram: tf.Tensor,
    *,
    epsilon: float = 1e-6,
    floor: float | None = None,
    base: float | None = None,
    dynamic_range: float | None = None,
) -> tf.Tensor:
    """Returns the logarithm of x + epsilon.

    Args:
        spectrogram: [..., bands, time].
        epsilon: Added first.
        floor: The least value to take the logarithm of.
        base: The logarithm's; by default e.
        dynamic_range: How far a result may lie below the greatest of its spectrogram.
    """
    if epsilon < 0 or any(value is not None and value <= 0 for value in (floor, dynamic_range)):
        raise ConfigError(f"epsilon ({epsilon}), floor ({floor}) and dynamic_range ({dynamic_range}) must be positive.")
    if base is not None and base <= 1:
        raise ConfigError(f"A logarithm's base must be above 1, not {base}.")
    values = spectrogram + epsilon if epsilon else spectrogram
    least: Any = floor
    if dynamic_range is not None:
        peak = tf.reduce_max(values, axis=(-2, -1), keepdims=True)
        least = tf.maximum(peak * (base or math.e) ** -dynamic_range, floor or 0.0)
    logs = tf.math.log(values if least is None else tf.maximum(values, least))
    return logs if base is None else logs * (1 / math.log(base))


def for_display(audio: tf.Tensor, sample_rate: int) -> tf.Tensor:
    """Returns a log-mel spectrogram of 64 bands and 80 dB, for people to look at."""
    energy = mel_spectrogram(audio, sample_rate=sample_rate, fft_samples=512, num_bands=64)
    return log_energy(energy, base=10, dynamic_range=8)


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
