"""`mmpre profile`: reads a stream as fast as it goes, and says where the time went.

Kernels are timed in that run. A short trial of each step by itself then shows whose kernels they were, and how much of
the remaining time is that step's.

Beside the recipe's stages, "stack" is writing examples into their batch, which includes normalising pixels.
"overhead" is tf.data itself. For a mixture, the trial uses the first member's rows.
"""

import collections
import dataclasses
import resource
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psutil

from mmpre import startup
from mmpre.core import kernels
from mmpre.core.features import openings
from mmpre.errors import DataError
from mmpre.jobs.profile.step_costs import StepCost, try_steps
from mmpre.jobs.terminal import each_message_once
from mmpre.pipeline import batching, feed
from mmpre.pipeline.members import select, task_name
from mmpre.pipeline.order import Slots
from mmpre.pipeline.stored import caches
from mmpre.pipeline.stream import Options, Stream

STACK, OVERHEAD = "stack", "overhead"

_WARM_UP_BATCHES = 2  # Besides those that the threads start on together.
_MIN_BATCHES = 2
_TRIAL_ROWS = 6
_ORDER = ("plan", "pack", "decode", "tensor", STACK, "batch", OVERHEAD)


@dataclasses.dataclass(frozen=True)
class Profile:
    """What was measured after the warm-up. An example is a valid slot, before batch steps multiply it.

    Attributes:
        rows: In the split.
        slots: Examples, and the slots that were padding or bad.
        skipped: Bad rows, each as often as it was met.
        seconds: On the clock.
        cpu_seconds: Of all threads.
        stages: CPU seconds per example, by stage and then by step. They add up to `cpu_seconds / examples`.
        start_bytes: Resident memory before the first batch.
        peak_bytes: The process's largest resident memory.
        batch_bytes: One batch's size.
        cache: The `--media` of the cache that was read, or "".
        reads_clips: Whether the recipe decodes video or audio.
        probes: The steps that index clips.
        can_compact: Whether it could leave its last step to the device, and does not.
    """

    recipe: str
    split: str
    rows: int
    batch_size: int
    threads: int
    cores: int
    examples: int
    slots: int
    skipped: int
    seconds: float
    cpu_seconds: float
    stages: dict[str, dict[str, float]]
    start_bytes: int
    peak_bytes: int
    batch_bytes: int
    cache: str
    reads_clips: bool
    probes: frozenset[str]
    can_compact: bool

    def share(self, stage: str, step: str | None = None) -> float:
        """Returns the part of all CPU time that a stage, or one of its steps, takes."""
        steps = self.stages.get(stage, {})
        return (sum(steps.values()) if step is None else steps.get(step, 0)) * self.examples / self.cpu_seconds


