"""Finds which pixels of a row's videos a recipe reads in every epoch, so that a cache can leave out the others."""

import functools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import kernels
from mmpre.core.features import openings
from mmpre.core.plans import VideoPlan, plans_in
from mmpre.core.steps import Example
from mmpre.pipeline.building import maps
from mmpre.pipeline.feed import Member
from mmpre.pipeline.order import Slots
from mmpre.records.video_encoder import PlannedFrames

# The inputs of a plan that differ between two visits to a row.
_CHANGING = ("seed", "epoch", "slot")
# Random crops are customarily taken from frames a little larger than their result: from 256 for 224.
_CROP_MARGIN = 8 / 7


class FramePlanner:
    """Runs a member's plan steps for single rows.

    A part of a plan is fixed if its tensor does not descend from the example's seed in the traced graph. So a sampler
    is never taken for fixed by chance, and users' steps need to declare nothing.

    Args:
        member: Its rows and recipe.
        all_frames: Takes no frames or crop for fixed.
    """

    def __init__(self, member: Member, *, all_frames: bool = False) -> None:
        self._member, self._all_frames = member, all_frames
        self._fixed: list[set[str]] = []  # For each video's plan, the names of its fixed fields.
        self._short_sides: list[int | None] = []
        self._samplers = [each.sampled for each in openings(member.recipe.features).values() if each.sampled]
        self._plan = None
        parts = member.compile("plan").parts
        if len(parts) == 1 and isinstance(parts[0], maps.Traced):  # A plain seqio preprocessor may do anything.
            trace = tf.function(functools.partial(self._trace, parts[0]), autograph=False)
            with member.recipe.config.active(), tf.device("CPU:0"):
                self._plan = trace.get_concrete_function(parts[0].input_spec)

    @property
    def samples_fixed_frames(self) -> bool:
        """Whether a cache that follows it may lack frames that other plan steps would read."""
        return any("frames" in fixed for fixed in self._fixed) or (bool(self._samplers) and not self._all_frames)

    @property
    def short_side(self) -> int | None:
        """The short side that is enough for the recipe's random crops, if it takes any."""
        return min(filter(None, self._short_sides), default=None)

    def _trace(self, part: maps.Traced, row: Example) -> tuple[Example, list[Example]]:
        example = part.function.python_function(row)  # type: ignore[attr-defined]
        changing, videos = {row[key].op for key in _CHANGING}, []
        for plan in (plan for plan in plans_in(example) if isinstance(plan, VideoPlan)):
            fields = {"path": plan.path, "frames": plan.frames, "box": plan.box}
            fields |= {"size": plan.scaled_size, "method": plan.scale_method}
            fixed = {name for name, value in fields.items() if not _may_change(value, changing)}
            self._fixed.append(fixed - {"frames", "box"} if self._all_frames else fixed)
            sides = plan.output_size if plan.crops else None
            self._short_sides.append(math.ceil(min(sides) * _CROP_MARGIN) if sides else None)
            videos.append(fields)
        return example, videos

    def of_row(self, row: int) -> dict[str, PlannedFrames]:
        """Returns the plan of each file that has one, by its path. A row that the plan steps reject has none."""
        found: dict[str, PlannedFrames] = {}
        for path, planned in self._plans(row):
            found[path] = _merged(found[path], planned) if path in found else planned
        return found

    def _plans(self, row: int) -> Iterator[tuple[str, PlannedFrames]]:
        if self._plan is None or not (self._fixed or self._samplers) or any("path" not in x for x in self._fixed):
            return
        columns = self._member.columns(Slots(*np.array([[0], [0], [row], [0]], np.int64)), 0)
        with tf.device("CPU:0"), kernels.translated_errors():
            tensors = self._plan({key: tf.constant(column[0]) for key, column in columns.items()})
        example, videos = tf.nest.map_structure(lambda tensor: tensor.numpy(), tensors)
        if example["error"]:
            return
        for values, fixed, short_side in zip(videos, self._fixed, self._short_sides, strict=True):
            yield values["path"].decode(errors="surrogateescape"), _planned(values, fixed, short_side)
        for path, numbers, size, method in (each for sampler in self._samplers for each in sampler(example)):
            yield path, PlannedFrames(None if self._all_frames else sorted(set(numbers)), size=size, method=method)


def _may_change(tensor: tf.Tensor, changing: Collection[tf.Operation]) -> bool:
    pending, seen = [tensor.op], {tensor.op}
    while pending:
        if (operation := pending.pop()) in changing or operation.op_def.is_stateful:
            return True
        sources = {each.op for each in operation.inputs} - seen
        seen |= sources
        pending += sources
    return False


def _planned(values: dict[str, Any], fixed: set[str], short_side: int | None) -> PlannedFrames:
    numbers, has_size = np.unique(values["frames"]), {"size", "method"} <= fixed
    return PlannedFrames(
        numbers=numbers.tolist() if "frames" in fixed else None,
        stride=float(np.median(np.diff(numbers))) if len(numbers) > 1 else None,
        size=tuple(values["size"].tolist()) if has_size else None,
        method=values["method"].decode() if has_size else PlannedFrames.method,
        box=tuple(values["box"].tolist()) if has_size and "box" in fixed else None,
        short_side=short_side,
    )


def _merged(first: PlannedFrames, second: PlannedFrames) -> PlannedFrames:
    """Returns what serves two plans of one file."""
    numbers = sorted({*first.numbers, *second.numbers}) if first.numbers and second.numbers else None
    if (first.size, first.method, first.short_side) != (second.size, second.method, second.short_side):
        return PlannedFrames(numbers)
    box = first.box if first.box == second.box else None
    return PlannedFrames(numbers, None, first.size, first.method, box, first.short_side)
