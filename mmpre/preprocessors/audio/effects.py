"""Training steps that change the audio `key`, float32 [..., samples].

Each fires with its `probability`: once per segment after `segment_audio`, else once per clip. Its strength is fixed.
At probability 0 a step adds nothing to the graph.
"""

import functools
from collections.abc import Callable

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.plans import AudioPlan
from mmpre.core.setting_checks import is_on
from mmpre.core.steps import Example, step
from mmpre.ops.audio import effects
from mmpre.preprocessors.expectations import SAMPLE_RATE


def _sometimes(
    example: Example, key: str, seed: tf.Tensor, probability: float, effect: Callable[..., tf.Tensor], **rates: int
) -> Example:
    if not is_on(probability):
        return example
    audio = example[key]
    chosen = seeds.coin(seed, probability, shape=tf.shape(audio)[:-1])
    changed = effects.apply_where(chosen, functools.partial(effect, **rates), audio)
    return {**(AudioPlan(example, key).expect_sample_rate(**rates) if rates else example), key: changed}


@step("tensor", only="training")
def add_reverb(
    example: Example, *, seed: tf.Tensor, probability: float = 0.2, sample_rate: int = SAMPLE_RATE, key: str = "audio"
) -> Example:
    """Replaces the audio with its reverberation, as SoX's `reverb -w` does."""
    return _sometimes(example, key, seed, probability, effects.reverb, sample_rate=sample_rate)


@step("tensor", only="training")
def change_volume(
    example: Example,
    *,
    seed: tf.Tensor,
    probability: float = 0.2,
    gain: float = 2.0,
    unit: str = "amplitude",
    key: str = "audio",
) -> Example:
    """Scales the audio by `gain`, whose `unit` is "amplitude", "db" or "power", and clamps it to ±1."""
    return _sometimes(example, key, seed, probability, functools.partial(effects.change_volume, gain=gain, unit=unit))


@step("tensor", only="training")
def shift_pitch(
    example: Example,
    *,
    seed: tf.Tensor,
    probability: float = 0.2,
    cents: float = 1000.0,
    sample_rate: int = SAMPLE_RATE,
    key: str = "audio",
) -> Example:
    """Moves the pitch by `cents`, hundredths of a semitone, and keeps the timing."""
    effect = functools.partial(effects.shift_pitch, cents=cents)
    return _sometimes(example, key, seed, probability, effect, sample_rate=sample_rate)


@step("tensor", only="training")
def lowpass_audio(
    example: Example,
    *,
    seed: tf.Tensor,
    probability: float = 0.2,
    cutoff_hz: float = 100.0,
    q: float = 0.707,
    sample_rate: int = SAMPLE_RATE,
    key: str = "audio",
) -> Example:
    """Applies a two-pole low-pass filter at `cutoff_hz`, with the quality factor `q`."""
    effect = functools.partial(effects.lowpass, cutoff_hz=cutoff_hz, q=q)
    return _sometimes(example, key, seed, probability, effect, sample_rate=sample_rate)


@step("tensor", only="training")
def add_audio_noise(
    example: Example, *, seed: tf.Tensor, probability: float = 0.2, amplitude: float = 0.01, key: str = "audio"
) -> Example:
    """Adds Gaussian noise whose standard deviation is `amplitude`."""

    def effect(audio: tf.Tensor) -> tf.Tensor:
        noise = effects.draw_noise(seeds.fold(seed, "noise"), tf.shape(audio))
        return effects.add_noise(audio, noise, amplitude=amplitude)

    return _sometimes(example, key, seed, probability, effect)
