"""Reads the first examples of the stream that `mmpre.load` would give, with what a page needs to explain them."""

import contextlib
import dataclasses
import inspect
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.steps import Example, Step
from mmpre.errors import DataError
from mmpre.pipeline.feed import Member
from mmpre.pipeline.members import select, task_name
from mmpre.pipeline.recipe import Recipe
from mmpre.pipeline.stream import Batch, Options, Stream

_NOTE = "preview_"
_BATCH_SIZE = 4


@dataclasses.dataclass(frozen=True)
class Slot:
    """One valid slot of a batch.

    Attributes:
        features: What the model gets, without the batch axis.
        notes: What the steps knew and the batch does not say. See `_take_notes`.
        member: The rows and the recipe that it came from.
    """

    features: dict[str, Any]
    notes: dict[str, Any]
    member: Member

    def shape(self, key: str) -> tuple[int, ...]:
        """Returns a feature's shape, or () if it is absent."""
        return np.shape(self.features.get(key, 0))

    def settings(self, *names: str) -> dict[str, Any]:
        """Returns the settings, defaults included, of the last step that has one of these names; or {}."""
        for step in reversed([step for steps in self.member.recipe.steps.values() for step in steps]):
            if isinstance(step, Step) and step.name in names:
                parameters = inspect.signature(step.function).parameters
                return {name: parameter.default for name, parameter in parameters.items()} | dict(step.settings)
        return {}

    def class_name(self, label: int) -> str:
        """Returns the name of a label id, or else its number."""
        names = self.member.rows.class_names
        return names[label] if 0 <= label < len(names) and names[label] else f"class {label}"


class Sample:
    """Up to `count` examples of one split. The other arguments are those of `mmpre.load`.

    Attributes:
        name: The recipe's name.
        members: The rows and recipes that are read: one, or a mixture's.
        seed: The run's seed.
        steps: For each member, the names of the steps of each stage that has any.
        specs: The `tf.TensorSpec` of each feature of a batch.
        problems: The bad rows that reading has met so far, and why it gave up if it did.
    """

    def __init__(
        self,
        recipe: str,
        split: str,
        *,
        count: int,
        manifest: Any = None,
        root: Any = None,
        labels: Any = None,
        seed: int = 0,
        bindings: Sequence[str] = (),
    ) -> None:
        selection = select(recipe, split, manifest=manifest, bindings=bindings)
        self.name, self.seed, self._count = task_name(recipe), seed, count
        self.members = selection.read(manifest, root, labels)
        self.steps = {member.name: _step_names(member.recipe) for member in self.members}
        for member in self.members:
            _add_note_taking(member.recipe)
        # Batch steps mix examples, so they get a whole batch however few are shown.
        wanted = _BATCH_SIZE if self.members[0].recipe.steps["batch"] else min(count, _BATCH_SIZE)
        batch_size = min(wanted, sum(len(member.rows) for member in self.members))
        options = Options(batch_size, seed, drop_remainder=False, on_error="skip", prefetch=0)
        self._stream = Stream(self.members, options, rates=selection.rates_of(self.members))
        self.specs = {key: spec for key, spec in self._stream.element_spec.items() if not key.startswith(_NOTE)}
        self.problems: list[DataError] = []

    def __iter__(self) -> Iterator[list[Slot]]:
        """Yields each example as its slots: one, or several if a batch step has flattened its repeats."""
        examples = (example for batch in self._stream for example in self._split(batch))
        with self._stream, _collecting_skipped(self.problems):
            try:
                yield from itertools.islice(examples, self._count)
            except DataError as error:
                self.problems.append(error)

    def _split(self, batch: Batch) -> Iterator[list[Slot]]:
        members, size = {member.name: member for member in self.members}, len(batch["valid"])
        slots = []
        for index in np.flatnonzero(batch["valid"]):
            own = {key: values[index] for key, values in batch.items() if np.shape(values)[:1] == (size,)}
            notes = {key.removeprefix(_NOTE): own.pop(key) for key in list(own) if key.startswith(_NOTE)}
            slots.append(Slot(own, notes, members[own.get("member", "")]))
        if not self.members[0].recipe.steps["batch"]:
            return ([slot] for slot in slots)
        groups = itertools.groupby(slots, lambda slot: (slot.member.name, slot.features["row"]))
        return (list(group) for _, group in groups)


def _step_names(recipe: Recipe) -> dict[str, list[str]]:
    facts = recipe.facts()
    return {stage: json.loads(facts[f"recipe.{stage}"]) for stage, steps in recipe.steps.items() if steps}


def _add_note_taking(recipe: Recipe) -> None:
    """Puts `_take_notes` around each tensor step. A step's draws depend on its own name alone, so none changes."""
    notes = Step("take_notes", "tensor", None, _take_notes, {})
    recipe.steps["tensor"] = [notes, *(each for step in recipe.steps["tensor"] for each in (step, notes))]
    recipe.outputs.append(f"{_NOTE}*")


def _take_notes(example: Example) -> Example:
    """Keeps the last `waveform`, `fps` and `sample_rate`, the `frames` decoded, and when each segment starts."""
    notes: Example = {key: tf.convert_to_tensor(example[key]) for key in ("fps", "sample_rate") if key in example}
    if "frames" in example and example["frames"].dtype == tf.int32:
        notes["frames"] = example["frames"]
    if "audio" in example:
        shape, starts = example["audio"].shape, example.get("segment_first_samples")
        if shape.rank == 1 or (shape.rank == 2 and starts is not None and shape[0] == starts.shape[0]):
            notes["waveform"] = example["audio"]
    for name, first, rate in [
        ("picture_seconds", "segment_first_frames", "fps"),
        ("sound_seconds", "segment_first_samples", "sample_rate"),
    ]:
        # Only once, as they count at the rates of the decode.
        if _NOTE + name not in example and first in example and rate in example:
            notes[name] = tf.cast(example[first], tf.float64) / tf.cast(example[rate], tf.float64)
    return example | {_NOTE + key: value for key, value in notes.items() if value.shape.is_fully_defined()}


@contextlib.contextmanager
def _collecting_skipped(errors: list[DataError]) -> Iterator[None]:
    """Adds the error of each bad row that a stream logs."""

    def collect(record: logging.LogRecord) -> bool:
        errors.extend(argument for argument in record.args or () if isinstance(argument, DataError))
        return True

    logger = logging.getLogger("mmpre")
    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)
