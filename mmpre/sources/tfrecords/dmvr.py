"""The keys of DMVR's and MediaPipe's `SequenceExample`, and the rates of their clips, which DMVR does not store.

The frame rate is the first of these that a record has: `image/frame_rate`; `image/timestamp`; the time from
`clip/start/timestamp` to `clip/end/timestamp`; the audio's length; 30. The sample rate is
`WAVEFORM/feature/sample_rate`; else the usual rate at which the samples fill the clip; else 48 kHz, with a warning.
"""

import math
from collections.abc import Mapping
from typing import Any

from mmpre.media.video.frame_folders import FOLDER_FPS

FRAMES, SAMPLES = "image/encoded", "WAVEFORM/feature/floats"
# The keys that stand in for a reader's columns.
COLUMNS = {"label": "clip/label/index", "caption": "caption/string", "id": "example/id"}
# These describe the video that a clip was cut from, or repeat what is read from another key.
DESCRIPTIVE = (
    *("clip/start/timestamp", "clip/end/timestamp", "clip/label/text", "clip/label/string", "clip/data_path"),
    *("video/filename", "image/filename", "image/timestamp", "WAVEFORM/feature/timestamp"),
)

_AUDIO_KEYS = (SAMPLES, "audio", "waveform", "speech")
_USUAL_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000)
_DMVR_RATE = 48000

Cells = Mapping[str, Any]


def is_audio(key: str) -> bool:
    """Says whether numbers under this key are samples, however few."""
    return key in _AUDIO_KEYS


def _positive(cells: Cells, *keys: str) -> float | None:
    values = (cells.get(key) for key in keys)
    return next((value for value in values if isinstance(value, int | float) and 0 < value < math.inf), None)


def stated_audio(cells: Cells, key: str) -> tuple[int, int]:
    """Returns the sample rate, or 0, and the channels that a record states for the samples under a key."""
    prefixes = (key.removesuffix("floats").rstrip("/") + "/", "")
    rate = _positive(cells, *(prefix + name for prefix in prefixes for name in ("sample_rate", "sampling_rate")))
    channels = _positive(cells, *(prefix + "num_channels" for prefix in prefixes))
    return round(rate or 0), max(1, round(channels or 1))


def _seconds(cells: Cells) -> float | None:
    start, end = cells.get("clip/start/timestamp"), cells.get("clip/end/timestamp")
    return (end - start) / 1e6 if isinstance(start, int) and isinstance(end, int) and end > start else None


def _stated_frame_rate(cells: Cells) -> float | None:
    if fps := _positive(cells, "image/frame_rate", "frame_rate", "fps"):
        return fps
    times = cells.get("image/timestamp")
    if isinstance(times, list) and isinstance(times[0], int) and times[-1] > times[0]:
        return round(1e6 * (len(times) - 1) / (times[-1] - times[0]), 3)
    return None


def frame_rate(cells: Cells, count: int, audio_seconds: float | None) -> float:
    """Returns the stated rate of `count` frames; else that which fills the clip; else that of a folder of frames."""
    if fps := _stated_frame_rate(cells):
        return float(fps)
    if not (seconds := _seconds(cells) or audio_seconds):
        return FOLDER_FPS
    whole = round(count / seconds)
    return float(whole) if whole and abs(whole * seconds - count) <= 1 else count / seconds


def sample_rate(cells: Cells, samples: int, frames: int) -> tuple[int, str]:
    """Returns the usual rate at which the samples fill the clip; or else DMVR's default, with a warning."""
    fps = _stated_frame_rate(cells)
    if seconds := frames / fps if frames and fps else _seconds(cells):
        rate = min(_USUAL_RATES, key=lambda rate: abs(rate * seconds / max(samples, 1) - 1))
        if abs(rate * seconds - samples) <= 0.03 * samples:
            return rate, ""
    return _DMVR_RATE, (
        f"some records do not tell their audio's sample rate, so it is taken as {_DMVR_RATE} Hz, DMVR's default. If it "
        "is another, write it as 'WAVEFORM/feature/sample_rate' in the context."
    )
