"""Steps that turn `audio` from a waveform into a normalised log-mel spectrogram, [..., bands, time]."""

import logging

from mmpre.core.steps import Example, step
from mmpre.ops.audio import spectrograms
from mmpre.preprocessors.expectations import SAMPLE_RATE, expect_rates

_logger = logging.getLogger("mmpre")


@step("tensor")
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
) -> Example:
    """Replaces [..., samples] with its mel spectrogram. See `ops.spectrograms.mel_spectrogram` for the settings."""
    audio = spectrograms.mel_spectrogram(
        example["audio"],
        sample_rate=sample_rate,
        fft_samples=fft_samples,
        window_samples=window_samples,
        hop_samples=hop_samples,
        num_bands=num_bands,
        min_hz=min_hz,
        max_hz=max_hz,
        power=power,
    )
    return {**expect_rates(example, sample_rate=sample_rate), "audio": audio}


@step("tensor")
def log_audio(example: Example, *, epsilon: float = 1e-6) -> Example:
    """Takes ln(x + epsilon)."""
    return {**example, "audio": spectrograms.log_energy(example["audio"], epsilon=epsilon)}


@step("tensor")
def pad_audio(example: Example, *, length: int = 66, mode: str = "constant", value: float = 0.0) -> Example:
    """Pads or cuts the end of the last axis to `length`. Modes: "constant", "reflect", "replicate" and "circular"."""
    found = example["audio"].shape[-1]
    if found is not None and 0 < length < 0.9 * found:  # As after a change of SAMPLE_RATE or SEGMENT_FRAMES alone.
        _logger.warning(
            "pad_audio keeps only the first %d of %d spectra. To keep all the sound, raise pad_audio.length or "
            "mel_spectrogram.hop_samples.",
            *(length, found),
        )
    return {**example, "audio": spectrograms.pad_or_truncate(example["audio"], length, mode=mode, value=value)}


@step("tensor")
def normalize_audio(example: Example, *, mean: float = -4.2677393, std: float = 4.5689974) -> Example:
    """Takes (x - mean) / (2 * std). The defaults are AudioSet's, from the Audio Spectrogram Transformer."""
    return {**example, "audio": spectrograms.normalize(example["audio"], mean=mean, std=std)}
