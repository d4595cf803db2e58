"""The pieces that a preview is made of: elements whose text is always escaped, and embedded images and clips."""

import base64
import html
import io
import pathlib
import tempfile
import wave
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from mmpre.media.synthetic import write_video

_PALETTE = ("#2563eb", "#e8590c", "#0ca678", "#ae3ec9", "#c99700", "#e03177", "#0c99b5", "#66a80f", "#7048e8")
_VOID_ELEMENTS = ("img", "meta")


class Html(str):
    """Markup that `tag` has made. Any other string is text."""


def tag(name: str, /, *children: Any, **attributes: Any) -> Html:
    """Returns an element. "div.card.wide" gives it classes, and an attribute's underscores become dashes.

    A child is `Html`, text, None for nothing, or an iterable of those.
    """
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    listed = "".join(f' {key.replace("_", "-")}="{html.escape(_plain(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>" + ("" if name in _VOID_ELEMENTS else f"{_markup(children)}</{name}>"))


def _plain(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)


def _markup(child: Any) -> str:
    if child is None or isinstance(child, Html):
        return child or ""
    return html.escape(child) if isinstance(child, str) else "".join(map(_markup, child))


def color(number: int) -> str:
    """Returns a colour, as "#rrggbb", that differs from those of the neighbouring numbers."""
    return _PALETTE[number % len(_PALETTE)]


def panel(title: str, *children: Any, note: str = "") -> Html:
    """Returns a titled part of an example."""
    return tag("div.panel", tag("h4", title, tag("small", note) if note else None), children)


def figure(content: Any, caption: str) -> Html:
    return tag("figure", content, tag("figcaption", caption))


def grid(cells: Iterable[Html], columns: int) -> Html:
    return tag("div.grid", cells, style=f"grid-template-columns:repeat({columns},minmax(0,1fr))")


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def jpeg_bytes(pixels: np.ndarray, longest_side: int = 1024) -> bytes:
    """Encodes uint8 [H, W, 3], shrunk if a side is longer than that."""
    image, file = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(file, "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def mp4_bytes(frames: Iterable[np.ndarray], **options: Any) -> bytes:
    """Encodes H.264 and AAC. The arguments are those of `write_video`."""
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "clip.mp4")
        write_video(path, frames, container_options={"movflags": "faststart"}, **options)
        return path.read_bytes()


def image_url(pixels: np.ndarray, longest_side: int = 1024) -> str:
    return _data_url("image/jpeg", jpeg_bytes(pixels, longest_side))


def still(pixels: np.ndarray, longest_side: int = 1024) -> Html:
    return tag("img", src=image_url(pixels, longest_side), alt="")


def player(frames: np.ndarray, fps: float, waveform: np.ndarray | None = None, sample_rate: int = 16000) -> Html:
    """Returns a player for uint8 [T, H, W, 3]. A clip without audio plays by itself, in a loop."""
    # Browsers play only H.264 with halved chroma, which needs even sides.
    padding = [(0, 0), (0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)]
    even = np.pad(frames, padding, "edge") if np.any(padding) else frames
    audio = None if waveform is None else np.nan_to_num(waveform).clip(-1, 1)
    clip = mp4_bytes(even, fps=fps, audio=audio, sample_rate=sample_rate, video_options={"crf": "21"})
    behavior = dict.fromkeys(["autoplay", "loop", "muted"] if audio is None else ["controls"], "")
    return tag("video", src=_data_url("video/mp4", clip), poster=image_url(even[0]), playsinline="", **behavior)


def wav_bytes(waveform: np.ndarray, sample_rate: int) -> bytes:
    """Encodes float [samples]. A waveform that passes full scale is turned down to it."""
    samples, file = np.nan_to_num(waveform.astype(np.float32)), io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, sample_rate, 0, "NONE", ""))
        writer.writeframes((samples / np.abs(samples).max(initial=1) * 32767).astype(np.int16).tobytes())
    return file.getvalue()


def audio_player(waveform: np.ndarray, sample_rate: int) -> Html:
    """Returns a player for float [samples]."""
    return tag("audio", src=_data_url("audio/wav", wav_bytes(waveform, sample_rate)), controls="")
