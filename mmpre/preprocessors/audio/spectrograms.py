"""Steps that turn the audio `key` from a waveform into a normalised log-mel spectrogram, [..., bands, time]."""

import logging
from operator import itemgetter

import tensorflow as tf

from mmpre.core.plans import AudioPlan
from mmpre.core.steps import Example, step
from mmpre.ops.audio import spectrograms
from mmpre.preprocessors.descriptions import sets
from mmpre.preprocessors.expectations import SAMPLE_RATE

_logger = logging.getLogger("mmpre")


def _hop(fft_samples: int, window_samples: int | None, hop_samples: int | None, **_: object) -> int:
    return hop_samples or max(1, (window_samples or fft_samples) // 2)


@step(
    "tensor",
    describe=sets("spectrogram", layout="ft", rate=lambda settings: settings["sample_rate"] / _hop(**settings)),
)
def mel_spectrogram(
    example: Example,
    *,
    sample_rate: int = SAMPLE_RATE,
    fft_samples: int = 400,
    window_samples: int | None = None,
    hop_samples: int | None = None,
    num_bands: int = 128,
    min_hz: float = 0.0,
    max_hz: float | None = None,
    power: float = 2.0,
    style: str = "torchaudio",
    key: str = "audio",
) -> Example:
    """Replaces [..., samples] with its mel spectrogram, [..., bands, time].

    Args:
        example: With decoded audio.
        sample_rate: The audio's samples per second.
        fft_samples: The length of the transform.
        window_samples: The length of the Hann window; by default `fft_samples`.
        hop_samples: From one frame to the next; by default half the window.
        num_bands: Mel bands.
        min_hz: The foot of the lowest band.
        max_hz: The foot of the highest band; by default half the sample rate.
        power: 2 for energy, 1 for magnitude.
        style: Whose frames and bands: "torchaudio" (centred, HTK scale), "whisper" (centred, without the last frame,
            Slaney's scale) or "kaldi" (within the audio, with pre-emphasis).
        key: The audio.
    """
    audio = spectrograms.mel_spectrogram(
        example[key],
        sample_rate=sample_rate,
        fft_samples=fft_samples,
        window_samples=window_samples,
        hop_samples=hop_samples,
        num_bands=num_bands,
        min_hz=min_hz,
        max_hz=max_hz,
        power=power,
        style=style,
    )
    example = AudioPlan(example, key).expect_sample_rate(sample_rate)
    span = {"torchaudio": 0, "whisper": 1, "kaldi": window_samples or fft_samples}[style]
    return AudioPlan(example, key).retimed(audio, _hop(fft_samples, window_samples, hop_samples), span=span)


@step("tensor")
def log_audio(
    example: Example,
    *,
    epsilon: float = 1e-6,
    floor: float | None = None,
    base: float | None = None,
    dynamic_range: float | None = None,
    padding: float | None = None,
    key: str = "audio",
) -> Example:
    """Takes the logarithm of x + epsilon.

    Args:
        example: With a spectrogram.
        epsilon: Added first.
        floor: The least value to take the logarithm of.
        base: The logarithm's; by default e.
        dynamic_range: How far a result may lie below the greatest of its spectrogram.
        padding: The result for the frames that `crop_audio` padded. By default they are silence.
        key: The spectrogram.
    """
    logs = spectrograms.log_energy(example[key], epsilon=epsilon, floor=floor, base=base, dynamic_range=dynamic_range)
    plan = AudioPlan(example, key)
    if padding is not None and plan.is_padded:
        logs = tf.where(example[plan.mask_key], logs, float(padding))
    return {**example, key: logs}


@step("tensor")
def pad_audio(
    example: Example, *, length: int = 66, mode: str = "constant", value: float = 0.0, key: str = "audio"
) -> Example:
    """Pads or cuts the end of the last axis to `length`.

    In the audio-visual recipes, change `length` with the sample rate or the segments' duration, or the rest is cut off.
    Losing over a tenth gets a warning.

    Args:
        mode: "constant", "reflect", "replicate" or "circular".
        value: The constant.
    """
    found = example[key].shape[-1]
    if found is not None and 0 < length < 0.9 * found:  # As after a change of SAMPLE_RATE or SEGMENT_FRAMES alone.
        _logger.warning(
            "pad_audio keeps only the first %d of %d spectra. To keep all the audio, raise pad_audio.length or "
            "mel_spectrogram.hop_samples.",
            *(length, found),
        )
    return AudioPlan(example, key).retimed(spectrograms.pad_or_truncate(example[key], length, mode=mode, value=value))


@step("tensor", describe=sets(mean=itemgetter("mean"), std=lambda settings: 2 * settings["std"]))
def normalize_audio(
    example: Example, *, mean: float = -4.2677393, std: float = 4.5689974, key: str = "audio"
) -> Example:
    """Takes (x - mean) / (2 * std). The defaults are AudioSet's, from the Audio Spectrogram Transformer."""
    return {**example, key: spectrograms.normalize(example[key], mean=mean, std=std)}


@step("tensor", describe=sets(layout="tf"))
def transpose_audio(example: Example, *, key: str = "audio") -> Example:
    """Turns the spectrogram `key` from [..., bands, time] to [..., time, bands]. It comes after the other steps."""
    return {**example, key: tf.linalg.matrix_transpose(example[key])}
