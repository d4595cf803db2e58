import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.ops.audio import spectrograms
from tests.av_plans import both_ways


def slow_mel(audio, fft, window, hop, bands):
    hann = np.zeros(fft)
    hann[(fft - window) // 2 :][:window] = np.sin(np.pi * np.arange(window) / window) ** 2
    padded = np.pad(audio, (fft // 2, fft - fft // 2), "reflect")
    energy = [np.abs(np.fft.rfft(padded[at : at + fft] * hann)) ** 2 for at in range(0, len(audio) + 1, hop)]
    feet = 700 * (10 ** np.linspace(0, np.log10(1 + 8000 / 700), bands + 2)[:, None] - 1)
    hz = np.linspace(0, 8000, fft // 2 + 1)
    rise, fall = (hz - feet[:-2]) / (feet[1:-1] - feet[:-2]), (feet[2:] - hz) / (feet[2:] - feet[1:-1])
    return np.minimum(rise, fall).clip(0) @ np.transpose(energy)


@pytest.mark.parametrize(("fft", "window", "hop"), [(1024, 400, 160), (128, 128, 10), (255, 100, 50), (256, 101, 7)])
def test_mel_equals_its_definition(fft, window, hop):
    audio = np.random.default_rng(0).normal(size=(2, 3000)).astype(np.float32)
    options = {"fft_samples": fft, "window_samples": window, "hop_samples": hop, "num_bands": 20}
    mel = both_ways(lambda x: spectrograms.mel_spectrogram(x, **options), audio)
    np.testing.assert_allclose(mel[1], slow_mel(audio[1], fft, window, hop, 20), rtol=1e-3, atol=1e-5)  # float32.


def test_a_bad_rows_empty_sound_gives_a_placeholder():
    np.testing.assert_array_equal(spectrograms.mel_spectrogram(tf.zeros([0])), np.zeros((128, 1)))


@pytest.mark.parametrize("length", [2, 4, 13])
@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("constant",) * 2, ("reflect",) * 2, ("replicate", "edge"), ("circular", "wrap")]
)
def test_padding_equals_numpys(mode, numpy_mode, length):
    values = np.arange(1, 5, dtype=np.float32)
    padded = both_ways(lambda x: spectrograms.pad_or_truncate(x, length, mode=mode), values)
    np.testing.assert_array_equal(padded, np.pad(values, (0, 20), numpy_mode)[:length])


def test_a_window_longer_than_the_transform_is_refused():
    with pytest.raises(ConfigError, match="must be 1 to 400 samples"):
        spectrograms.mel_spectrogram(tf.zeros([999]), window_samples=512)
