"""`mmpre export`: a recipe's finished examples as shards. Record n is row, or sequence, n % size of epoch n // size."""

import dataclasses
import functools
import math
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre import startup
from mmpre.core import kernels
from mmpre.core.packers import ASSIGNED_ROWS
from mmpre.errors import ConfigError, check_choice
from mmpre.jobs.requests import Request
from mmpre.pipeline import batching, feed
from mmpre.pipeline.bad_rows import packed_outcomes
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.fingerprints import Fingerprint
from mmpre.pipeline.building.program import compile_stages, without_autograph
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.handover import to_numpy
from mmpre.pipeline.order import Slots
from mmpre.pipeline.packed import packed_member
from mmpre.pipeline.stored.caches import class_facts, row_facts
from mmpre.pipeline.stream import Options
from mmpre.records.encodings import ENCODINGS
from mmpre.records.shards import Record, ShardSet

_SHARD_BYTES = 256 << 20
_MAX_SHARD_RECORDS = 1000
_NOT_STORED = ("error", "slot", "dropped", ASSIGNED_ROWS)


@dataclasses.dataclass(frozen=True)
class Export:
    """The job that writes an export.

    Attributes:
        epochs: How many differently augmented copies of each training row to store.
        compact: Whether to store pixels before their last step, as uint8, and without the padding at their end.
        format: "tfrecord" or "tar".
    """

    request: Request
    epochs: int = 1
    compact: bool = False
    format: str = "tfrecord"

    def __post_init__(self) -> None:
        check_choice("format", self.format, ENCODINGS)
        if self.epochs < 1 or (self.epochs > 1 and self.request.split != "train"):
            raise ConfigError(f"--epochs is {self.epochs}, but must be at least 1, and above 1 only for training.")

    @functools.cached_property
    def _member(self) -> feed.Member:
        return packed_member.packed(self.request.member.compacted() if self.compact else self.request.member)

    def plan(self, out: str) -> ShardSet:
        request, rows, recipe = self.request, self._member.rows, self._member.recipe
        if recipe.pack_window:
            raise ConfigError("With a pack step a stream has no end, so it cannot be exported. Use --pack instead.")
        if request.member.weights is not None:
            raise ConfigError("An export holds each row once, so it cannot be sampled by weight. Use `mmpre cache`.")
        features, program = self._features(), self._member.program
        if self.compact:
            batching.check_compact(recipe, program)
        _, batch_config, batch_modules = self._batch_steps
        facts = dict(self._fingerprint().inputs)
        finishes = [finish.to_json() for finish in program.finishes if self.compact]
        details = {
            "recipe": request.task,
            "features": features,
            "seed": request.seed,
            "epochs": self.epochs,
            "finish": finishes[0] if finishes else None,
            "more_finishes": finishes[1:],
            "batch_config": batch_config,
            "batch_modules": batch_modules,
            "manifest": rows.manifest,
            "root": rows.root,
            "class_names": list(rows.class_names),
        } | ({"packed_rows": len(rows)} if recipe.packs else {})
        shard_records = int(np.clip(_SHARD_BYTES // self.record_bytes(), 1, _MAX_SHARD_RECORDS))
        records = self._member.size * self.epochs
        return ShardSet(out, "export", request.split, self.format, records, shard_records, facts, details)

    def earlier_facts(self) -> Mapping[str, str]:
        return self._fingerprint().v1_inputs

    def _fingerprint(self) -> Fingerprint:
        request, rows = self.request, self._member.rows
        facts = {name: repr(getattr(self, name)) for name in ("epochs", "compact", "format")}
        facts |= {"split": request.split, "seed": str(request.seed), **row_facts(rows), **class_facts(rows.class_names)}
        facts |= packed_member.digest_of([self._member])
        return self._batch_steps[0].extended(facts | ({"member": request.name} if request.name else {}))

    @functools.cached_property
    def _batch_steps(self) -> tuple[Fingerprint, str, list[str]]:
        """The whole fingerprint; the steps left to the reader, as a gin file; and the user's modules that define them.

        They are built here, since a mistake that showed only on reading would cost the whole export.
        """
        member = self._member
        if not member.recipe.steps["batch"]:
            return member.program.fingerprint, "", []
        finishes = member.program.finishes if self.compact else ()
        batches = batching.stack(self._examples([]), Options.batch_size, finishes, 1)
        batches = batches.map(without_autograph(lambda batch: {**batch, "seed": tf.zeros([2], tf.int64)}))
        # Built by themselves, they call nothing that the reader can do without.
        alone = Recipe.resolve(Config((), [self.request.config]), member.recipe.split, batch_only=True)
        compile_stages(alone, ["batch"], batches)
        return compile_stages(member.recipe, ["batch"], batches).fingerprint, *alone.config.excerpt()

    def record_bytes(self) -> int:
        specs = self._features().values()
        return sum(64 + math.prod(spec["shape"]) * tf.as_dtype(spec["dtype"]).size for spec in specs)

    @property
    def _padded(self) -> list[str]:
        """The features whose zeros at the end of the first axis are not stored."""
        return [finish.key for finish in self._member.program.finishes if self.compact and finish.fill is not None]

    def _features(self) -> dict[str, dict[str, Any]]:
        specs = self._examples([]).element_spec
        batching.check_static(specs)
        return {
            key: {"dtype": spec.dtype.name, "shape": spec.shape.as_list()}
            | ({"trimmed": True} if key in self._padded else {})
            for key, spec in sorted(specs.items())
            if key not in _NOT_STORED
        }

    def _examples(self, numbers: Sequence[range]) -> tf.data.Dataset:
        member, threads = self._member, startup.default_threads()
        edges = np.cumsum([0, *map(len, numbers)])
        starts = np.array([each.start for each in numbers], np.int64)

        def columns(places: range) -> feed.Columns:
            slots = np.arange(places.start, places.stop)
            ranges = np.searchsorted(edges, slots, side="right") - 1
            epochs, rows = np.divmod(starts[ranges] + slots - edges[ranges], member.size)
            return member.columns(Slots(slots, np.zeros_like(slots), rows, epochs), self.request.seed)

        with tf.device("CPU:0"):
            examples = member.program(feed.by_chunks(columns, range(edges[-1]), 1), feed.calls_in_flight(threads))
            return feed.with_threads(examples if self.compact else member.program.finish(examples, threads), threads)

    def records(self, numbers: Sequence[range]) -> Generator[Record, None, None]:
        rows = self._member.rows
        examples = iter(self._examples(numbers))
        for slot, number in enumerate(number for each in numbers for number in each):
            with kernels.translated_errors():
                example = next(examples, None)
            if example is None or example["slot"] != slot:
                raise ConfigError(batching.LOST_SLOTS)
            cause, is_packed = to_numpy(example["error"]).item(), ASSIGNED_ROWS in example
            row = int(example["row"]) if is_packed else number % len(rows)
            entry = {"id": rows.cells(row)["id"], "path": next((path for _, path in rows.named_files(row)), "")}
            entry |= {"line": int(rows.lines[row]), "error": cause}
            if is_packed:
                entry["rows"] = packed_outcomes(cause, to_numpy(example[ASSIGNED_ROWS]), to_numpy(example["dropped"]))
            features = {
                key: np.array(tensor.numpy(), object) if tensor.dtype == tf.string else to_numpy(tensor)
                for key, tensor in sorted(example.items())
                if key not in _NOT_STORED and not cause
            }
            features |= {key: _trimmed(features[key]) for key in self._padded if key in features}
            yield Record(ENCODINGS[self.format].encode(number, features) if features else [], entry)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def side_files(self, shards: ShardSet) -> dict[str, str]:
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return {"config.gin": self.request.job_text("export", out=shards.folder, **options), "COMPLETED": ""}


def _trimmed(array: np.ndarray) -> np.ndarray:
    return array[: np.flatnonzero(array.reshape(len(array), -1).any(axis=1)).max(initial=0) + 1]
