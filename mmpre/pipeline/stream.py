"""The stream of batches that `mmpre.load` and `mmpre.read` return."""

import dataclasses
import functools
import itertools
import json
import logging
import numbers
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from mmpre import stalls, startup
from mmpre.core import buffers, kernels
from mmpre.core.finishing import Finish
from mmpre.core.packers import ASSIGNED_ROWS
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.pipeline import batching, feed, lanes, state
from mmpre.pipeline.adapters.resumable import resumable
from mmpre.pipeline.bad_rows import Monitor, as_dropped_error, packed_outcomes
from mmpre.pipeline.building import fingerprints
from mmpre.pipeline.building.program import REPORT, Program, compile_stages, split_report, without_autograph
from mmpre.pipeline.handover import to_batch, to_numpy
from mmpre.pipeline.order import Order, batch_seeds
from mmpre.pipeline.packed import packed_member, packing
from mmpre.pipeline.serving.service import ServedExamples

if TYPE_CHECKING:
    from clu.data import DatasetIterator

Batch = dict[str, np.ndarray]

_REPLAY = (
    "stream.dataset is being read again from its start, which repeats the same batches with the same augmentation, and "
    "leaves stream.state() where it was. For new epochs in Keras, load with epochs=None and pass "
    "steps_per_epoch=stream.batches_per_epoch to fit."
)
_logger = logging.getLogger("mmpre")


@dataclasses.dataclass(frozen=True)
class Options:
    """How a stream is read. `mmpre.load` describes each."""

    batch_size: int = 8
    seed: int = 0
    shard: tuple[int, int] = (0, 1)
    epochs: int | None = 1
    shuffle: bool | None = None
    drop_remainder: bool | None = None
    on_error: str | None = None
    compact: bool = False
    threads: int | None = None
    prefetch: int = 2

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "epochs": 1, "threads": 1, "prefetch": 0, "seed": -(1 << 63)}.items():
            value = getattr(self, name)
            if value is None and name in ("epochs", "threads"):
                continue
            if not isinstance(value, numbers.Integral) or value < least:
                bound = "" if name == "seed" else f" of at least {least}"
                raise ConfigError(f"{name} must be a whole number{bound}, not {value!r}.")
            object.__setattr__(self, name, int(value))
        pair = isinstance(self.shard, Sequence) and len(self.shard) == 2
        if not (
            pair and all(isinstance(x, numbers.Integral) for x in self.shard) and 0 <= self.shard[0] < self.shard[1]
        ):
            raise ConfigError(f"shard must be (rank, ranks) with 0 <= rank < ranks, not {self.shard!r}.")


