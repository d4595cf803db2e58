"""A member whose slots are sequences. To the order, the lanes, the service and exports it is like any other.

A slot's columns hold all of its rows, each column serialized as one string. The program spreads those rows out, plans
each by itself, and gathers the plans again, so that one long sequence keeps all the threads busy.
"""

import dataclasses
import functools
import logging
import zlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mmpre.core.packers import ASSIGNED_ROWS, LONGEST
from mmpre.core.rejection import Rejection
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, DataError
from mmpre.ops.text.sequences import trim_and_pad
from mmpre.pipeline import feed, kept_columns
from mmpre.pipeline.bad_rows import as_error
from mmpre.pipeline.building import maps
from mmpre.pipeline.building.program import Program, compile_stages, without_autograph
from mmpre.pipeline.order import Slots, example_seeds
from mmpre.pipeline.packed import merging
from mmpre.pipeline.packed.assignment import MAX_BAD_ROWS, Assignment
from mmpre.pipeline.packed.count_index import DIGEST_LENGTH, Counts, counts_of
from mmpre.pipeline.packed.counter import counting_seeds

# What each row carries through the plan steps: its place in its sequence, how many rows that has, that sequence's
# seed, and the row's entry in the index.
_PLACE, _TOTAL, _SEED, _SIZES = (f"packing/{name}" for name in ("place", "total", "seed", "sizes"))
_GROUP_LIMIT = 1 << 16  # More than the rows of any sequence.
_NO_SLOTS = Slots(*np.zeros((4, 0), np.int64))
_logger = logging.getLogger("mmpre")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackedMember(feed.Member):
    """Rows with their counts, under a recipe that packs."""

    counts: Counts

    @functools.cached_property
    def assignment(self) -> Assignment:
        budgets = [budget.per_sequence for budget in self.counts.budgets.values()]
        max_rows = self.recipe.required_packer().max_rows
        return Assignment(self.counts.sizes, budgets, max_rows, self.recipe.weighting.of(self.rows))

    @property
    def size(self) -> int:
        return self.assignment.count

    @functools.cached_property
    def weights(self) -> None:
        """The rows are sampled before they are packed, so the order has no more to do."""

    def columns(self, slots: Slots, seed: int) -> feed.Columns:
        columns, edges = self._row_columns(slots, seed)
        bounds = list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))
        return {"slot": slots.slot} | {
            _column_name(key, values): np.array([_serialized(values[start:stop]) for start, stop in bounds], object)
            for key, values in columns.items()
        }

    def _row_columns(self, slots: Slots, seed: int) -> tuple[feed.Columns, np.ndarray]:
        """Returns the columns of these sequences' rows, and where each sequence's start."""
        varies, padding = self.recipe.split == "train", np.array([[-1], [0]])
        groups = [
            self.assignment.epoch(seed * varies, epoch * varies).sequence(number) if number >= 0 else padding
            for number, epoch in zip(slots.row.tolist(), slots.epoch.tolist(), strict=True)
        ]
        totals = np.array([group.shape[1] for group in groups], np.int64)
        edges, owners = np.cumsum([0, *totals]), np.repeat(np.arange(len(totals)), totals)
        rows, copies = np.concatenate([padding[:, :0], *groups], axis=1)
        columns = super().columns(
            Slots(slots.slot[owners], slots.member[owners], rows, slots.epoch[owners], copies), seed
        )
        # A row that is planned as it was counted gets the same counts, or is bad for the same cause.
        as_counted = ~self.counts.good[rows] | self.counts.depend_on_seed
        seeds = example_seeds(seed, slots.epoch, zlib.crc32(self.name.encode()), ~slots.row)
        columns |= {"seed": np.where(as_counted[:, None], counting_seeds(rows), columns["seed"]), LONGEST: as_counted}
        columns |= {_PLACE: np.arange(len(rows)) - edges[owners], _TOTAL: totals[owners], _SEED: seeds[owners]}
        return columns | {_SIZES: self.counts.sizes[rows]}, edges

    def compile(self, *stages: str) -> Program:
        """Traces the stages from "plan" on, with the merge after that one."""
        recipe, (empty, _) = self.recipe, self._row_columns(_NO_SLOTS, 0)

        def spread(sequence: Example) -> tf.data.Dataset:
            parsed = {key: _parsed(sequence[_column_name(key, values)], values) for key, values in empty.items()}
            return tf.data.Dataset.from_tensor_slices(parsed)

        def to_rows(sequences: tf.data.Dataset) -> tf.data.Dataset:
            return sequences.flat_map(without_autograph(spread))

        def traced(function: object, inputs: tf.data.Dataset) -> maps.Traced:
            return maps.Traced(tf.function(function, autograph=False), inputs.element_spec)

        with tf.device("CPU:0"):
            rows = to_rows(feed.by_chunks(lambda _: self.columns(_NO_SLOTS, 0), range(0), 1))
            plan = compile_stages(recipe, stages[:1], rows)
            for key in {_PLACE, _TOTAL, _SEED, _SIZES, "slot"} - {*plan.element_spec}:
                raise ConfigError(f"A plan step dropped the feature {key!r}. Steps return {{**example, ...}}.")
            plans = plan(rows, 1)
            measure = traced(functools.partial(merging.measure, recipe.required_packer()), plans)
            groups = _gathered(maps.apply([measure], plans, 1))
            merge = traced(_Merger(self).merge, groups)
            rest = compile_stages(recipe, stages[1:], maps.apply([merge], groups, 1))
        return dataclasses.replace(rest, parts=(to_rows, *plan.parts, measure, _gathered, merge, *rest.parts))


