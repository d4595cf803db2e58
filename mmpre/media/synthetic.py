"""Writes small, real video files, for the demo and for tests."""

import os
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import av
import numpy as np

_CODECS = {".webm": ("libvpx-vp9", "libopus"), ".avi": ("mpeg4", "pcm_s16le"), ".mpg": ("mpeg2video", "mp2")}
_DEFAULT_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libx265": {"crf": "18", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libvpx-vp9": {"crf": "20", "b": "0", "deadline": "realtime", "cpu-used": "8"},
}
_VARIABLE_TIME_BASE = Fraction(1, 60000)


def write_video(
    path: str | os.PathLike[str],
    frames: Iterable[np.ndarray],
    *,
    fps: float | Fraction = 25,
    audio: np.ndarray | None = None,
    sample_rate: int = 16000,
    frame_seconds: Sequence[float] | np.ndarray | None = None,
    rotation_degrees: int = 0,
    video_codec: str | None = None,
    audio_codec: str | None = None,
    video_options: Mapping[str, str] | None = None,
    container_options: Mapping[str, str] | None = None,
) -> None:
    """Encodes frames and audio into the container that the suffix names.

    Args:
        path: Gets H.264 and AAC; but VP9 and Opus in `.webm`, MPEG-4 and PCM in `.avi`, MPEG-2 and MP2 in `.mpg`.
        frames: Each uint8 [H, W, 3]. At least one.
        fps: Frames per second. 29.97 and the like mean the exact NTSC rates.
        audio: Float [samples] or [channels, samples], with full scale at 1. It starts with the first frame.
        sample_rate: Of `audio`.
        frame_seconds: When each frame is shown, for a variable rate.
        rotation_degrees: The counter-clockwise turn that players are to apply.
        video_codec: The name of another encoder of FFmpeg's.
        audio_codec: Likewise.
        video_options: For the encoder, such as {"g": "12"}.
        container_options: For the muxer, such as {"movflags": "faststart"}.
    """
    usual_video, usual_audio = _CODECS.get(os.path.splitext(path)[1].lower(), ("libx264", "aac"))
    codec = video_codec or usual_video
    ntsc = Fraction(round(fps * 1.001) * 1000, 1001)
    rate = ntsc if fps != round(fps) and abs(float(ntsc - fps)) < 0.005 else Fraction(fps).limit_denominator(1001)
    time_base = 1 / rate if frame_seconds is None else _VARIABLE_TIME_BASE
    # An absolute path cannot be taken for a protocol.
    with av.open(os.path.abspath(path), "w", container_options=dict(container_options or {})) as container:
        options = {**_DEFAULT_OPTIONS.get(codec, {"qmax": "4"}), **(video_options or {})}
        video: Any = container.add_stream(codec, rate, options)
        video.codec_context.thread_count = 1
        video.codec_context.time_base = time_base
        if rotation_degrees:
            video.set_display_rotation(rotation_degrees)
        pending = [] if audio is None else _encode_audio(container, audio_codec or usual_audio, audio, sample_rate)
        for number, pixels in enumerate(frames):
            if number == 0:
                video.height, video.width = pixels.shape[:2]
                is_odd = codec in ("libx264", "libx265") and (video.height % 2 or video.width % 2)
                video.pix_fmt = "yuv444p" if is_odd else video.codec_context.codec.video_formats[0].name
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.time_base = time_base
            frame.pts = number if frame_seconds is None else round(frame_seconds[number] / time_base)
            container.mux(video.encode(frame))
            while pending and pending[-1].pts * pending[-1].time_base <= frame.pts * time_base - 1:
                container.mux(pending.pop())
        container.mux(video.encode(None))
        container.mux(pending[::-1])


def _encode_audio(container: Any, codec: str, audio: np.ndarray, sample_rate: int) -> list[Any]:
    """Adds a stream, and returns its packets, last first."""
    samples = np.ascontiguousarray(np.atleast_2d(audio), np.float32)
    layout = av.AudioLayout(f"{len(samples)}c").name
    rates = av.Codec(codec, "w").audio_rates or [sample_rate]
    stream = container.add_stream(codec, sample_rate if sample_rate in rates else max(rates), layout=layout)
    packets = []
    for start in range(0, samples.shape[1], 4096):
        frame = av.AudioFrame.from_ndarray(samples[:, start : start + 4096].copy(), "fltp", layout)
        frame.sample_rate, frame.time_base, frame.pts = sample_rate, Fraction(1, sample_rate), start
        packets += stream.encode(frame)
    return [*packets, *stream.encode(None)][::-1]