class Stream:
    """Padded batches, as dicts of NumPy arrays, in an order that a small state can resume.

    A stream has a position, like a file: a loop that follows a `break` goes on from there. Once it has handed over its
    last batch, the next loop starts it again.

    Attributes:
        element_spec: The `tf.TensorSpec` of each feature of a batch.
        programs: Each member's compiled steps.
        finishes: With `compact=True`, what is left to do to the pixels.
        class_names: The name of each label id, if the labels have names, and all members agree on them.
    """

    def __init__(
        self,
        members: Sequence[feed.Member],
        options: Options,
        *,
        rates: Sequence[float] | None = None,
        service: str | None = None,
    ) -> None:
        self._options, self._rates, self._service = options, rates, service
        self._set_up([member.compacted() for member in members] if options.compact else members)

    def _set_up(self, members: Sequence[feed.Member]) -> None:
        options, (members, rates) = self._options, packed_member.pack_all(members, self._rates)
        self._members = members
        self._recipe = recipe = members[0].recipe
        self._threads = options.threads or startup.default_threads()
        self._order = order = self._make_order(rates)
        share = order.batches_per_epoch * order.batch_size / max(1, sum(order.sizes))
        self._monitor = Monitor(options.on_error, recipe.split, recipe.tolerance, share=share)
        self._examples = self._choose_examples(self._service)
        self.programs = self._examples.programs
        self._check_assembly()
        # Most streams are read from their start, so that dataset is traced just once. A served one cannot be reused.
        self._prepared_batches = range(0 if self._service else self._end)
        with tf.device("CPU:0"):
            stacked = self._stacked(self._prepared_batches)
            self._batch_program = self._compile_batch_steps(stacked)
            self._prepared = self._with_batch_steps(stacked)
        self._position = 0
        self._exhausted = False
        self._started = 0.0
        self._iterator: Iterator[Example] | None = None
        self.class_names = feed.shared_class_names(members) or ()
        self.element_spec, _ = split_report(self._prepared.element_spec)
        self.finishes: Sequence[Finish] = (self._batch_program or self.programs[0]).finishes if options.compact else ()

    def _choose_examples(self, service: str | None) -> feed.Examples:
        if service and self._windowed:
            raise ConfigError(
                "A packed stream cannot be served if it is endless. Pass pack=True in place of the pack step."
            )
        if service:
            self._threads += len(self._members)  # Each member has a thread that only waits for the workers.
            return ServedExamples(self._members, service)
        if self._windowed:
            return packing.PackedExamples(self._members, self._order, self._monitor, self._threads)
        return lanes.LocalExamples(self._members, self._threads)

    def _make_order(self, rates: Sequence[float] | None) -> Order:
        options, training = self._options, self._recipe.split == "train"
        sizes = [member.size for member in self._members]
        cycles = training and (len(sizes) > 1 or self._windowed)
        drops = training and not self._recipe.packs
        order = Order(
            sizes,
            options.seed,
            self._recipe.pack_window or options.batch_size,
            rank=int(options.shard[0]),
            ranks=int(options.shard[1]),
            shuffle=training if options.shuffle is None else options.shuffle,
            drop_remainder=drops if options.drop_remainder is None else options.drop_remainder,
            rates=(rates or sizes) if cycles else None,
            weights=[member.weights for member in self._members],
        )
        if not order.batches_per_epoch:
            unit = "packed sequences" if self._recipe.packs else "rows"
            raise ConfigError(
                f"The split has {sum(sizes)} {unit}, too few for one global batch of {order.global_batch_size}. Use a "
                "smaller batch_size, or drop_remainder=False."
            )
        return order

    @property
    def _windowed(self) -> bool:
        return bool(self._recipe.pack_window)

    @property
    def _end(self) -> int:
        epochs = self._options.epochs
        return feed.ENDLESS if epochs is None or self._windowed else epochs * self._order.batches_per_epoch

    @property
    def batches_per_epoch(self) -> int | None:
        """How many batches each rank gets in one epoch. None if the stream has a pack step."""
        return None if self._windowed else self._order.batches_per_epoch

    @property
    def skipped(self) -> int:
        """How many bad rows this rank has skipped."""
        return self._monitor.skipped

    def __len__(self) -> int:
        """The number of batches in all epochs, wherever the stream stands."""
        if self._end == feed.ENDLESS:
            raise TypeError("An endless stream has no length. See `batches_per_epoch`.")
        return self._end

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        if self._exhausted:
            self._move_to(0)
        while (batch := next(self, None)) is not None:
            yield batch

    def __next__(self) -> Batch:
        if self._position >= self._end:
            self._exhausted, self._iterator = True, None
            raise StopIteration
        # It is put back only after a good batch, so that reading on after an error starts again from the position.
        iterator, self._iterator = self._iterator or self._start(range(self._position, self._end)), None
        batch = self._take(iterator, self._position)
        self._exhausted = self._position >= self._end
        self._iterator = None if self._exhausted else iterator
        return batch

    def strided(self, offset: int, stride: int) -> Iterator[Batch]:
        """Yields every `stride`-th batch from the `offset`-th after the position, and moves past each.

        Several processes can so share one rank's work, unless the stream has a pack step.
        """
        self._iterator = None
        batches = range(self._position + offset, self._end, stride)
        return map(functools.partial(self._take, self._start(batches)), batches)

    def state(self) -> dict[str, Any]:
        """Returns the position after the last batch handed over, as a small JSON-able dict for `load(state=...)`."""
        return {**self._blank_state, "position": self._position}

    def seek(self, saved: Mapping[str, Any]) -> None:
        """Moves to a saved state. Raises ConfigError, naming the difference, if it is of other data or settings."""
        digest = saved.get("token_counts") if isinstance(saved, Mapping) else None
        if isinstance(digest, str) and digest != self._run.get("token_counts"):
            self._pack_as_before(saved, digest)
        self._move_to(state.restore(saved, self._run, self._fingerprint))

    def _pack_as_before(self, saved: Mapping[str, Any], digest: str) -> None:
        """A file that has since been lost or fixed would change every sequence, so a run keeps its counts."""
        if members := packed_member.as_counted_for(self._members, digest):
            run = {**self._run, "token_counts": digest, "rows": sum(member.size for member in members)}
            state.restore(saved, run, self._fingerprint)
            self._set_up(members)
            for name in ("_fingerprint", "_run", "_blank_state"):
                vars(self).pop(name, None)

    def close(self) -> None:
        """Stops the threads and frees their buffers. The stream keeps its position, and starts them again if read."""
        self._iterator = None
        buffers.release()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def dataset(self) -> tf.data.Dataset:
        """The batches from the current position on, as a dataset whose iterator TensorFlow can checkpoint.

        Reading it does not move the stream, so each pass gives the same batches.
        """
        start, passes = self._position, itertools.count()

        def build(identity: str, position: int) -> tf.data.Dataset:
            state.restore(json.loads(identity), self._run, self._fingerprint)
            return self._build(range(position, self._end))

        def position_after(batch: Example) -> int:
            if self._windowed:
                return batch[REPORT + "position"].numpy()[-1]
            return batch[REPORT + "slot"].numpy()[0] // self._options.batch_size + 1

        def warn_of_replay() -> None:
            if next(passes) == 1 and self._recipe.split == "train":
                _logger.warning(_REPLAY)

        def check(keys: list[str], *values: np.ndarray) -> np.bool_:
            self._check(dict(zip(keys, map(to_numpy, values), strict=True)))
            return np.True_

        def checked(batch: Example) -> Example:
            batch, report = split_report(batch)
            function = functools.partial(check, list(report))
            (passed,) = kernels.call_here(
                "watch_rows", function, *report.values(), returns=[tf.TensorSpec([], tf.bool)]
            )
            return {**batch, "valid": batch["valid"] & passed}

        dataset = resumable(build, position_after, json.dumps(self._blank_state), start, on_start=warn_of_replay)
        dataset = dataset.map(without_autograph(checked))
        count = tf.data.INFINITE_CARDINALITY if self._end == feed.ENDLESS else max(0, self._end - start)
        return dataset.apply(tf.data.experimental.assert_cardinality(count))

    def as_dataset_iterator(self) -> "DatasetIterator":
        """Returns the stream as a `clu.data.DatasetIterator`, for JAX trainers. It has no text, but `member_id`."""
        from mmpre.pipeline.adapters.clu_iterator import StreamIterator

        return StreamIterator(self, [member.name for member in self._members])

    def _move_to(self, position: int) -> None:
        self._position, self._exhausted, self._iterator = position, False, None

    @functools.cached_property
    def _fingerprint(self) -> fingerprints.Fingerprint:
        programs = [self._batch_program or self.programs[0], *self.programs[1:]]
        merged = fingerprints.of_members(
            {
                member.name: program.fingerprint.extended({"manifest rows": member.rows.fingerprint})
                for member, program in zip(self._members, programs, strict=True)
            }
        )
        if len(self._members) == 1:
            return merged
        names, rates = [member.name for member in self._members], [float(rate) for rate in self._order.rates or ()]
        if rates and self._recipe.packs:  # The order's also depend on the counts.
            rates = [float(rate) for rate in self._rates or ()]
        return merged.extended({"mixture members": repr(names), "mixture.rates": repr(rates)})

    @functools.cached_property
    def _run(self) -> dict[str, Any]:
        order = self._order
        run = {"split": self._recipe.split, "seed": order.seed, "rows": sum(order.sizes)}
        run |= {"shuffle": bool(order.shuffle), "drop_remainder": bool(order.drop_remainder)}
        run["global_batch_size"] = self._options.batch_size * order.ranks
        run |= packed_member.digest_of(self._members)
        return run | ({"rank": order.rank, "ranks": order.ranks} if self._windowed else {})

    @functools.cached_property
    def _blank_state(self) -> dict[str, Any]:
        return state.make(0, self._run, self._fingerprint.inputs)

    def _build(self, batches: range) -> tf.data.Dataset:
        """Returns these batches with their reports. With a pack step, `batches.start` is a position."""
        if batches == self._prepared_batches:
            return self._prepared
        with tf.device("CPU:0"):
            return self._with_batch_steps(self._stacked(batches))

    def _with_batch_steps(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        prefetch = self._options.prefetch
        if self._batch_program:
            dataset = self._batch_program(dataset, self._parallel_batches)
            dataset = dataset.map(without_autograph(lambda batch: {k: v for k, v in batch.items() if k != "seed"}))
        return feed.with_threads(dataset.prefetch(prefetch) if prefetch else dataset, self._threads)

    @property
    def _parallel_batches(self) -> int:
        return min(8, max(1, self._threads // 4))

    def _check_assembly(self) -> None:
        shared = [
            ([finish.to_json() for finish in program.finishes], member.recipe.steps["batch"])
            for member, program in zip(self._members, self.programs, strict=True)
        ]
        for member, own in zip(self._members, shared, strict=True):
            if own != shared[0]:
                raise ConfigError(
                    f"{self._members[0].name} and {member.name} share batches, so they must have the same "
                    "normalisation and batch steps, with the same settings."
                )
        if self._options.compact:
            batching.check_compact(self._recipe, self.programs[0])

    def _compile_batch_steps(self, stacked: tf.data.Dataset) -> Program | None:
        if not self._recipe.steps["batch"]:
            return None
        unfinished = self.programs[0].finishes if self._options.compact else ()
        return compile_stages(self._recipe, ["batch"], stacked, unfinished)

    def _stacked(self, batches: range) -> tf.data.Dataset:
        """Returns the batches before their batch steps, with a `seed` if there are any."""
        order, options = self._order, self._options
        finishes = () if options.compact else self.programs[0].finishes
        examples = self._examples.dataset(order, batches)
        dataset = batching.stack(examples, options.batch_size, finishes, self._parallel_batches)
        counter = REPORT + ("position" if self._windowed else "slot")

        def batch_seed(number: int) -> np.ndarray:
            return batch_seeds(order.seed, order.rank, np.asarray(number))

        def add_seed(batch: Example) -> Example:
            number = batch[counter][0]
            (seed,) = kernels.call_here("batch_seed", batch_seed, number, returns=[tf.TensorSpec([2], tf.int64)])
            return {**batch, "seed": seed}

        return dataset.map(without_autograph(add_seed)) if self._recipe.steps["batch"] else dataset

    def _check(self, report: Batch) -> None:
        """Raises for a bad row, or logs it."""
        report = {key.removeprefix(REPORT): values for key, values in report.items()}
        rows = {member.name: member.rows for member in self._members}
        names = report["member"] if "member" in report else itertools.repeat(self._members[0].name)
        if ASSIGNED_ROWS in report:
            for name, *sequence in zip(names, report["error"], report[ASSIGNED_ROWS], report["dropped"], strict=False):
                for row, cause in packed_outcomes(*sequence):
                    self._monitor.observe(rows[name], row, cause)
            return
        for name, row, cause in zip(names, report["row"].tolist(), report["error"], strict=False):
            if cause or not self._windowed:  # A packed stream's good rows were counted as they were planned.
                self._monitor.observe(rows[name], row, cause)
        for cause in filter(None, report["dropped"].flat if "dropped" in report else ()):
            self._monitor.report(as_dropped_error(cause))

    def _start(self, batches: range) -> Iterator[Example]:
        with tf.device("CPU:0"):
            dataset, self._started = self._build(batches), time.monotonic()
            return stalls.interruptible(_on_cpu(iter(dataset)))

    def _take(self, iterator: Iterator[Example], number: int) -> Batch:
        """Hands over the iterator's next batch, which should be batch `number`, and moves past it."""
        with kernels.translated_errors():
            tensors = next(iterator, None)
        if tensors is None:
            raise ConfigError(batching.LOST_SLOTS)
        batch, report = split_report(to_batch(tensors, self._started))
        size = self._options.batch_size
        if not self._windowed and report[REPORT + "slot"].tolist() != list(range(number * size, (number + 1) * size)):
            raise ConfigError(batching.LOST_SLOTS)
        self._check(report)
        self._position = int(report[REPORT + "position"][-1]) if self._windowed else number + 1
        return batch


def _on_cpu(iterator: Iterator[Example]) -> Iterator[Example]:
    """Places each `next` on the CPU. Unlike a generator, it keeps no batch alive between them."""

    def take() -> Example | None:
        with tf.device("CPU:0"):
            return next(iterator, None)

    return iter(take, None)
