"""Runs a workload's rivals in turn, for several rounds, and reduces the turns to medians."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tools.bench.cases import BATCH_SIZE, BenchmarkError, Rival
from tools.bench.preparing import Bench
from tools.bench.processes import Process


@dataclasses.dataclass(frozen=True)
class Turn:
    """One rival's figures in one round."""

    examples: int
    cpu_seconds: float  # Per example.
    busy_cores: float  # CPU time over wall time, while batches were being taken.

    @property
    def per_second(self) -> float:
        return self.busy_cores / self.cpu_seconds


def take_turn(process: Process, seconds: float) -> Turn:
    """Times a settled rival. It ends with its buffers as full as they began, so it made just what was taken."""
    cpu, start = process.cpu_seconds(), time.perf_counter()
    examples = process.call("take", seconds)
    busy_cores = (process.cpu_seconds() - cpu) / (time.perf_counter() - start)
    process.settle()
    return Turn(examples, (process.cpu_seconds() - cpu) / examples, busy_cores)


def ratio(name: str, rival: Rival, own: Turn, other: Turn) -> float:
    """Returns a ratio of `Rival.baselines`. On one core speed goes by CPU time, which other programs disturb less."""
    if name.startswith("cpu_"):
        return own.cpu_seconds / other.cpu_seconds
    return own.per_second / other.per_second if rival.all_cores else other.cpu_seconds / own.cpu_seconds


def summarize(turns: Mapping[Rival, Sequence[Turn]]) -> dict[Rival, dict[str, Any]]:
    """Returns each rival's medians. Each ratio is taken within a round, and comes with its lowest and highest."""
    summary: dict[Rival, dict[str, Any]] = {}
    for rival, own in turns.items():
        ratios = {
            name: [ratio(name, rival, *pair) for pair in zip(own, turns[other], strict=True)]
            for name, other in rival.baselines().items()
            if other in turns
        }
        summary[rival] = {
            "cpu_seconds": statistics.median(turn.cpu_seconds for turn in own),
            "per_second": statistics.median(turn.per_second for turn in own),
            "ratios": {
                name: {"median": statistics.median(values), "low": min(values), "high": max(values)}
                for name, values in ratios.items()
            },
            "turns": [dataclasses.asdict(turn) for turn in own],
        }
    return summary


def race(bench: Bench, rivals: Sequence[Rival], rounds: int, seconds: float) -> dict[str, dict[str, Any]]:
    """Returns the figures of each rival, by name. The first one's workload is the race's."""
    jobs = {rival: bench.job(rival) for rival in rivals}
    with contextlib.ExitStack() as stack:
        processes = {rival: stack.enter_context(bench.hosts.fork(rival.side, rival.all_cores)) for rival in rivals}
        for rival, process in processes.items():
            process.send("open", jobs[rival])
            process.send("take", 0, 2 * BATCH_SIZE)
        for rival, process in processes.items():
            try:
                process.reply()
                process.reply()
            except BenchmarkError as error:
                raise BenchmarkError(f"{rival.name}: {error}") from error
            process.settle()
        turns: dict[Rival, list[Turn]] = {rival: [] for rival in rivals}
        for number in range(rounds):
            # Back and forth, so that a drift in the machine's speed favours nobody.
            for rival in reversed(rivals) if number % 2 else rivals:
                turns[rival].append(take_turn(processes[rival], seconds))
        return {
            rival.name + ("" if rival.split == rivals[0].split else f" ({rival.split})"): {
                **figures,
                "peak_bytes": processes[rival].peak_bytes(),
            }
            for rival, figures in summarize(turns).items()
        }