class _Merger:
    """Merges the plans that were assigned to a sequence. It holds no rows, since a traced graph keeps it alive."""

    def __init__(self, member: PackedMember) -> None:
        self._packer, self._keep = member.recipe.required_packer(), member.recipe.keep
        self._budgets = member.counts.budgets
        cause = "it has grown since it was counted for packing, and no longer fits its sequence."
        self._grown = Rejection("changed", "", cause, f"Delete {member.counts.folder} to count again.").encode()

    def merge(self, stacked: Example) -> Example:
        stacked = merging.take(stacked, tf.argsort(stacked[_PLACE]))  # A service worker plans them in any order.
        errors = self._errors(stacked)
        order = tf.argsort(tf.cast(errors != "", tf.int32), stable=True)
        used = order[: tf.maximum(tf.math.count_nonzero(errors == "", dtype=tf.int32), 1)]
        plans = merging.take({**stacked, "error": errors}, used)
        sequence = merging.merge(self._packer, self._budgets, plans, kept_columns.keys(self._keep, stacked))
        width = self._packer.max_rows + MAX_BAD_ROWS
        return sequence | {
            "slot": stacked["slot"][0],
            "seed": stacked[_SEED][0],
            ASSIGNED_ROWS: trim_and_pad(tf.gather(stacked["row"], order), width),
            "dropped": trim_and_pad(tf.gather(errors, order), width),
        }

    def _errors(self, stacked: Example) -> tf.Tensor:
        """Returns the rows' errors. If the good ones do not fit together, those that have grown are bad too."""
        good = stacked["error"] == ""
        counts = tf.stack([stacked[merging.COUNT + name] for name in self._budgets], axis=1)
        totals = tf.reduce_sum(tf.where(good[:, None], counts, 0), axis=0)
        fits = tf.reduce_all(totals <= [budget.per_sequence for budget in self._budgets.values()])
        fits &= tf.math.count_nonzero(good) <= self._packer.max_rows
        has_grown = tf.reduce_any(counts > stacked[_SIZES], axis=1)
        return tf.where(good & has_grown & ~fits, self._grown, stacked["error"])


def _gathered(plans: tf.data.Dataset) -> tf.data.Dataset:
    """Stacks the plans of each sequence. A group's key holds its size, since nothing else is known of it."""
    return plans.group_by_window(
        without_autograph(lambda plan: plan["slot"] * _GROUP_LIMIT + plan[_TOTAL]),
        without_autograph(lambda key, group: group.padded_batch(key % _GROUP_LIMIT)),
        window_size_func=without_autograph(lambda key: key % _GROUP_LIMIT),
    )


