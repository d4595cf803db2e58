"""Peak memory and start-up of `kinetics` training: by the number of a mixture's members, and on large frames.

Usage: tools/benchmark memory [--members 1 24 200] [--heights 1080] [--threads 8] [--batches 6]

It needs no peer. Each case runs in a process of its own, on synthetic H.264 clips, with batches of 8. The start is the
CPU time from `mmpre.load` to the first batch, without the imports.
"""

import argparse
import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mmpre
from mmpre.media.synthetic import write_video

_ROWS, _FRAMES, _MIXTURE_HEIGHT = 16, 32, 360


def write_clips(folder: Path, height: int) -> Path:
    """Returns a manifest of one 16:9 clip under several names."""
    folder.mkdir()
    blocks = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
    frame = blocks.repeat(height // 9, 0).repeat(height // 9, 1)
    frames = (np.roll(frame, 4 * number, 1) for number in range(_FRAMES))
    write_video(folder / "0.mp4", frames, video_options={"preset": "ultrafast"})
    for row in range(1, _ROWS):
        os.link(folder / "0.mp4", folder / f"{row}.mp4")
    (folder / "clips.csv").write_text("path,label\n" + "".join(f"{row}.mp4,{399 - row}\n" for row in range(_ROWS)))
    return folder / "clips.csv"


def measure(manifest: str, members: int, threads: int | None, batches: int) -> str:
    """Reads some batches in this process, and returns the cells of its row."""
    importlib.import_module("mmpre.tasks")
    data = {f"member{number}": manifest for number in range(members)} if members > 1 else manifest
    started = time.process_time()
    stream = mmpre.load("kinetics", manifest=data, threads=threads, epochs=None, on_error="raise")
    next(stream)
    start = time.process_time() - started
    for _ in range(batches - 1):
        next(stream)
    return f"{start:.1f} s | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--members", type=int, nargs="*", default=[1, 24, 200])
    parser.add_argument("--heights", type=int, nargs="*", default=[1080])
    parser.add_argument("--threads", type=int, default=8, help="for --heights; mixtures take the default")
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(measure(*options.case))
        return
    cases = [(_MIXTURE_HEIGHT, members, None) for members in options.members]
    cases += [(height, 1, options.threads) for height in options.heights]
    print("| Frames | Members | Threads | Start | Peak memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="mmpre-bench-") as folder:
        manifests = {height: write_clips(Path(folder, str(height)), height) for height in {each[0] for each in cases}}
        for height, members, threads in cases:
            case = json.dumps([str(manifests[height]), members, threads, options.batches])
            command = [sys.executable, "-m", "tools.bench.memory", "--case", case]
            cells = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
            print(f"| {height}p | {members} | {threads or 'default'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
