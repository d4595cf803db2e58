"""Steps that turn the audio `key` from a waveform into a normalised log-mel spectrogram, [..., bands, time]."""

import logging
from operator import itemgetter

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
    key: str = "audio",
) -> Example:
    """Replaces [..., samples] with its mel spectrogram: `num_bands` bands from `min_hz` to `max_hz`.

    Args:
        fft_samples: The FFT's length.
        window_samples: The Hann window; by default the FFT's length.
        hop_samples: Between spectra; by default half a window.
        power: 1 for magnitudes, 2 for power.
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
    )
    example = AudioPlan(example, key).expect_sample_rate(sample_rate)
    return AudioPlan(example, key).retimed(audio, _hop(fft_samples, window_samples, hop_samples), includes_end=True)


@step("tensor")
def log_audio(example: Example, *, epsilon: float = 1e-6, key: str = "audio") -> Example:
    """Takes ln(x + `epsilon`)."""
    return {**example, key: spectrograms.log_energy(example[key], epsilon=epsilon)}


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
