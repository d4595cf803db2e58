"""Shows audio: a waveform to see and to play, and spectrograms."""

from collections.abc import Iterator

import cv2
import numpy as np

from mmpre.jobs.preview import pixels
from mmpre.jobs.preview.markup import Html, audio_player, color, grid, panel, still, tag
from mmpre.jobs.preview.slots import Slot
from mmpre.ops.audio import spectrograms

MAX_COLUMNS = 14
_WIDTH, _HEIGHT = 860, 64


def waveform_panel(slot: Slot, key: str) -> Html:
    """Shows the last waveform that the feature was."""
    waveform = slot.notes[f"{key}_waveform"]
    waveform = waveform.ravel() if waveform.ndim > 1 else waveform[: slot.notes[f"{key}_length"]]
    plot = tag("svg", envelope(waveform, 0, 0, _WIDTH, _HEIGHT), viewBox=f"0 0 {_WIDTH} {_HEIGHT}")
    if (rate := slot.notes.get(f"{key}_rate")) is None:
        return panel(key, plot, note="no step describes its sample rate, so it cannot be played")
    note = f"{len(waveform) / rate:.2f} s at {rate:,} Hz"
    return panel(key, tag("div.beside", audio_player(waveform, int(rate)), plot), note=note)


def envelope(waveform: np.ndarray, left: float, top: float, width: float, height: float) -> list[Html]:
    """Returns SVG shapes that plot a waveform's peaks in a box."""
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(np.nan_to_num(waveform)), 300)])
    heights = peaks / max(peaks.max(), 1e-6) * (height / 2 - 4) + 0.4
    xs, middle = np.linspace(left, left + width, len(peaks)), top + height / 2
    outline = zip([*xs, *xs[::-1]], [*(middle - heights), *(middle + heights[::-1])], strict=True)
    return [
        tag("rect", x=left, y=top, width=width, height=height, fill=color(0), opacity=0.14),
        tag("polygon", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in outline), fill=color(0)),
    ]


def heatmaps(slot: Slot, key: str) -> tuple[list[Html], str]:
    """Returns an image of each [bands, time] in the feature, and a note on their one colour scale."""
    values, waveform = np.asarray(pixels.unpermuted(slot, key)), slot.notes.get(f"{key}_waveform", 0)
    if values.ndim < 2 or not values.size or values.shape == np.shape(waveform):
        return [], ""
    values = values.swapaxes(-1, -2) if slot.info(key).layout.endswith("tf") else values
    frames = shown = values.shape[-1]
    if values.ndim == 2 and np.ndim(waveform) == 1 and slot.info(key).layout in ("ft", "tf"):
        shown = max(1, round(frames * int(slot.notes[f"{key}_length"]) / len(waveform)))
    low, high = pixels.finite_range(values)
    maps = _colored(pixels.stretched(values[..., :shown], low, high))
    note = f"{key} runs from {low:.2f} (black) to {high:.2f} (yellow), with low bands at the bottom"
    return maps, note + (f"; the last {frames - shown:,} frames are padding, and not shown" if shown < frames else "")


def _colored(shades: np.ndarray) -> list[Html]:
    maps = shades.reshape(-1, *shades.shape[-2:])
    return [still(cv2.applyColorMap(each[::-1], cv2.COLORMAP_MAGMA)[..., ::-1]) for each in maps]


def _heatmap_of_samples(slot: Slot, key: str) -> tuple[list[Html], str]:
    if np.ndim(slot.features.get(key, 0)) != 1 or (rate := slot.notes.get(f"{key}_rate")) is None:
        return [], ""
    waveform = np.nan_to_num(slot.notes[f"{key}_waveform"][: max(1, slot.notes[f"{key}_length"])])
    logs = spectrograms.for_display(waveform.astype(np.float32), int(rate)).numpy()
    shades = pixels.stretched(logs, *pixels.finite_range(logs))
    return _colored(shades), "only for this page: the model gets the samples"


def spectrogram_panels(slot: Slot, key: str) -> Iterator[Html]:
    maps, note = heatmaps(slot, key)
    if not maps:
        maps, note = _heatmap_of_samples(slot, key)
    if maps:
        style = "div.spectra.single" if len(maps) == 1 else "div.spectra"
        yield panel("Spectrogram", tag(style, grid(maps, min(MAX_COLUMNS, len(maps)))), note=note)
