"""Packed streams: plans are merged within fixed windows of slots, and only then decoded."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mmpre.core import kernels
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.pipeline import feed, kept_columns
from mmpre.pipeline.bad_rows import Monitor
from mmpre.pipeline.building.program import compile_stages, pack, without_autograph
from mmpre.pipeline.lanes import LocalExamples
from mmpre.pipeline.order import Order


class PackedExamples:
    """Packed examples. Each has the `position` that follows it.

    A position is window * pack_window + the number of that window's sequences that are done. Resuming plans that one
    window again, and decodes nothing that came before.

    Args:
        members: Their recipes must agree from the pack stage on.
        order: An order whose batches are the windows.
        monitor: Sees the rows that fail to be planned, which are left out.
        threads: How many make the examples.
    """

    def __init__(self, members: Sequence[feed.Member], order: Order, monitor: Monitor, threads: int) -> None:
        self._members, self._monitor, self._parallel = members, monitor, feed.calls_in_flight(threads)
        self._recipe = recipe = members[0].recipe
        for member in members[1:]:
            if any(member.recipe.steps[stage] != recipe.steps[stage] for stage in ("pack", "decode", "tensor")):
                raise ConfigError(
                    f"{members[0].name} and {member.name} are packed together, so they must have the same pack, decode "
                    "and tensor steps, with the same settings."
                )
        self._plans = LocalExamples(members, threads, ["plan"])
        rest = compile_stages(recipe, ("decode", "tensor"), self._packed_plans(order, range(0)))
        first = self._plans.programs[0]
        self.programs = [
            rest if each is first else dataclasses.replace(rest, fingerprint=each.fingerprint)
            for each in self._plans.programs
        ]

    def dataset(self, order: Order, batches: range) -> tf.data.Dataset:
        """Returns the examples from the position `batches.start` on, to the end of the window of its `stop`."""
        return self.programs[0](self._packed_plans(order, batches), self._parallel)

    def _packed_plans(self, order: Order, positions: range) -> tf.data.Dataset:
        members, recipe = self._members, self._recipe
        first_window, done = divmod(positions.start, recipe.pack_window)
        windows = range(first_window, -(-positions.stop // recipe.pack_window))
        plans = report_bad_rows(members, self._plans.dataset(order, windows), self._monitor)

        def pack_window(number: tf.Tensor, window: dict[str, tf.data.Dataset]) -> tf.data.Dataset:
            good = tf.data.Dataset.zip(window).filter(without_autograph(lambda plan: plan["error"] == ""))
            sequences = kept_columns.through_packing(recipe.keep, good, functools.partial(pack, recipe))
            # The next window starts where this one's count would overflow, so the two spellings of its end agree.
            numbered = sequences.enumerate(number * recipe.pack_window + 1)
            return numbered.map(without_autograph(lambda after, plan: {**plan, "position": after}))

        grouped = plans.window(recipe.pack_window).enumerate(first_window)
        return grouped.flat_map(without_autograph(pack_window)).skip(done)


def report_bad_rows(members: Sequence[feed.Member], examples: tf.data.Dataset, monitor: Monitor) -> tf.data.Dataset:
    """Shows each example to the monitor as it passes, for datasets that will drop the bad ones."""

    rows = {member.name: member.rows for member in members}

    def observe(member: str, row: int, cause: str) -> np.int64:
        monitor.observe(rows[member], row, cause)
        return np.int64(row)

    def watch(example: Example) -> Example:
        arguments = example.get("member", members[0].name), example["row"], example["error"]
        (row,) = kernels.call_here("watch_rows", observe, *arguments, returns=[tf.TensorSpec([], tf.int64)])
        return {**example, "row": row}

    return examples.map(without_autograph(watch))
