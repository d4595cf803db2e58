import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.ops.audio import effects as effects
from tests.av_plans import both_ways

NOISE = np.random.default_rng(0).uniform(-1.5, 1.5, (3, 2000)).astype(np.float32)


def tone(hz, samples=10240):
    return (0.5 * np.sin(2 * np.pi * hz * np.arange(samples) / 16000)).astype(np.float32)


def freeverb(x, rate):
    """The delay lines, sample by sample."""

    def delays(bases, bank):
        return [int(rate / 44100 * (base + 12 * bank * (-1) ** i) + 0.5) for i, base in enumerate(bases)]

    result = np.zeros(len(x))
    for bank in (0, 1):
        wet = np.zeros(len(x))
        for delay in delays([1116, 1188, 1277, 1356, 1422, 1491, 1557, 1617], bank):
            z = np.zeros(len(x))
            for t in range(delay, len(x)):
                y = x[t - delay] + 0.8816784 * z[t - delay]
                z[t] = 0.65 * y + 0.35 * z[t - 1]
                wet[t] += y
        for delay in delays([225, 341, 441, 556], bank):
            u = np.zeros(delay + len(x))
            for t in range(len(x)):
                u[delay + t] = wet[t] + u[t] / 2
            wet = u[: len(x)] - wet
        result += 0.015 * wet / 2
    return result


def test_reverb_equals_its_delay_lines():
    wet = both_ways(lambda audio: effects.reverb(audio, sample_rate=8000), NOISE)
    np.testing.assert_allclose(wet[1], freeverb(NOISE[1].clip(-1, 1), 8000), atol=2e-6)  # A float32 transform.


def test_lowpass_keeps_low_tones_and_halves_the_power_at_its_cutoff():
    tones = np.stack([tone(hz) for hz in (50, 500, 5000)])
    filtered = both_ways(lambda audio: effects.lowpass(audio, sample_rate=16000, cutoff_hz=500), tones)
    np.testing.assert_allclose(filtered[:, 5120:].std(axis=1) / tones.std(axis=1), [1, 0.707, 0], atol=0.01)


@pytest.mark.parametrize("cents", [-1200, -500, 0, 1000, 2400])
def test_pitch_moves_and_timing_stays(cents):
    burst = tone(300, 32000) * (np.abs(np.arange(32000) - 20000) < 6000)
    (shifted,) = both_ways(lambda audio: effects.shift_pitch(audio, sample_rate=16000, cents=cents), burst[None])
    assert np.abs(np.fft.rfft(shifted)).argmax() / 2 == pytest.approx(300 * 2 ** (cents / 1200), rel=0.01)
    # The method moves sound in pieces of 82 ms.
    assert np.average(np.arange(32000), weights=shifted**2) == pytest.approx(20000, abs=0.082 * 16000)


@pytest.mark.parametrize("samples", [1, 7, 1313])
def test_very_short_sounds_keep_their_length(samples):
    audio = tf.constant(NOISE[0, :samples])
    for result in (effects.shift_pitch(audio, sample_rate=16000, cents=-700), effects.reverb(audio, sample_rate=16000)):
        assert result.numpy().shape == (samples,)
        assert np.abs(result).max() <= 1


@pytest.mark.parametrize("chosen", [[True, False, True], [False] * 3])
def test_an_effect_reaches_only_the_chosen_rows(chosen):
    result = both_ways(lambda audio: effects.apply_where(chosen, tf.negative, audio), NOISE)
    np.testing.assert_array_equal(result, np.where(np.array(chosen)[:, None], -NOISE, NOISE))


def test_volume_is_clamped():
    louder = both_ways(lambda audio: effects.change_volume(audio, gain=4.0, unit="power"), NOISE)
    np.testing.assert_array_equal(louder, (2 * NOISE).clip(-1, 1))


def test_bad_settings():
    with pytest.raises(ConfigError, match="between 0 and 8000 Hz"):
        effects.lowpass(NOISE, sample_rate=16000, cutoff_hz=8000)
    with pytest.raises(ConfigError, match="set unit='db'"):
        effects.change_volume(NOISE, gain=-6)
