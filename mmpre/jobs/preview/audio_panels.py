"""Shows examples with sound: a clip to play, the offset on a timeline, and the spectrogram of each segment."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from mmpre.jobs.preview import images
from mmpre.jobs.preview.markup import Html, color, figure, grid, panel, picture, picture_url, player, tag
from mmpre.jobs.preview.samples import Slot

_WIDTH, _MARGIN = 860, 64
_PICTURE_TOP, _SOUND_TOP, _BAR_HEIGHT, _AXIS = 8, 116, 64, 194
_MOST_COLUMNS = 14


def is_segmented(slot: Slot) -> bool:
    """Says whether `video` is in segments that go with `audio`, so that `sound_panels` shows it well enough."""
    return "audio" in slot.features and "picture_seconds" in slot.notes and len(slot.shape("video")) == 5


def sound_panels(slot: Slot) -> Iterator[Html]:
    """Shows `video` and `audio`, which may each be whole or in segments."""
    video = images.pictures(slot, "video")
    if {"waveform", "sample_rate"} <= slot.notes.keys():
        yield _playback(slot, video)
    yield from _segments(slot, video if is_segmented(slot) else None)


def _playback(slot: Slot, video: np.ndarray | None) -> Html:
    notes, rate = slot.notes, int(slot.notes["sample_rate"])
    fps = float(notes.get("fps", 25))
    waveform = notes["waveform"]
    sound = _join(waveform, notes["sound_seconds"], rate) if waveform.ndim == 2 else waveform
    if video is None or video.ndim < 4:
        frames = np.zeros((math.ceil(len(sound) / rate * fps), 64, 64, 3), np.uint8)
    elif is_segmented(slot):
        frames = _join(video, notes["picture_seconds"], fps)
    else:
        frames = video.reshape(-1, *video.shape[-3:])
    timeline = _timeline(slot, frames, fps, sound, rate)
    return panel(
        "Picture and sound",
        tag("div.beside", player(frames, fps, sound, rate), timeline),
        note="played as the model gets them; the timeline shows where in the clip each is from",
    )


def _join(segments: np.ndarray, seconds: np.ndarray, rate: float) -> np.ndarray:
    """Lays [S, L, ...] out by their start times. Where two overlap the later one shows, and gaps are zeros."""
    starts = np.rint((seconds - seconds.min()) * rate).astype(int)
    whole = np.zeros((starts.max() + segments.shape[1], *segments.shape[2:]), segments.dtype)
    for start, segment in zip(starts, segments, strict=True):
        whole[start : start + len(segment)] = segment
    return whole


def _start_seconds(slot: Slot, note: str, feature: str, rate: float) -> float:
    return float(slot.notes[note].min() if note in slot.notes else slot.features.get(feature, 0) / rate)


def _timeline(slot: Slot, frames: np.ndarray, fps: float, sound: np.ndarray, rate: int) -> Html:
    seen, heard = (
        _start_seconds(slot, "picture_seconds", "first_frame", fps),
        _start_seconds(slot, "sound_seconds", "first_sample", rate),
    )
    end = math.ceil(max(seen + len(frames) / fps, heard + len(sound) / rate))
    scale = (_WIDTH - _MARGIN - 16) / end
    x_seen, x_heard = _MARGIN + seen * scale, _MARGIN + heard * scale
    picture_width, sound_width = len(frames) / fps * scale, len(sound) / rate * scale

    count = max(1, round(picture_width * frames.shape[1] / frames.shape[2] / _BAR_HEIGHT))
    film = np.hstack(list(frames[((np.arange(count) + 0.5) * len(frames) / count).astype(int)]))
    peaks = np.array([part.max(initial=0) for part in np.array_split(np.abs(np.nan_to_num(sound)), 300)])
    heights = peaks / max(peaks.max(), 1e-6) * (_BAR_HEIGHT / 2 - 4) + 0.4
    xs, middle = np.linspace(x_heard, x_heard + sound_width, len(peaks)), _SOUND_TOP + _BAR_HEIGHT / 2
    outline = zip([*xs, *xs[::-1]], [*(middle - heights), *(middle + heights[::-1])], strict=True)

    between = (_PICTURE_TOP + _BAR_HEIGHT + _SOUND_TOP) / 2
    link = f"M{x_seen:.1f} {_PICTURE_TOP}V{between}H{x_heard:.1f}V{_SOUND_TOP + _BAR_HEIGHT}"
    ticks = range(0, end + 1, math.ceil(end / 12))
    film_box = {"height": _BAR_HEIGHT, "preserveAspectRatio": "none"}
    return tag(
        "svg",
        (tag("path.rule", d=f"M{_MARGIN + tick * scale:.1f} 0V{_AXIS}") for tick in ticks),
        (tag("text.tick", f"{tick} s", x=_MARGIN + tick * scale, y=_AXIS + 16) for tick in ticks),
        tag("text", "picture", x=0, y=_PICTURE_TOP + _BAR_HEIGHT / 2 + 4),
        tag("text", "sound", x=0, y=middle + 4),
        tag("image", href=picture_url(film), x=x_seen, y=_PICTURE_TOP, width=picture_width, **film_box),
        tag("rect", x=x_heard, y=_SOUND_TOP, width=sound_width, fill=color(0), opacity=0.14, height=_BAR_HEIGHT),
        tag("polygon", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in outline), fill=color(0)),
        tag("path", d=link, fill="none", stroke=color(1), stroke_width=2.5),
        tag("text.offset", _offset_text(slot, heard - seen), x=max(x_seen, x_heard) + 10, y=between + 5, fill=color(1)),
        viewBox=f"0 0 {_WIDTH} {_AXIS + 24}",
    )


def _offset_text(slot: Slot, measured: float) -> str:
    offset = round(float(slot.features.get("offset_seconds", measured)), 2)
    if not offset:
        return "in sync"
    name = "offset" if "offset_seconds" in slot.features else "shifted by"
    return f"{name} {offset:+.2f} s: the sound comes {'early' if offset > 0 else 'late'}"


def _segments(slot: Slot, video: np.ndarray | None) -> Iterator[Html]:
    """Shows each segment's middle frame above its spectrogram, low bands at the bottom, all on one colour scale."""
    audio, heatmaps, note = images.unpermuted(slot, "audio"), [], ""
    if audio.ndim >= 2 and audio.shape != np.shape(slot.notes.get("waveform", 0)):
        low, high = images.finite_range(audio)
        shades = images.stretched(audio, low, high).reshape(-1, *audio.shape[-2:])
        heatmaps = [picture(cv2.applyColorMap(each[::-1], cv2.COLORMAP_MAGMA)[..., ::-1]) for each in shades]
        note = f"audio runs from {low:.2f} (black) to {high:.2f} (yellow), with low bands at the bottom"
    if video is not None:
        stills = [picture(segment[len(segment) // 2], 160) for segment in video]
        if len(stills) == len(heatmaps) or not heatmaps:
            cells = (figure([still, heatmaps[n : n + 1]], f"segment {n}") for n, still in enumerate(stills))
            yield panel("Segments", grid(cells, min(_MOST_COLUMNS, max(len(stills), 6))), note=note)
            return
    if heatmaps:
        yield panel("Spectrogram", grid(heatmaps, min(_MOST_COLUMNS, len(heatmaps))), note=note)