def profile(
    recipe: str,
    split: str,
    *,
    seconds: float,
    batch_size: int,
    compact: bool,
    threads: int | None,
    seed: int,
    bindings: Sequence[str],
    cache_dir: str | None,
    **data: Any,
) -> Profile:
    """Measures whole batches for at least `seconds`. The other arguments are those of `mmpre.load`."""
    selection = select(recipe, split, manifest=data["manifest"], bindings=bindings)
    members = selection.read(**data, cache_dir=cache_dir)
    member, threads = members[0], threads or startup.default_threads()
    rows = sum(len(each.rows) for each in members)
    keep_last = False if rows < batch_size else None
    options = Options(batch_size, seed, epochs=None, drop_remainder=keep_last, on_error="skip", compact=compact)
    stream = Stream(members, dataclasses.replace(options, threads=threads), rates=selection.rates_of(members))
    start_bytes = psutil.Process().memory_info().rss
    with each_message_once(), stream:
        run = _Run(stream, batch_size, member.name)
        run.measure(seconds, _WARM_UP_BATCHES + feed.calls_in_flight(threads) // batch_size)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if not run.examples:
        raise DataError("Every row that was read is bad, so there is nothing to measure. See `mmpre check`.")

    numbers = np.resize(np.array(run.good_rows or [0]), _TRIAL_ROWS)
    zeros = np.zeros_like(numbers)
    columns = member.columns(Slots(zeros, zeros, numbers, np.arange(_TRIAL_ROWS)), seed)
    trial = feed.by_chunks(lambda some: {key: x[list(some)] for key, x in columns.items()}, range(_TRIAL_ROWS), 1)
    costs = try_steps(member.recipe, stream.programs[0].finishes, trial, batch_size)
    by_kernel = {name: spent / run.examples for name, spent in run.kernel_seconds.items()}
    opened = openings(member.recipe.features).values()
    task = selection.tasks[member.name]
    return Profile(
        recipe=task_name(recipe),
        split=member.recipe.split,
        rows=rows,
        batch_size=batch_size,
        threads=threads,
        cores=startup.usable_cores(),
        examples=run.examples,
        slots=run.slots,
        skipped=run.skipped,
        seconds=run.seconds,
        cpu_seconds=run.cpu_seconds,
        stages=apportion(run.cpu_seconds / run.examples, by_kernel, costs),
        start_bytes=start_bytes,
        peak_bytes=max(peak_bytes, start_bytes),
        batch_bytes=run.batch_bytes,
        cache=caches.find(cache_dir, task, member.recipe.split).details["media"] if cache_dir else "",
        reads_clips=bool(opened),
        probes=frozenset(opening.step for opening in opened),
        can_compact=not compact and batching.can_be_compact(member.recipe, stream.programs[0]),
    )


class _Run:
    """Reads a stream and counts. `good_rows` gets a few good rows of the member that is named."""

    def __init__(self, stream: Stream, batch_size: int, member: str) -> None:
        self._stream, self._batch_size, self._member = stream, batch_size, member
        self.examples = self.slots = self.skipped = self.batch_bytes = 0
        self.seconds = self.cpu_seconds = 0.0
        self.kernel_seconds: dict[str, float] = {}
        self.good_rows: list[int] = []

    def measure(self, seconds: float, warm_up_batches: int) -> None:
        for _ in range(warm_up_batches):
            self._read()
        skipped, started, cpu_started = self._stream.skipped, time.monotonic(), time.process_time()
        with kernels.timed() as self.kernel_seconds:
            while self.slots < _MIN_BATCHES * self._batch_size or time.monotonic() < started + seconds:
                self.examples += self._read()
                self.slots += self._batch_size
        self.seconds, self.cpu_seconds = time.monotonic() - started, time.process_time() - cpu_started
        self.skipped = self._stream.skipped - skipped

    def _read(self) -> int:
        batch = next(self._stream)
        valid = batch["valid"]
        self.batch_bytes = sum(values.nbytes for values in batch.values())
        if len(self.good_rows) < _TRIAL_ROWS:
            own = valid & (batch["member"] == self._member) if "member" in batch else valid
            self.good_rows += dict.fromkeys(batch["row"][own].tolist())
        return round(valid.mean() * self._batch_size)


def apportion(total: float, by_kernel: Mapping[str, float], costs: Sequence[StepCost]) -> dict[str, dict[str, float]]:
    """Divides an example's CPU seconds among stages and steps.

    Args:
        total: All of them.
        by_kernel: Those spent in each kernel. Steps that share a kernel divide its time as they did in the trial.
        costs: The trial. Steps' own seconds are scaled down if together they exceed what the kernels leave.
    """
    # A call that began before the measurement counts in full, so in a short one the kernels can exceed the total.
    excess = max(1.0, sum(by_kernel.values()) / total) if total else 1.0
    by_kernel = {kernel: spent / excess for kernel, spent in by_kernel.items()}
    stages: dict[str, dict[str, float]] = {stage: collections.defaultdict(float) for stage in _ORDER}
    for kernel, spent in by_kernel.items():
        callers = [cost for cost in costs if kernel in cost.kernels]
        tried = sum(cost.kernels[kernel] for cost in callers)
        for cost in callers:
            stages[cost.stage][cost.name] += spent * (cost.kernels[kernel] / tried if tried else 1 / len(callers))
        if not callers:
            stages[STACK if kernel == "stack_examples" else OVERHEAD][kernel] += spent
    rest, own = max(0.0, total - sum(by_kernel.values())), sum(cost.own_seconds for cost in costs)
    for cost in costs if own else ():
        stages[cost.stage][cost.name] += cost.own_seconds * min(1, rest / own)
    stages[OVERHEAD]["graph"] = max(0.0, rest - own)
    return {stage: dict(steps) for stage, steps in stages.items() if steps}
