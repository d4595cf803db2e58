"""Audio effects for augmentation, as torchaudio and SoX define them.

Audio is float32 [..., samples]. Each row is treated alone, and filters start from rest. SciPy's signal package takes a
second to import, so only the kernels that use it do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError, check_choice

# Freeverb's delays, in samples at 44.1 kHz, and the rest of what SoX's `reverb -w` sets.
_COMB_DELAYS = (1116, 1188, 1277, 1356, 1422, 1491, 1557, 1617)
_ALLPASS_DELAYS = (225, 341, 441, 556)
_BANK_SPREAD = 12
_FEEDBACK = 0.8816784
_DAMPING = 0.35
_WET_GAIN = 0.015

# How SoX's `pitch` stretches time.
_PIECE_SECONDS = 0.082
_FADE_SECONDS = 0.012
_SEARCH_SECONDS = 0.01468


def apply_where(chosen: Any, effect: Callable[[tf.Tensor], tf.Tensor], audio: tf.Tensor) -> tf.Tensor:
    """Runs `effect` on only the rows of `audio` [..., samples] for which `chosen`, bool [...], is true."""
    rows = tf.reshape(audio, [-1, tf.shape(audio)[-1]])
    picks = tf.where(tf.reshape(chosen, [-1]))

    def changed() -> tf.Tensor:
        return tf.tensor_scatter_nd_update(rows, picks, effect(tf.gather_nd(rows, picks)))

    result = tf.cond(tf.size(picks) > 0, changed, lambda: rows)
    return tf.ensure_shape(tf.reshape(result, tf.shape(audio)), audio.shape)


def change_volume(audio: tf.Tensor, *, gain: float, unit: str = "amplitude") -> tf.Tensor:
    """Scales by a gain in "amplitude", "db" or "power", and clamps to ±1."""
    check_choice("gain unit", unit, ["amplitude", "db", "power"])
    if unit != "db" and gain < 0:
        raise ConfigError(f"A gain in {unit} cannot be negative, but is {gain}. For decibels, set unit='db'.")
    factor = 10 ** (gain / 20) if unit == "db" else math.sqrt(gain) if unit == "power" else gain
    return tf.clip_by_value(audio * factor, -1.0, 1.0)


def draw_noise(seed: Any, shape: Any) -> tf.Tensor:
    """Draws standard normal float32 noise."""
    return tf.random.stateless_normal(shape, seed)


def add_noise(audio: tf.Tensor, noise: tf.Tensor, *, amplitude: float = 0.01) -> tf.Tensor:
    """Adds `amplitude` times the noise, without clamping."""
    return audio + amplitude * noise


def lowpass(audio: tf.Tensor, *, sample_rate: int, cutoff_hz: float, q: float = 0.707) -> tf.Tensor:
    """Applies a two-pole low-pass filter, and clamps its output to ±1."""
    if not 0 < cutoff_hz < sample_rate / 2 or q <= 0:
        raise ConfigError(
            f"A low-pass filter needs a cutoff between 0 and {sample_rate / 2:g} Hz and a positive q, "
            f"not {cutoff_hz} Hz and {q}."
        )
    angle = 2 * math.pi * cutoff_hz / sample_rate
    cosine, alpha = math.cos(angle), math.sin(angle) / (2 * q)
    numerator = (1 - cosine) * np.array([0.5, 1, 0.5])
    denominator = np.array([1 + alpha, -2 * cosine, 1 - alpha])
    return _filter(audio, numerator, denominator, returns=tf.TensorSpec(audio.shape, tf.float32))


def reverb(audio: tf.Tensor, *, sample_rate: int) -> tf.Tensor:
    """Returns only the reverberation of audio, cut to its length. Input and output are clamped to ±1."""
    return _reverb(audio, sample_rate, returns=tf.TensorSpec(audio.shape, tf.float32))


def shift_pitch(audio: tf.Tensor, *, sample_rate: int, cents: float) -> tf.Tensor:
    """Moves the pitch by hundredths of a semitone, and keeps the length. Input and output are clamped to ±1."""
    return _shift_pitch(audio, sample_rate, 2 ** (cents / 1200), returns=tf.TensorSpec(audio.shape, tf.float32))


def _clamped(audio: np.ndarray) -> np.ndarray:
    return np.clip(audio, -1, 1).astype(np.float32, copy=False)


@kernel("filter_audio")
def _filter(audio: np.ndarray, numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    from scipy import signal

    return _clamped(signal.lfilter(numerator, denominator, audio))


@kernel("reverb")
def _reverb(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    from scipy import fft

    length = audio.shape[-1]
    size = 2 << (length - 1).bit_length()
    return _clamped(fft.irfft(fft.rfft(_clamped(audio), size) * _reverb_spectrum(sample_rate, size))[..., :length])


@functools.lru_cache(maxsize=8)
def _reverb_spectrum(sample_rate: int, size: int) -> np.ndarray:
    """Returns the transform of the first `size // 2` samples of the impulse response.

    The reverberator is linear, so one convolution does the work of its 24 delay lines.
    """
    from scipy import signal

    def delayed(bases: tuple[int, ...], bank: int) -> list[np.ndarray]:
        delays = [int(sample_rate / 44100 * (d + _BANK_SPREAD * bank * (-1) ** i) + 0.5) for i, d in enumerate(bases)]
        return [signal.unit_impulse(delay + 1, delay) for delay in delays]

    add = np.polynomial.polynomial.polyadd
    impulse, damping, banks = signal.unit_impulse(size // 2), [1, -_DAMPING], []
    for bank in (0, 1):
        response = sum(
            signal.lfilter(np.convolve(delay, damping), add(damping, -_FEEDBACK * (1 - _DAMPING) * delay), impulse)
            for delay in delayed(_COMB_DELAYS, bank)
        )
        for delay in delayed(_ALLPASS_DELAYS, bank):
            response = signal.lfilter(add([-1], 1.5 * delay), add([1], -0.5 * delay), response)
        banks.append(response)
    return np.fft.rfft(_WET_GAIN * np.mean(banks, axis=0), size).astype(np.complex64)


@kernel("shift_pitch")
def _shift_pitch(audio: np.ndarray, sample_rate: int, ratio: float) -> np.ndarray:
    from scipy import fft, signal

    length = audio.shape[-1]
    # Silence after the audio keeps the Fourier resampler from wrapping its end round to its start.
    padded = fft.next_fast_len(length + 256, real=True)
    shifted = np.empty_like(audio)
    for row in np.ndindex(audio.shape[:-1]):
        stretched = _stretch(_clamped(audio[row]), sample_rate, ratio, round(padded * ratio))
        shifted[row] = signal.resample(stretched, padded)[:length]
    return _clamped(shifted)


def _stretch(audio: np.ndarray, sample_rate: int, ratio: float, length: int) -> np.ndarray:
    """Returns `length` samples of audio slowed by `ratio` at its own pitch (WSOLA), and then silence."""
    piece, fade, search = (max(round(s * sample_rate), 1) for s in (_PIECE_SECONDS, _FADE_SECONDS, _SEARCH_SECONDS))
    hop = piece - fade
    source = np.pad(audio, (search // 2, max(math.ceil(length / ratio) - len(audio), 0) + piece + search))
    ramp = np.arange(fade, dtype=np.float32) / fade
    result = np.zeros(length + piece, np.float32)
    result[:piece] = source[search // 2 :][:piece]
    for at in range(hop, length, hop):
        tail, ahead = result[at : at + fade], source[round(at / ratio) :]
        candidates = np.lib.stride_tricks.sliding_window_view(ahead[: search + fade - 1], fade)
        best = ahead[np.square(candidates - tail).sum(axis=1).argmin() :]
        tail += (best[:fade] - tail) * ramp
        result[at + fade : at + piece] = best[fade:piece]
    return result[:length]
