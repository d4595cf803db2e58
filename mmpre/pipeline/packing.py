"""Packed streams: plans are merged within fixed windows of slots, and only then decoded."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mmpre.core import kernels
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.pipeline import feed, kept_columns
from mmpre.pipeline.bad_rows import Monitor
from mmpre.pipeline.order import Order
from mmpre.pipeline.recipe import without_autograph


def packed_examples(
    members: Sequence[feed.Member], order: Order, position: int, monitor: Monitor, parallel: int
) -> tf.data.Dataset:
    """Returns the endless packed examples from `position` on. Each has the `position` that follows it.

    Args:
        members: Their recipes must agree from the pack stage on.
        order: An order whose batches are the windows.
        position: window * pack_window + the number of that window's sequences that are done. Resuming plans that one
            window again, and decodes nothing that came before.
        monitor: Sees the rows that fail to be planned, which are left out.
        parallel: How many examples to work on at once.
    """
    recipe = members[0].recipe
    for member in members[1:]:
        if any(member.recipe.steps[stage] != recipe.steps[stage] for stage in ("pack", "decode", "tensor")):
            raise ConfigError(
                f"{members[0].name} and {member.name} are packed together, so they must have the same pack, decode "
                "and tensor steps, with the same settings."
            )
    first_window, done = divmod(position, recipe.pack_window)
    windows = range(first_window, feed.ENDLESS)
    plans = [
        report_bad_rows(
            member, member.recipe.run(feed.member_rows(members, index, order, windows), ["plan"], parallel), monitor
        )
        for index, member in enumerate(members)
    ]

    def pack(number: tf.Tensor, window: dict[str, tf.data.Dataset]) -> tf.data.Dataset:
        good = tf.data.Dataset.zip(window).filter(without_autograph(lambda plan: plan["error"] == ""))
        # The next window starts where this one's count would overflow, so the two spellings of its end agree.
        start = number * recipe.pack_window + 1
        sequences = kept_columns.through_packing(recipe.keep, good, recipe.pack).enumerate(start)
        return sequences.map(without_autograph(lambda after, plan: {**plan, "position": after}))

    planned = feed.interleave(members, plans, order, windows)
    packed = planned.window(recipe.pack_window).enumerate(first_window).flat_map(without_autograph(pack)).skip(done)
    return recipe.run(packed, ["decode", "tensor"], parallel)


def report_bad_rows(member: feed.Member, examples: tf.data.Dataset, monitor: Monitor) -> tf.data.Dataset:
    """Shows each example to the monitor as it passes, for datasets that will drop the bad ones."""

    def observe(row: int, cause: str) -> np.int64:
        monitor.observe(member.rows, row, cause)
        return np.int64(row)

    def watch(example: Example) -> Example:
        (row,) = kernels.call_here(
            "watch_rows", observe, example["row"], example["error"], returns=[tf.TensorSpec([], tf.int64)]
        )
        return {**example, "row": row}

    return examples.map(without_autograph(watch))
