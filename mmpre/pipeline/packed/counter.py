"""Counts what rows take of each budget, by running the plan steps, which read only headers and text."""

import dataclasses
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from mmpre import startup
from mmpre.core import kernels
from mmpre.core.packers import LONGEST, LOSS_TOKENS
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.pipeline import batching, feed
from mmpre.pipeline.building import fingerprints, maps
from mmpre.pipeline.building.program import compile_stages
from mmpre.pipeline.order import Slots

BAD = -1
_BATCH_ROWS = 64
_TRIAL_ROWS = 128
_WORTHWHILE_SPEEDUP = 1.5


def counting_seeds(rows: np.ndarray, variant: int = 0) -> np.ndarray:
    """Returns int64 [n, 2]: the seeds with which rows are counted, whatever the run's seed and epoch."""
    return np.stack([rows, np.full_like(rows, variant)], axis=1)


class Counter:
    """Counts the rows of a member whose recipe has a packer.

    Attributes:
        budgets: The packer's.
        fingerprint: What decides the counts, besides the rows and their files.
    """

    def __init__(self, member: feed.Member) -> None:
        self._member, recipe = member, member.recipe
        self._threads: int | None = None
        packer = recipe.required_packer()
        with tf.device("CPU:0"):
            program = compile_stages(recipe, ["plan"], self._rows(np.zeros(0, np.int64), 0))
        self.budgets = packer.budgets(program.element_spec)

        def count(plan: Example) -> Example:
            found = packer.count(plan)
            counts = tf.stack([tf.cast(found[name], tf.int32) for name in (*self.budgets, LOSS_TOKENS)])
            return {"row": plan["row"], "counts": tf.where(plan["error"] == "", counts, BAD)}

        counting = maps.Traced(tf.function(count, autograph=False), program.element_spec)
        self._program = dataclasses.replace(program, parts=(*program.parts, counting))
        steps = {"plan": recipe.steps["plan"]}
        self.fingerprint = fingerprints.of_steps(steps, recipe.config, {"recipe.packer": packer})

    def count(self, rows: np.ndarray, *, variant: int = 0, advance: Callable[[int], object] = int) -> np.ndarray:
        """Returns int32 [n, budgets + 1]: each row's counts and then its tokens with a loss, or all BAD.

        Args:
            rows: Their numbers.
            variant: Chooses other seeds.
            advance: Is told how many more rows are done.
        """
        most = startup.default_threads()
        if self._threads or most == 1 or len(rows) <= 2 * _TRIAL_ROWS:
            return self._count(rows, variant, advance, self._threads or most)
        # Planning mostly holds the GIL, so threads only get in each other's way, unless they wait for storage.
        first, second, rest = np.split(rows, [_TRIAL_ROWS, 2 * _TRIAL_ROWS])
        counts, seconds = [], []
        for trial, threads in ((first, 1), (second, most)):
            started = time.perf_counter()
            counts.append(self._count(trial, variant, advance, threads))
            seconds.append(time.perf_counter() - started)
        self._threads = most if seconds[0] > _WORTHWHILE_SPEEDUP * seconds[1] else 1
        return np.concatenate([*counts, self._count(rest, variant, advance, self._threads)])

    def _count(self, rows: np.ndarray, variant: int, advance: Callable[[int], object], threads: int) -> np.ndarray:
        numbers, counts = [rows[:0]], [np.zeros((0, len(self.budgets) + 1), np.int32)]
        with tf.device("CPU:0"), kernels.translated_errors():
            results = self._program(self._rows(rows, variant), feed.calls_in_flight(threads)).batch(_BATCH_ROWS)
            for batch in feed.with_threads(results, threads):
                numbers.append(batch["row"].numpy())
                counts.append(batch["counts"].numpy())
                advance(len(numbers[-1]))
        if not np.array_equal(np.concatenate(numbers), rows):
            raise ConfigError(batching.LOST_SLOTS)
        return np.concatenate(counts)

    def _rows(self, rows: np.ndarray, variant: int) -> tf.data.Dataset:
        def columns(places: range) -> feed.Columns:
            slots = np.arange(places.start, places.stop)
            zeros = np.zeros_like(slots)
            own = {"seed": counting_seeds(rows[slots], variant), LONGEST: zeros == 0}
            return self._member.columns(Slots(slots, zeros, rows[slots], zeros), 0) | own

        return feed.by_chunks(columns, range(len(rows)), 1)
