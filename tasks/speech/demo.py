"""The family's part of `mmpre demo`: vowels from a tiny speech synthesiser, with their transcripts and voices."""

import functools
import json

import numpy as np

from mmpre.jobs.demo.entries import Demo, Files
from mmpre.jobs.demo.scenes import SPLITS
from mmpre.jobs.preview.markup import wav_bytes

_SAMPLE_RATE = 16000
_VOWEL_SECONDS = 0.6
_FORMANTS_HZ = {"ah": (730, 1090, 2440), "eh": (530, 1840, 2480), "ee": (270, 2290, 3010), "oo": (300, 870, 2240)}
_PITCHES_HZ = {"low voice": 110, "high voice": 210}


def _row(number: int) -> dict[str, str]:
    vowels = np.random.RandomState(number).choice(list(_FORMANTS_HZ), 6 + number % 5)
    voice = list(_PITCHES_HZ)[number % len(_PITCHES_HZ)]
    return {"path": f"audio/vowels_{number:02}.wav", "split": SPLITS[number], "text": " ".join(vowels), "label": voice}


def _vowel(name: str, pitch_hz: float) -> np.ndarray:
    """Returns the harmonics of a falling pitch, each as strong as the vowel's formants make it."""
    time = np.arange(round(_VOWEL_SECONDS * _SAMPLE_RATE)) / _SAMPLE_RATE
    harmonics_hz = np.arange(pitch_hz, 4000, pitch_hz)
    gains = sum(
        1 / (1 + ((harmonics_hz - formant) / 80) ** 2) / rank for rank, formant in enumerate(_FORMANTS_HZ[name], 1)
    )
    waves = np.sin(2 * np.pi * np.outer(harmonics_hz, time * (1.05 - 0.1 * time)))
    return 0.2 * gains @ waves * np.sin(np.pi * np.minimum(1.2 * time / _VOWEL_SECONDS, 1)).clip(0) ** 0.5


def _recording(number: int) -> bytes:
    row = _row(number)
    samples = np.concatenate([_vowel(name, _PITCHES_HZ[row["label"]]) for name in row["text"].split()])
    return wav_bytes(samples + np.random.RandomState(number).normal(0, 0.002, len(samples)), _SAMPLE_RATE)


def _manifest() -> str:
    return "".join(json.dumps(_row(number)) + "\n" for number in range(len(SPLITS)))


_FILES: Files = {
    **{_row(number)["path"]: functools.partial(_recording, number) for number in range(len(SPLITS))},
    "speech.jsonl": _manifest,
}

DEMOS = [
    Demo("speech_recognition", "speech.jsonl", _FILES, {"SECONDS": 8}),
    Demo("audio_classification", "speech.jsonl", _FILES),
]
