"""The time from starting Python to the first batch, by phase, and against another checkout.

Each figure comes from a fresh process that reads a batch of small synthetic clips or images. A round that is not
counted first brings the libraries into the page cache. Checkouts take turns, and the ratio is taken within a round.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from mmpre.media.synthetic import write_video
from tools.bench.harness.processes import TOP
from tools.bench.harness.rounds import ratio, take_turns

_PHASES = ("imports", "load", "first batch")
_MANIFESTS = {"av_sync": "clips.csv", "ssv2": "clips.csv", "videomae": "clips.csv", "image_boxes": "boxes.json"}
_BATCH_SIZE = 2
# It uses only what the first release had.
_PROGRAM = f"""
import json, sys, time
marks = [(time.perf_counter(), time.process_time())]
from mmpre import load
import mmpre.tasks
marks.append((time.perf_counter(), time.process_time()))
stream = load(sys.argv[1], manifest=sys.argv[2], batch_size={_BATCH_SIZE}, on_error="raise")
marks.append((time.perf_counter(), time.process_time()))
next(stream)
marks.append((time.perf_counter(), time.process_time()))
print(json.dumps(marks))
"""


def write_inputs(folder: Path) -> None:
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (16, 20, 3), np.uint8).repeat(16, axis=0).repeat(16, axis=1)
    frames = (np.roll(image, shift, axis=1) for shift in range(250))
    write_video(folder / "clip.mp4", frames, audio=random.uniform(-0.3, 0.3, 160_000))
    (folder / "clips.csv").write_text("path,label\n" + "".join(f"clip.mp4,{row}\n" for row in range(_BATCH_SIZE)))
    Image.fromarray(image).save(folder / "image.jpg")
    rows = range(_BATCH_SIZE)
    coco = {
        "categories": [{"id": 1, "name": "thing"}],
        "images": [{"id": row, "file_name": "image.jpg", "height": 256, "width": 320} for row in rows],
        "annotations": [{"id": row, "image_id": row, "category_id": 1, "bbox": [8, 8, 64, 64]} for row in rows],
    }
    (folder / "boxes.json").write_text(json.dumps(coco))


def time_phases(checkout: Path, recipe: str, folder: Path) -> np.ndarray:
    """Returns [phase, (wall, CPU)] in seconds. PYTHONPATH is ignored, since it names this checkout."""
    command = [str(checkout / ".venv" / "bin" / "python"), "-E", "-c", _PROGRAM, recipe, _MANIFESTS[recipe]]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{recipe} fails in {checkout}:\n{done.stderr}")
    return np.diff(json.loads(done.stdout), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark first_batch", description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--recipes", nargs="+", choices=_MANIFESTS, default=["av_sync", "ssv2"], help="default: %(default)s")
    add("--against", metavar="CHECKOUT", type=Path, help="also time another checkout of mmpre, which has its .venv")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    checkouts = {"this": TOP} | ({"other": options.against.resolve()} if options.against else {})
    print(f"| Recipe | Checkout | {' | '.join(_PHASES)} | Seconds in all | CPU seconds |" + "\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory(prefix="mmpre-benchmark-") as work:
        write_inputs(folder := Path(work))
        for checkout in checkouts.values():
            time_phases(checkout, options.recipes[0], folder)
        for recipe in options.recipes:
            sides = {name: functools.partial(time_phases, path, recipe, folder) for name, path in checkouts.items()}
            times = {name: np.array(own) for name, own in take_turns(sides, options.rounds).items()}
            for name, own in times.items():
                columns = [*own[:, :, 0].T, *own.sum(axis=1).T]
                print(f"| {recipe} | {name} | {' | '.join(f'{statistics.median(each):.1f}' for each in columns)} |")
            if options.against:
                ratios = (ratio(*(own[:, :, clock].sum(axis=1) for own in times.values())) for clock in (0, 1))
                print(f"| {recipe} | this / other | | | | {' | '.join(map(str, ratios))} |", flush=True)


if __name__ == "__main__":
    main()
