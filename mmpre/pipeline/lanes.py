"""A stream's members, merged so that however many there are, they share one reader of rows and one parallel map."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.pipeline import feed
from mmpre.pipeline.building import maps
from mmpre.pipeline.building.program import Program, without_autograph
from mmpre.pipeline.feed import Columns, Member
from mmpre.pipeline.order import Order, Slots

_BRANCH = "lane/branch"
_NO_SLOTS = Slots(*np.zeros((4, 0), np.int64))


@dataclasses.dataclass(frozen=True)
class Lane:
    """Members whose rows go through the same maps.

    Attributes:
        members: By their index in the stream.
        branches: The number of each one's program, if there are several; `program` then chooses among them.
    """

    members: dict[int, Member]
    program: Program
    branches: dict[int, int] | None = None

    def columns(self, order: Order, batches: Sequence[int]) -> Columns:
        """Returns the columns of those slots of the batches that are its members'."""
        slots = order.slots(batches)
        if len(self.members) == 1:
            ((index, member),) = self.members.items()
            return member.columns(_only(slots, slots.member == index), order.seed)
        slots = _only(slots, np.isin(slots.member, list(self.members)))
        merged = {
            key: np.full((len(slots.slot), *empty.shape[1:]), b"" if empty.dtype == object else 0, empty.dtype)
            for key, empty in self._empty_columns.items()
        }
        for index in np.unique(slots.member).tolist():
            own = slots.member == index
            for key, values in self._own_columns(index, _only(slots, own), order.seed).items():
                merged[key][own] = values
        return merged

    def rows(self, order: Order, batches: range) -> tf.data.Dataset:
        """Returns its rows of these batches as a dataset."""
        return feed.by_chunks(functools.partial(self.columns, order), batches, order.batch_size)

    def _own_columns(self, index: int, slots: Slots, seed: int) -> Columns:
        columns = self.members[index].columns(slots, seed)
        if self.branches is None:
            return columns
        named = {_column_name(key, values): values for key, values in columns.items()}
        return named | {_BRANCH: np.full(len(slots.slot), self.branches[index], np.int32)}

    @functools.cached_property
    def _empty_columns(self) -> Columns:
        return {key: x for index in self.members for key, x in self._own_columns(index, _NO_SLOTS, 0).items()}


class Lanes:
    """Some stages of every member's recipe. Members with the same configuration and columns are traced once.

    There is one lane, but for each program with a plain seqio preprocessor, which needs a dataset of its own.

    Attributes:
        programs: Each member's.
    """

    def __init__(self, members: Sequence[Member], stages: Sequence[str] = ("plan", "decode", "tensor")) -> None:
        groups: dict[Any, dict[int, Member]] = {}
        names = [{key: _column_name(key, x) for key, x in each.columns(_NO_SLOTS, 0).items()} for each in members]
        for index, member in enumerate(members):
            key = member.recipe.config.signature() if len(members) > 1 else "", tuple(sorted(names[index].values()))
            groups.setdefault(key, {})[index] = member
        lanes = [Lane(group, next(iter(group.values())).compile(*stages)) for group in groups.values()]
        by_member = {index: lane.program for lane in lanes for index in lane.members}
        self.programs = [by_member[index] for index in range(len(members))]
        _check_alike(members, self.programs)
        traced = [lane for lane in lanes if all(isinstance(part, maps.Traced) for part in lane.program.parts)]
        if len(traced) > 1:
            merged = _merge(traced, [names[next(iter(lane.members))] for lane in traced])
            lanes = [merged, *(lane for lane in lanes if all(lane is not each for each in traced))]
        self.lanes = lanes

    def dataset(self, order: Order, batches: range, make: Callable[[Lane], tf.data.Dataset]) -> tf.data.Dataset:
        """Merges what `make` gives for each lane's slots of these batches back into the order of the slots."""
        datasets = [make(lane) for lane in self.lanes]
        if len(datasets) == 1:
            return datasets[0]
        numbers = np.empty(len(self.programs), np.int64)
        for number, lane in enumerate(self.lanes):
            numbers[list(lane.members)] = number
        turns = feed.by_chunks(lambda some: {"lane": numbers[order.slots(some).member]}, batches, order.batch_size)
        merged = tf.data.Dataset.choose_from_datasets(datasets, turns.map(without_autograph(lambda x: x["lane"])))
        merged.keep_alive = turns  # TensorFlow forgets the chooser's Python side, and the function that it calls.
        return merged


class LocalExamples:
    """Examples made in this process; or only their plans, if `stages` ends there."""

    def __init__(
        self, members: Sequence[Member], threads: int, stages: Sequence[str] = ("plan", "decode", "tensor")
    ) -> None:
        self._lanes, self._parallel = Lanes(members, stages), feed.calls_in_flight(threads)
        self.programs = self._lanes.programs

    def dataset(self, order: Order, batches: range) -> tf.data.Dataset:
        return self._lanes.dataset(order, batches, lambda lane: lane.program(lane.rows(order, batches), self._parallel))


def _only(slots: Slots, chosen: np.ndarray) -> Slots:
    return Slots(*(values[chosen] for values in slots))


def _column_name(key: str, values: np.ndarray) -> str:
    """Members may have columns of one name and different types. All have the same `slot`, which the service reads."""
    return key if key == "slot" else f"{key}/{values.dtype.name}/{'x'.join(map(str, values.shape[1:]))}"


def _merge(lanes: Sequence[Lane], names: Sequence[dict[str, str]]) -> Lane:
    def choose(row: Example) -> tuple[tf.Tensor, list[Example]]:
        return row[_BRANCH], [{key: row[name] for key, name in own.items()} for own in names]

    branches: list[Any] = [lane.program.parts or [maps.Traced(dict, lane.program.element_spec)] for lane in lanes]
    return Lane(
        {index: member for lane in lanes for index, member in lane.members.items()},
        dataclasses.replace(lanes[0].program, parts=maps.switch(branches, choose)),
        {index: number for number, lane in enumerate(lanes) for index in lane.members},
    )


def _check_alike(members: Sequence[Member], programs: Sequence[Program]) -> None:
    first = programs[0].element_spec
    for member, program in zip(members, programs, strict=True):
        other = program.element_spec
        for key in sorted(key for key in {*first, *other} if other is not first and first.get(key) != other.get(key)):
            raise ConfigError(
                f"The members of a mixture must give the same features, but {key!r} is {_show(first.get(key))} in "
                f"{members[0].name} and {_show(other.get(key))} in {member.name}. Give them the same settings."
            )


def _show(spec: Any) -> str:
    return "absent" if spec is None else f"{spec.dtype.name} {spec.shape}"
