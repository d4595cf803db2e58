"""The cost of shuffled two-second ranges from many hour-long files, against one. It needs no peer.

Usage: tools/benchmark long_files [--files 60] [--ranges 300] [--rounds 3] [--audio]

The frames are tiny (H.264 at 30 fps, with AAC), so decoding hides little of what finding a range costs. Each file is
opened once before the timing, as in a first epoch. The figures are CPU time in one thread.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from mmpre.media.opener import forget_clips, open_clip
from mmpre.media.synthetic import write_video

_FPS, _RATE, _PART_SECONDS, _RANGE_SECONDS = 30, 48000, 8, 2


def write_long_file(path: Path, seconds: int) -> None:
    """Repeats the packets of a short clip."""
    random = np.random.default_rng(0)
    part = path.with_name("part.mp4")
    frames = random.integers(96, 160, (_FPS * _PART_SECONDS, 8, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    audio = random.normal(0, 0.1, _RATE * _PART_SECONDS).astype(np.float32)
    write_video(part, frames, fps=_FPS, audio=audio, sample_rate=_RATE, video_options={"g": str(_FPS)})
    with av.open(str(part)) as source, av.open(str(path), "w") as target:
        streams = [target.add_stream_from_template(stream) for stream in source.streams]
        packets = [packet for packet in source.demux() if packet.size and (packet.pts or 0) >= 0]
        for start_seconds in range(0, seconds, _PART_SECONDS):
            for packet in packets:
                copy, shift = av.Packet(bytes(packet)), int(start_seconds / packet.time_base)
                copy.pts, copy.dts = (packet.pts or 0) + shift, (packet.dts or 0) + shift
                copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
                copy.duration, copy.stream = packet.duration, streams[packet.stream_index]
                target.mux(copy)


def milliseconds_per_range(paths: list[Path], count: int, with_audio: bool, random: np.random.Generator) -> float:
    """Reads 16 frames of random ranges, and perhaps their audio."""
    started = time.process_time()
    for number in random.integers(len(paths), size=count):
        clip = open_clip(paths[number], with_audio=with_audio)
        first = int(random.integers(clip.info.num_frames - _FPS * _RANGE_SECONDS))
        list(clip.frames(first + np.arange(16) * _FPS * _RANGE_SECONDS // 16))
        if with_audio:
            clip.audio(16000, first * 16000 // _FPS, 16000 * _RANGE_SECONDS)
    return (time.process_time() - started) * 1000 / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"files": 60, "seconds": 3600, "ranges": 300, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--suffixes", nargs="+", default=["mp4", "mkv"])
    parser.add_argument("--audio", action="store_true", help="also index and read the audio")
    options, random = parser.parse_args(), np.random.default_rng(0)
    print(f"| Format | First opening | One file | {options.files} files | Ratio |\n|---|---|---|---|---|")
    for suffix in options.suffixes:
        with tempfile.TemporaryDirectory(prefix="mmpre-bench-") as folder:
            paths = [Path(folder, f"{number}.{suffix}") for number in range(options.files)]
            write_long_file(paths[0], options.seconds)
            for path in paths[1:]:
                os.link(paths[0], path)  # Indexes are kept by path, so these count as other files.
            forget_clips()
            started = time.process_time()
            for path in paths:
                open_clip(path, with_audio=options.audio)
            opening = (time.process_time() - started) * 1000 / len(paths)
            rounds = [
                [milliseconds_per_range(chosen, options.ranges, options.audio, random) for chosen in (paths[:1], paths)]
                for _ in range(options.rounds)
            ]
        one, many = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(pair[1] / pair[0] for pair in rounds)
        print(f"| {suffix} | {opening:.0f} ms | {one:.1f} ms | {many:.1f} ms | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
