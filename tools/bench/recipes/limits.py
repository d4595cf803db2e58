"""The cases with one side: the GIL's share, memory over a long run, and starting with a million rows."""

import dataclasses
import re
import statistics
import subprocess
from collections.abc import Callable
from typing import Any

import numpy as np

from mmpre.media.synthetic import write_video
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import PEER_BIN
from tools.bench.recipes import inputs
from tools.bench.recipes.cases import BATCH_SIZE, Entrant, Job
from tools.bench.recipes.preparing import CACHE_WRITER, Bench

_GIL_WORKLOADS = [("av_sync", "train"), ("ssv2", "validation"), ("ssv2", "train"), ("molmo", "train")]
_GIL_WORKLOADS += [("refcoco", "train"), ("image_classification", "train")]
_GIL_RATE, _GIL_SECONDS = 400, 10
_MEMORY_CLIPS, _MEMORY_STEP = 1000, 20
_FLAT_GROWTH = 0.05
_HUGE_ROWS, _SHARD_ROWS = 1_000_000, 1000

Figures = dict[str, dict[str, Any]]


def gil(bench: Bench) -> Figures:
    """Samples each workload on one core, where the share of moments with the GIL held is its share of CPU time."""
    figures = {}
    for entrant in (Entrant(*workload, "mmpre") for workload in _GIL_WORKLOADS):
        try:
            job = bench.job(entrant)
        except inputs.NoInputError as error:
            bench.note(f"Left {entrant.workload} out of gil: {error}")
            continue
        with bench.fork("mmpre", all_cores=False) as process:
            process.call("open", job)
            process.call("take", 0, 2 * BATCH_SIZE)
            process.send("take", 3600)  # Ended with its process.
            command = [PEER_BIN / "py-spy", "record", "--pid", process.pid, "--gil", "--idle", "--nonblocking"]
            command += ["--rate", _GIL_RATE, "--duration", _GIL_SECONDS, "--format", "raw", "-o", bench.work / "gil"]
            spy = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        share = gil_share(spy.stdout + spy.stderr, _GIL_RATE * _GIL_SECONDS)
        figures[entrant.workload] = {"gil_share": share, "ceiling_cores": 1 / share}
    return figures


def gil_share(output: str, samples: int) -> float:
    """Reads py-spy's summary. A failed sample counts as held, since they fail when Python changes the stack."""
    counts = re.search(r"Samples: (\d+) Errors: (\d+)", output)
    if not counts:
        raise BenchmarkError(f"py-spy cannot watch the stream; it may need to run as root. It says: {output.strip()}")
    return max(1, sum(map(int, counts.groups()))) / samples


def memory(bench: Bench) -> Figures:
    """Reads 1,000 clips of full `av_sync` training on all cores."""
    entrant = Entrant("av_sync", "train", "mmpre")
    job, resident = bench.job(entrant), []
    with bench.fork("mmpre", all_cores=True) as process:
        process.call("open", job)
        for _ in range(_MEMORY_CLIPS // _MEMORY_STEP):
            process.call("take", 0, _MEMORY_STEP)
            resident.append(process.resident_bytes())
        process.settle()  # A trainer slower than the stream lets every buffer fill.
        return {entrant.workload: {**growth(resident), "peak_bytes": process.peak_bytes(), "resident": resident}}


def growth(resident: list[int]) -> dict[str, Any]:
    """Compares the median of the readings' last fifth with that of their second, by when the buffers have filled."""
    fifth = len(resident) // 5
    early, late = statistics.median(resident[fifth : 2 * fifth]), statistics.median(resident[-fifth:])
    return {"early_bytes": early, "late_bytes": late, "flat": late <= early * (1 + _FLAT_GROWTH)}


def start(bench: Bench) -> Figures:
    """Times shuffled `ssv2` validation up to its first batch, from the start and from just before the end."""
    job = bench.job(Entrant("ssv2", "validation", "mmpre"))
    listed = dataclasses.replace(job, manifest=inputs.write_huge_manifest(job, bench.work / "huge.csv", _HUGE_ROWS))

    # A start reads the indexes and one batch's records, so the cache can hold a tiny clip in full-sized shards.
    clip, out = bench.work / "tiny.mp4", str(bench.work / "huge_cache")
    write_video(clip, np.zeros((16, 64, 64, 3), np.uint8))
    tiny = inputs.write_rows(bench.work / "tiny.jsonl", [{"path": str(clip), "label": 0}])
    with bench.hosts.fork(CACHE_WRITER, all_cores=True) as process:
        process.call("write_cache", dataclasses.replace(job, manifest=tiny), "original", out, _HUGE_ROWS, _SHARD_ROWS)
    cached = dataclasses.replace(job, cache_dir=out)
    return _start_and_resume(bench, listed, "manifest") | _start_and_resume(bench, cached, "cache")


def _start_and_resume(bench: Bench, job: Job, source: str) -> Figures:
    figures, state = {}, None
    for name in ("start", "resume at the end"):
        with bench.fork("mmpre", all_cores=True) as process:
            before = process.resident_bytes()
            seconds, state = process.call("time_start", job, state)
            figures[f"{source}, {name}"] = {"seconds": seconds, "added_bytes": process.peak_bytes() - before}
    return figures


LIMITS: dict[str, Callable[[Bench], Figures]] = {"gil": gil, "memory": memory, "start": start}
