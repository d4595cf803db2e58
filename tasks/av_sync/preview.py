"""Shows video with its audio: a clip to play, the offset on a timeline, and the spectrogram of each segment."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.jobs.preview import audio_panels, pixels, video_panels
from mmpre.jobs.preview.markup import Html, color, figure, grid, image_url, panel, player, still, tag
from mmpre.jobs.preview.slots import Panel, Slot

_WIDTH, _MARGIN = 860, 64
_VIDEO_TOP, _AUDIO_TOP, _BAR_HEIGHT, _AXIS = 8, 116, 64, 194


def _notes(example: Example, notes: Example) -> Example:
    """Keeps `fps`, when each segment starts, and the waveform once it is in segments."""
    new = {"fps": tf.convert_to_tensor(example["fps"])} if "fps" in example else {}
    audio, starts = example.get("audio"), example.get("segment_first_samples")
    if audio is not None and starts is not None and audio.shape.rank == 2 and audio.shape[0] == starts.shape[0]:
        new["audio_waveform"] = audio
    for name, first, rate in [
        ("video_seconds", "segment_first_frames", "fps"),
        ("audio_seconds", "segment_first_samples", "sample_rate"),
    ]:
        # Only once, as they count at the rates of the decode.
        if name not in notes and first in example and rate in example:
            new[name] = tf.cast(example[first], tf.float64) / tf.cast(example[rate], tf.float64)
    return new


def _shows(slot: Slot) -> set[str]:
    has_audio = "audio" in slot.features and {"audio_waveform", "audio_rate"} <= slot.notes.keys()
    return {"video", "audio"} if has_audio and (_is_segmented(slot) or pixels.frame_axes(slot, "video") == 1) else set()


def _is_segmented(slot: Slot) -> bool:
    return "video_seconds" in slot.notes and pixels.frame_axes(slot, "video") == 2


def _render(slots: Sequence[Slot]) -> Iterator[Html]:
    """Shows `video` and `audio`, which may each be whole or in segments."""
    slot, notes = slots[0], slots[0].notes
    video, audio = pixels.to_images(slot, "video"), notes["audio_waveform"]
    fps, rate = float(notes.get("fps", 25)), int(notes["audio_rate"])
    audio = _join(audio, notes["audio_seconds"], rate) if audio.ndim == 2 else audio[: notes["audio_length"]]
    frames = _join(video, notes["video_seconds"], fps) if _is_segmented(slot) else video
    if not _is_segmented(slot):
        yield from video_panels.clip_panels(slots, "video")
    yield panel(
        "Video and audio",
        tag("div.beside", player(frames, fps, audio, rate), _timeline(slot, frames, fps, audio, rate)),
        note="played as the model gets them; the timeline shows where in the clip each is from",
    )
    yield from _segments(slot, video) if _is_segmented(slot) else audio_panels.spectrogram_panels(slot, "audio")


def _join(segments: np.ndarray, seconds: np.ndarray, rate: float) -> np.ndarray:
    """Lays [S, L, ...] out by their start times. Where two overlap the later one shows, and gaps are zeros."""
    starts = np.rint((seconds - seconds.min()) * rate).astype(int)
    whole = np.zeros((starts.max() + segments.shape[1], *segments.shape[2:]), segments.dtype)
    for start, segment in zip(starts, segments, strict=True):
        whole[start : start + len(segment)] = segment
    return whole


def _start_seconds(slot: Slot, note: str, feature: str, rate: float) -> float:
    return float(slot.notes[note].min() if note in slot.notes else slot.features.get(feature, 0) / rate)


def _timeline(slot: Slot, frames: np.ndarray, fps: float, audio: np.ndarray, rate: int) -> Html:
    seen, heard = (
        _start_seconds(slot, "video_seconds", "first_frame", fps),
        _start_seconds(slot, "audio_seconds", "first_sample", rate),
    )
    end = math.ceil(max(seen + len(frames) / fps, heard + len(audio) / rate))
    scale = (_WIDTH - _MARGIN - 16) / end
    x_seen, x_heard = _MARGIN + seen * scale, _MARGIN + heard * scale
    video_width, audio_width = len(frames) / fps * scale, len(audio) / rate * scale

    count = max(1, round(video_width * frames.shape[1] / frames.shape[2] / _BAR_HEIGHT))
    film = np.hstack(list(frames[((np.arange(count) + 0.5) * len(frames) / count).astype(int)]))

    between = (_VIDEO_TOP + _BAR_HEIGHT + _AUDIO_TOP) / 2
    link = f"M{x_seen:.1f} {_VIDEO_TOP}V{between}H{x_heard:.1f}V{_AUDIO_TOP + _BAR_HEIGHT}"
    ticks = range(0, end + 1, math.ceil(end / 12))
    film_box = {"height": _BAR_HEIGHT, "preserveAspectRatio": "none"}
    return tag(
        "svg",
        (tag("path.rule", d=f"M{_MARGIN + tick * scale:.1f} 0V{_AXIS}") for tick in ticks),
        (tag("text.tick", f"{tick} s", x=_MARGIN + tick * scale, y=_AXIS + 16) for tick in ticks),
        tag("text", "video", x=0, y=_VIDEO_TOP + _BAR_HEIGHT / 2 + 4),
        tag("text", "audio", x=0, y=_AUDIO_TOP + _BAR_HEIGHT / 2 + 4),
        tag("image", href=image_url(film), x=x_seen, y=_VIDEO_TOP, width=video_width, **film_box),
        audio_panels.envelope(audio, x_heard, _AUDIO_TOP, audio_width, _BAR_HEIGHT),
        tag("path", d=link, fill="none", stroke=color(1), stroke_width=2.5),
        tag("text.offset", _offset_text(slot, heard - seen), x=max(x_seen, x_heard) + 10, y=between + 5, fill=color(1)),
        viewBox=f"0 0 {_WIDTH} {_AXIS + 24}",
    )


def _offset_text(slot: Slot, measured: float) -> str:
    offset = round(float(slot.features.get("offset_seconds", measured)), 2)
    if not offset:
        return "in sync"
    name = "offset" if "offset_seconds" in slot.features else "shifted by"
    return f"{name} {offset:+.2f} s: the audio comes {'early' if offset > 0 else 'late'}"


def _segments(slot: Slot, video: np.ndarray) -> Iterator[Html]:
    """Shows each segment's middle frame, above its spectrogram if it has its own."""
    heatmaps, note = audio_panels.heatmaps(slot, "audio")
    if len(heatmaps) != len(video):
        yield from audio_panels.spectrogram_panels(slot, "audio")
        heatmaps, note = [], ""
    stills = [still(segment[len(segment) // 2], 160) for segment in video]
    cells = (figure([frame, heatmaps[n : n + 1]], f"segment {n}") for n, frame in enumerate(stills))
    yield panel("Segments", grid(cells, min(audio_panels.MAX_COLUMNS, max(len(stills), 6))), note=note)


PANELS = [Panel(_shows, _render, _notes)]
