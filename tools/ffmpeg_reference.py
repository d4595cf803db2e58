"""Records what the ffmpeg command makes of a few synthetic clips, for the test of av_sync's scaler and resampler.

    python tools/ffmpeg_reference.py tests/reference/ffmpeg.npz

The clips are lossless and made from seeds, so the test writes them again and does not need ffmpeg.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

SHORT_SIDE = 32
FIRST_FRAME, FRAMES = 2, 4  # What is kept, at 25 fps.
SAMPLES_PER_FRAME = 640
_SECONDS = 0.4


class Clip(NamedTuple):
    height: int
    width: int
    fps: int
    sample_rate: int
    channels: int


CLIPS = {
    "shrunk": Clip(96, 120, 25, 44100, 2),
    "portrait": Clip(72, 48, 30, 48000, 1),
    "enlarged": Clip(20, 30, 25, 8000, 1),
}


def write_clip(clip: Clip, path: Path) -> None:
    """Writes blocks of noise as yuv420p, and tones that sweep up to half the sample rate, where aliasing shows."""
    random = np.random.RandomState(clip.height)
    with av.open(path, "w") as container:
        video: Any = container.add_stream("ffv1", rate=clip.fps)
        video.pix_fmt, video.height, video.width = "yuv420p", clip.height, clip.width
        layout = "mono" if clip.channels == 1 else "stereo"
        audio: Any = container.add_stream("pcm_f32le", rate=clip.sample_rate, layout=layout)
        for _ in range(round(_SECONDS * clip.fps)):
            luma = random.randint(40, 216, (clip.height // 2, clip.width // 2)).repeat(2, 0).repeat(2, 1)
            chroma = random.randint(108, 148, (clip.height // 2, clip.width))
            planes = np.concatenate([luma, chroma]).astype(np.uint8)
            container.mux(video.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        steps = np.arange(round(_SECONDS * clip.sample_rate))[:, None]
        sweeps = 0.5 * np.sin(np.pi * steps**2 / (clip.sample_rate * (0.1 + 0.03 * np.arange(clip.channels))))
        samples = av.AudioFrame.from_ndarray(sweeps.astype(np.float32).reshape(1, -1), "flt", layout)
        samples.sample_rate, samples.pts = clip.sample_rate, 0
        container.mux([*video.encode(None), *audio.encode(samples), *audio.encode(None)])


def _ffmpeg(path: Path, *words: str) -> bytes:
    return subprocess.run(["ffmpeg", "-v", "error", "-i", path, *words, "-"], check=True, stdout=subprocess.PIPE).stdout


def _record(clip: Clip, path: Path) -> dict[str, np.ndarray]:
    height, width = (side * SHORT_SIDE // min(clip.height, clip.width) for side in (clip.height, clip.width))
    kept = slice(FIRST_FRAME, FIRST_FRAME + FRAMES)
    # mmpre takes the frame that is on screen, and scales bilinearly. Neither is ffmpeg's default.
    # A converted file would hold yuv420p, which its reader turns into RGB.
    filters = f"fps=25:round=up,scale={width}:{height}:flags=bilinear,format=yuv420p,scale,format=rgb24"
    video = np.frombuffer(_ffmpeg(path, "-vf", filters, "-f", "rawvideo"), np.uint8).reshape(-1, height, width, 3)
    # Synchformer resamples each channel and then takes their mean, which `-ac 1` does not give.
    audio = np.frombuffer(_ffmpeg(path, "-ar", "16000", "-f", "f32le"), "<f4").reshape(-1, clip.channels).mean(axis=1)
    return {"video": video[kept], "audio": audio[kept.start * SAMPLES_PER_FRAME : kept.stop * SAMPLES_PER_FRAME]}


def main(out: str) -> None:
    arrays: dict[str, Any] = {"version": subprocess.check_output(["ffmpeg", "-version"], text=True).splitlines()[0]}
    with tempfile.TemporaryDirectory() as folder:
        for name, clip in CLIPS.items():
            write_clip(clip, path := Path(folder, f"{name}.mkv"))
            arrays |= {f"{name}/{key}": array for key, array in _record(clip, path).items()}
    np.savez_compressed(out, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
