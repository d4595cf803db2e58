"""ViT and SigLIP in evaluation, against transformers' processors on one core.

This module is also mmpre's side.
"""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mmpre
from tools.bench.harness import rounds, tables
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Hosts, Process
from tools.bench.recipes import inputs
from tools.bench.recipes.cases import Job
from tools.bench.recipes.races import take_turn

_OURS, _PEER = "tools.bench.encoders", "tools.bench.peer.encoders"
_BATCH_SIZE = 16
_CHECKPOINTS = {"google/vit-base-patch16-224": "label", "google/siglip-base-patch16-224": "caption"}
_CELLS = {"label": lambda row: 0, "caption": lambda row: f"A large {row['name']} in plain view, seen from close by."}
_PEERS = {
    "Pillow, PIL processor": ("Pillow", "pil"),
    "Pillow, torchvision processor": ("Pillow", "torchvision"),
    "torchvision, torchvision processor": ("torchvision", "torchvision"),
}
_LEVEL = 2 / 255  # Both checkpoints normalise to -1..1.


def _load(job: Job) -> Any:
    return mmpre.load(job.recipe, job.split, epochs=None, **job.load_options() | {"batch_size": _BATCH_SIZE})


def batches(job: Job) -> Iterator[int]:
    for _ in _load(job):
        yield _BATCH_SIZE


def first_batch(job: Job) -> dict[str, np.ndarray]:
    with _load(job) as stream:
        return next(stream)


def _agreement(ours: dict[str, np.ndarray], theirs: dict[str, np.ndarray]) -> dict[str, Any]:
    levels = np.abs(ours["pixel_values"] - theirs["pixel_values"]).mean() / _LEVEL
    others_equal = all(np.array_equal(ours[key], theirs[key]) for key in theirs.keys() - {"pixel_values"})
    return {"mean_error": levels, "matches": levels <= 1 and others_equal}


def race(hosts: Hosts, job: Job, count: int, seconds: float) -> dict[str, dict[str, Any]]:
    """Returns each side's CPU time. A peer's line also has mmpre's speed over it, and their difference in levels."""
    orders: dict[str, Any] = {"mmpre": job, **{name: (job, _BATCH_SIZE, *way) for name, way in _PEERS.items()}}
    with contextlib.ExitStack() as stack:
        sides: dict[str, Process] = {}
        firsts = {}
        for name, order in orders.items():
            sides[name] = stack.enter_context(hosts.fork(_OURS if name == "mmpre" else _PEER))
            firsts[name] = sides[name].call("first_batch", order)
            sides[name].call("open", order)
            sides[name].call("take")
            sides[name].settle()
        turns = {name: functools.partial(take_turn, side, seconds, _BATCH_SIZE) for name, side in sides.items()}
        costs = {name: [turn.cpu_seconds for turn in own] for name, own in rounds.take_turns(turns, count).items()}
    figures: dict[str, dict[str, Any]] = {name: {"cpu_seconds": statistics.median(own)} for name, own in costs.items()}
    for name in _PEERS:
        figures[name]["speed_over_peer"] = rounds.ratio(costs[name], costs["mmpre"])._asdict()
        figures[name] |= _agreement(firsts["mmpre"], firsts[name])
    return figures


def main() -> int:
    parser = argparse.ArgumentParser("tools/benchmark encoders", description=__doc__.partition("\n")[0])
    parser.add_argument("places", metavar="FOLDER", type=Path, nargs="+", help="COCO's images and instances")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=1.0, help="of one turn; default: %(default)s")
    parser.add_argument("--sizes", type=int, default=500, help="images with a size of their own; default: %(default)s")
    options, matches = parser.parse_args(), True
    with tempfile.TemporaryDirectory(prefix="mmpre-benchmark-") as work, Hosts() as hosts:
        for side in (_OURS, _PEER):
            hosts.start(side)
        try:
            rows = inputs.vary_sizes(inputs.find_objects(options.places, 64), Path(work, "images"), options.sizes)
            print("JPEG, one core, per image. A peer is a decoder and a processor; errors are in levels of 255.")
            for name, column in _CHECKPOINTS.items():
                cells = ({"path": row["path"], column: _CELLS[column](row)} for row in rows)
                job = Job(f"hf:{name}", "validation", inputs.write_rows(Path(work, f"{column}.jsonl"), cells))
                figures = race(hosts, job, options.rounds, options.seconds)
                matches &= all(line.get("matches", True) for line in figures.values())
                print(f"\n{tables.table(name, figures)}", flush=True)
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            return 1
    return int(not matches)


if __name__ == "__main__":
    sys.exit(main())
