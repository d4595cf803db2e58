"""A recipe's examples as seqio gives them: one at a time, without the batch steps, and without the bad ones."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from mmpre import startup
from mmpre.core import kernels
from mmpre.core.finish_kernel import apply_finish
from mmpre.core.packers import ASSIGNED_ROWS
from mmpre.core.rejection import Rejection
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, MediaError, suggest
from mmpre.pipeline import feed, lanes, state
from mmpre.pipeline.adapters.resumable import resumable
from mmpre.pipeline.bad_rows import Monitor, Tolerance, as_dropped_error, packed_outcomes
from mmpre.pipeline.building import fingerprints
from mmpre.pipeline.building.program import Program, compile_stages, pack, without_autograph
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.members import select
from mmpre.pipeline.order import Order
from mmpre.pipeline.packed import packed_member, packing

_BOOKKEEPING = ("error", "slot", "dropped", "position", ASSIGNED_ROWS)

Lengths = Mapping[str, Any] | None


@dataclasses.dataclass(frozen=True)
class Reading:
    """The arguments of seqio's `get_dataset` that decide the order."""

    shuffle: bool = False
    seed: int | None = None
    shard_info: seqio.ShardInfo | None = None
    num_epochs: int | None = 1

    def order(self, members: Sequence[feed.Member], size: int = 1, rates: Sequence[float] | None = None) -> Order:
        """Returns the order of batches of `size` slots. Shards with seeds of their own would overlap, so none is 0."""
        rank, ranks = (self.shard_info.index, self.shard_info.num_shards) if self.shard_info else (0, 1)
        sizes = [member.size for member in members]
        weights = [member.weights for member in members]
        return Order(sizes, int(self.seed or 0), size, rank, ranks, self.shuffle, rates is not None, rates, weights)

    def end(self, order: Order) -> int:
        """Returns how many of the order's slots a shard reads."""
        return feed.ENDLESS if self.num_epochs is None else self.num_epochs * order.batches_per_epoch * order.batch_size


def examples_of(members: Sequence[feed.Member], rates: Sequence[float] | None, reading: Reading) -> tf.data.Dataset:
    """Returns the examples of `mmpre.load`, as a dataset whose iterator can be checkpointed."""
    members, rates = packed_member.pack_all(members, rates)
    recipe, threads = members[0].recipe, startup.default_threads()
    window, share = recipe.pack_window, 1 / (reading.shard_info.num_shards if reading.shard_info else 1)
    monitor = Monitor(None, recipe.split, recipe.tolerance, share=share)
    cycles = recipe.split == "train" and (len(members) > 1 or bool(window and reading.num_epochs is None))
    order = reading.order(members, window or 1, rates if cycles else None)
    source: feed.Examples = (
        packing.PackedExamples(members, order, monitor, threads) if window else lanes.LocalExamples(members, threads)
    )
    fingerprint = fingerprints.of_members(
        {
            member.name: program.fingerprint.extended({"manifest rows": member.rows.fingerprint})
            for member, program in zip(members, source.programs, strict=True)
        }
    ).extended({"mixture.rates": repr([float(rate) for rate in order.rates or ()])})
    run = {"split": recipe.split, "shuffle": bool(order.shuffle), "shard": order.rank, "shards": order.ranks}
    run |= packed_member.digest_of(members)

    def build(identity: str, position: int) -> tf.data.Dataset:
        saved = json.loads(identity)
        # A checkpoint brings its own seed, as that of tf.data's `shuffle` does.
        own = dataclasses.replace(order, seed=saved.pop("seed"))
        state.restore(saved, run, fingerprint)
        examples = source.dataset(own, range(position, reading.end(order)))
        return feed.with_threads(_finished(examples, members, source.programs, threads), threads)

    rows = {member.name: member.rows for member in members}

    def observe(error: str, row: int, member: str) -> None:
        if error or not window:  # A packed example's good rows were counted as they were planned.
            monitor.observe(rows[member], row, error)

    def observe_packed(error: str, assigned: np.ndarray, dropped: np.ndarray, member: str) -> None:
        for row, cause in packed_outcomes(error, assigned, (x.decode(errors="surrogateescape") for x in dropped)):
            monitor.observe(rows[member], row, cause)

    identity = json.dumps(state.make(0, run, fingerprint.inputs) | {"seed": order.seed})
    examples = resumable(build, lambda each: each["position"] if window else each["slot"].numpy() + 1, identity)
    if recipe.packs:
        return _good(examples, monitor, observe_packed, {ASSIGNED_ROWS: -1, "dropped": "", "member": ""})
    return _good(examples, monitor, observe, {"row": -1, "member": ""})


def _finished(
    examples: tf.data.Dataset, members: Sequence[feed.Member], programs: Sequence[Program], threads: int
) -> tf.data.Dataset:
    """Normalises the pixels, each example as its own member's recipe says."""
    if len({json.dumps([finish.to_json() for finish in program.finishes]) for program in programs}) == 1:
        return programs[0].finish(examples, threads)

    def finish(example: Example) -> Example:
        number = tf.argmax(example["member"] == [member.name for member in members], output_type=tf.int32)
        branches = [functools.partial(functools.reduce, apply_finish, each.finishes, example) for each in programs]
        return tf.switch_case(number, branches)

    return examples.map(without_autograph(finish), num_parallel_calls=threads)


