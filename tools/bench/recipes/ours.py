"""mmpre's side: `mmpre.load` with its default threads and prefetch. It also runs with another checkout's mmpre."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import mmpre.tasks
from mmpre import load  # The imports belong to the host, not to a timed start.
from tools.bench.recipes.cases import BATCH_SIZE, Job


def location() -> str:
    return mmpre.__file__


def batches(job: Job) -> Iterator[int]:
    for _ in load(job.recipe, job.split, epochs=None, **job.load_options()):
        yield BATCH_SIZE


def first_batch(job: Job) -> dict[str, np.ndarray]:
    return next(load(job.recipe, job.split, **job.load_options()))


def time_start(job: Job, state: Mapping[str, Any] | None) -> tuple[float, dict[str, Any]]:
    """Returns the seconds up to a shuffled stream's first batch, and the state before its epoch's last batch."""
    start = time.perf_counter()
    stream = load(job.recipe, job.split, state=state, **{**job.load_options(), "shuffle": True})
    next(stream)
    return time.perf_counter() - start, {**stream.state(), "position": len(stream) - 1}
