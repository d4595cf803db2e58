"""Runs a workload's entrants in turn, for several rounds, and reduces the turns to medians."""

import contextlib
import dataclasses
import functools
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Process
from tools.bench.harness.rounds import Spread, take_turns
from tools.bench.recipes.cases import BATCH_SIZE, Entrant
from tools.bench.recipes.preparing import Bench


@dataclasses.dataclass(frozen=True)
class Turn:
    """One entrant's figures in one round."""

    examples: int
    cpu_seconds: float  # Per example.
    busy_cores: float  # CPU time over wall time, while batches were being taken.

    @property
    def per_second(self) -> float:
        return self.busy_cores / self.cpu_seconds


def take_turn(process: Process, seconds: float, period: int) -> Turn:
    """Times a settled entrant. It ends with its buffers as full as they began, so it made just what was taken."""
    cpu, start = process.cpu_seconds(), time.perf_counter()
    examples = process.call("take", seconds, 1, period)
    busy_cores = (process.cpu_seconds() - cpu) / (time.perf_counter() - start)
    process.settle()
    return Turn(examples, (process.cpu_seconds() - cpu) / examples, busy_cores)


def ratio(name: str, entrant: Entrant, own: Turn, other: Turn) -> float:
    """Returns a ratio of `Entrant.baselines`. On one core speed goes by CPU time, which other programs disturb less."""
    if name.startswith("cpu_"):
        return own.cpu_seconds / other.cpu_seconds
    return own.per_second / other.per_second if entrant.all_cores else other.cpu_seconds / own.cpu_seconds


def summarize(turns: Mapping[Entrant, Sequence[Turn]]) -> dict[Entrant, dict[str, Any]]:
    """Returns each entrant's medians. Each ratio is taken within a round, and comes with its lowest and highest."""
    summary: dict[Entrant, dict[str, Any]] = {}
    for entrant, own in turns.items():
        ratios = {
            name: [ratio(name, entrant, *pair) for pair in zip(own, turns[other], strict=True)]
            for name, other in entrant.baselines().items()
            if other in turns
        }
        summary[entrant] = {
            "cpu_seconds": statistics.median(turn.cpu_seconds for turn in own),
            "per_second": statistics.median(turn.per_second for turn in own),
            "ratios": {name: Spread.of(values)._asdict() for name, values in ratios.items()},
            "turns": [dataclasses.asdict(turn) for turn in own],
        }
    return summary


def race(bench: Bench, entrants: Sequence[Entrant], rounds: int, seconds: float) -> dict[str, dict[str, Any]]:
    """Returns the figures of each entrant, by name."""
    jobs = {entrant: bench.job(entrant) for entrant in entrants}
    with contextlib.ExitStack() as stack:
        processes = {entrant: stack.enter_context(bench.fork(entrant.side, entrant.all_cores)) for entrant in entrants}
        for entrant, process in processes.items():
            process.send("open", jobs[entrant])
            process.send("take", 0, BATCH_SIZE)
        for entrant, process in processes.items():
            try:
                process.reply()
                process.reply()
            except BenchmarkError as error:
                raise BenchmarkError(f"{entrant.name}: {error}") from error
            process.settle()
        sides = {each: functools.partial(take_turn, processes[each], seconds, jobs[each].period) for each in entrants}
        return {
            entrant.name: {**figures, "peak_bytes": processes[entrant].peak_bytes()}
            for entrant, figures in summarize(take_turns(sides, rounds)).items()
        }