def _column_name(key: str, values: np.ndarray) -> str:
    """Members share a program only if their columns have the same names, so a name shows what the string hides."""
    return f"{key}/{values.dtype.name}/{'x'.join(map(str, values.shape[1:]))}"


def _serialized(values: np.ndarray) -> bytes:
    return tf.make_tensor_proto(values, tf.as_dtype(values.dtype)).SerializeToString()


def _parsed(serialized: tf.Tensor, like: np.ndarray) -> tf.Tensor:
    return tf.ensure_shape(tf.io.parse_tensor(serialized, tf.as_dtype(like.dtype)), [None, *like.shape[1:]])


def packed(member: feed.Member) -> feed.Member:
    """Returns the member as it is, unless its recipe packs. Then its rows are counted, or their counts looked up."""
    if not member.recipe.packs or isinstance(member, PackedMember):
        return member
    rows, counts = member.rows, counts_of(member)
    good = int(counts.good.sum())
    if not good:
        _refuse(member, counts)
    if not counts.has_loss:
        raise ConfigError(
            f"{rows.manifest}: no row has a token with a loss, and only losses can be computed from packed rows. To "
            "generate, leave out `pack`."
        )
    result = PackedMember(rows, member.recipe, member.name, counts=counts)
    if len(rows) - good > MAX_BAD_ROWS * result.size:
        _refuse(member, counts)
    if counts.depend_on_seed:
        _logger.warning(
            "%s: a plan step makes the lengths of rows depend on the seed, so for packing the plan steps get the same "
            "seed in every epoch.",
            rows.manifest,
        )
    return result


def _refuse(member: feed.Member, counts: Counts) -> None:
    rows, first = member.rows, np.flatnonzero(~counts.good)[:1]
    columns = member.columns(Slots(first, first * 0, first, first * 0), 0)
    columns |= {"seed": counting_seeds(first), LONGEST: np.ones(1, bool)}
    with tf.device("CPU:0"):
        inputs = tf.data.Dataset.from_tensor_slices(columns)
        plan = compile_stages(member.recipe, ["plan"], inputs)(inputs, 1).get_single_element()
    error = as_error(rows, int(first[0]), plan["error"].numpy().decode(errors="surrogateescape"))
    raise DataError(
        f"{np.sum(~counts.good):,} of the {len(rows):,} rows of {rows.manifest} are bad, the first {error}. If the "
        "root is right, find them all with `mmpre check`."
    )


def pack_all(
    members: Sequence[feed.Member], rates: Sequence[float] | None
) -> tuple[list[feed.Member], Sequence[float] | None]:
    """Returns a stream's members, `packed`, and rates of sequences that give their rows the same shares."""
    for member in members:
        if member.recipe.packs != members[0].recipe.packs:
            raise ConfigError(f"Only one of {members[0].name} and {member.name} is packed. Pass pack=True for all.")
    result = [packed(member) for member in members]
    if not (rates and members[0].recipe.packs):
        return result, rates
    return result, [rate * member.size / len(member.rows) for rate, member in zip(rates, result, strict=True)]


def digest_of(members: Sequence[feed.Member]) -> dict[str, str]:
    """Returns what a state or an export records of the members' counts, which is nothing unless they are packed."""
    digest = "".join(member.counts.digest for member in members if isinstance(member, PackedMember))
    return {"token_counts": digest} if digest else {}


def as_counted_for(members: Sequence[feed.Member], digest: str) -> list[feed.Member] | None:
    """Returns the members with the counts that a state records, if those are still kept."""
    result: list[feed.Member] = []
    for start, member in zip(range(0, len(digest), DIGEST_LENGTH), members, strict=False):
        if isinstance(member, PackedMember) and (counts := member.counts.earlier(digest[start:][:DIGEST_LENGTH])):
            result.append(dataclasses.replace(member, counts=counts))
    return result if len(result) == len(members) else None