def apply_recipe(
    dataset: tf.data.Dataset,
    sequence_length: Lengths = None,
    *,
    recipe: str = "molmo",
    split: str = "train",
    columns: Mapping[str, str] | None = None,
) -> tf.data.Dataset:
    """A seqio preprocessor that runs all of a recipe's steps on the examples of an ordinary Task.

    The result has the features of the recipe's own Task, so the two can be mixed. Bad examples are logged and left out
    in training, and raise in the other splits. Give the Task a small `shuffle_buffer_size`: seqio shuffles finished
    examples, and those of text hold the images' padding too.

    Args:
        dataset: Dicts with what the recipe's steps read, such as `text`, or `video` and `label`. A bare string stands
            for {"text": string}.
        sequence_length: seqio's.
        recipe: Its name or gin file. The process's own gin bindings apply.
        split: The split whose steps to run. seqio does not tell a preprocessor which is being read.
        columns: The examples' names for the features, such as {"text": "targets"}.
    """
    if not isinstance(dataset.element_spec, Mapping):
        dataset = dataset.map(without_autograph(lambda text: {"text": text}))
    for theirs in {*(columns or {}).values()} - {*dataset.element_spec}:
        raise ConfigError(f"The examples have no feature {theirs!r}. {suggest(theirs, dataset.element_spec)}")
    if columns:
        dataset = dataset.map(without_autograph(lambda row: {**row, **{a: row[b] for a, b in columns.items()}}))
    selection = select(recipe, split, through_seqio=True)
    chosen = selection.recipes.get(recipe) or next(iter(selection.recipes.values()))
    return run_steps(chosen.sized(sequence_length), dataset)


def run_steps(recipe: Recipe, rows: tf.data.Dataset) -> tf.data.Dataset:
    """Returns the examples of any dataset of rows. Rows without a `seed` get one from seqio."""
    if recipe.packs:
        raise ConfigError(
            "recipe.pack = True counts a manifest's rows, but these come from another source or preprocessor. Read the "
            "recipe's own Task, or set recipe.pack to a pack step."
        )
    if "seed" not in rows.element_spec:
        rows = seqio.map_over_dataset(num_seeds=1)(without_autograph(lambda row, seed: {**row, "seed": seed}))(rows)

    def complete(number: tf.Tensor, row: Example) -> Example:
        return {"id": tf.strings.as_string(number), "row": number, "epoch": tf.zeros_like(number), "error": "", **row}

    rows, threads = rows.enumerate().map(without_autograph(complete)), startup.default_threads()
    monitor, stages = Monitor(None, recipe.split, recipe.tolerance), ["plan", "decode", "tensor"]
    if recipe.pack_window:
        plans = _without_bad(compile_stages(recipe, [stages.pop(0)], rows)(rows, threads), monitor)
        rows = plans.window(recipe.pack_window).flat_map(
            without_autograph(lambda window: pack(recipe, tf.data.Dataset.zip(window)))
        )
    program = compile_stages(recipe, stages, rows)
    examples = program.finish(program(rows, feed.calls_in_flight(threads)), threads)
    return _good(examples, monitor, functools.partial(_observe_by_id, monitor), {"id": ""})


def drop_bad_rows(dataset: tf.data.Dataset, *, on_error: str = "skip") -> tf.data.Dataset:
    """A seqio preprocessor that leaves out the examples which a step has rejected. List it after the last step.

    With `on_error` "skip" each is logged, and reading stops if most are bad. With "raise" the first one stops it.
    """
    if "error" not in dataset.element_spec:
        return dataset
    good = _without_bad(dataset, Monitor(on_error, "train", Tolerance()))
    return good.map(without_autograph(lambda example: {k: v for k, v in example.items() if k != "error"}))


def _observe_by_id(monitor: Monitor, error: str, name: Any) -> None:
    if not error:
        monitor.observe(None, 0, "")  # type: ignore[arg-type]
        return
    found = Rejection.decode(error)
    monitor.report(MediaError(found.file or f"the example {name}".rstrip(), found.message, found.kind))


def _without_bad(examples: tf.data.Dataset, monitor: Monitor) -> tf.data.Dataset:
    return _filter(examples, monitor, functools.partial(_observe_by_id, monitor), {"id": ""})


def _filter(
    examples: tf.data.Dataset, monitor: Monitor, observe: Callable[..., None], wanted: Mapping[str, Any]
) -> tf.data.Dataset:
    """Leaves out bad examples. `observe` gets each one's `error` and the features `wanted`, or their defaults."""

    def judge(dropped: np.ndarray, error: str, *values: Any) -> np.bool_:
        observe(error, *values)
        for cause in filter(None, () if "dropped" in wanted else dropped.flat):
            monitor.report(as_dropped_error(cause.decode(errors="surrogateescape")))
        return np.bool_(not error)

    def is_good(example: Example) -> tf.Tensor:
        values = [example.get("dropped", tf.zeros([0], tf.string)), example["error"]]
        values += [example.get(key, tf.constant(default)) for key, default in wanted.items()]
        return kernels.call_here("watch_rows", judge, *values, returns=[tf.TensorSpec([], tf.bool)])[0]

    return examples.filter(without_autograph(is_good))


def _good(
    examples: tf.data.Dataset, monitor: Monitor, observe: Callable[..., None], wanted: Mapping[str, Any]
) -> tf.data.Dataset:
    def tidy(example: Example) -> Example:
        return {key: value for key, value in example.items() if key not in _BOOKKEEPING} | {"valid": True}

    return _filter(examples, monitor, observe, wanted).map(without_autograph(tidy))
