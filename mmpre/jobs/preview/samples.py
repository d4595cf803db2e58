"""Reads the first examples of the stream that `mmpre.load` would give, with what a page needs to explain them."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre import families
from mmpre.core.features import FeatureInfo, Features
from mmpre.core.plans import AudioPlan, VideoPlan
from mmpre.core.steps import Example, Step
from mmpre.errors import ConfigError, DataError
from mmpre.jobs.preview.slots import Panel, Slot
from mmpre.ops.text import sequences
from mmpre.pipeline.building.fingerprints import name_of
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.feed import Member
from mmpre.pipeline.members import select, task_name
from mmpre.pipeline.stream import Batch, Options, Stream

_NOTE = "preview_"
_BATCH_SIZE = 4
_MAX_VARYING_SAMPLES = 30 * 48_000


class Sample:
    """Up to `count` examples of one split. The other arguments are those of `mmpre.load`.

    Attributes:
        name: The recipe's name.
        members: The rows and recipes that are read: one, or a mixture's.
        seed: The run's seed.
        steps: For each member, the names of the steps of each stage that has any.
        panels: Those of every family.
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
        self.panels: list[Panel] = families.collect("preview", "PANELS")
        self.members = [_taking_notes(member, self.panels) for member in self.members]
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
    return {stage: [name_of(step) for step in steps] for stage, steps in recipe.steps.items() if steps}


def _taking_notes(member: Member, panels: Sequence[Panel]) -> Member:
    """Takes notes around each tensor step. A step's random values depend on its own name alone, so none changes."""
    features: Features = {}
    recipe, tensor = member.recipe, []
    for stage in ("plan", "pack", "decode", "tensor"):
        for step in recipe.steps[stage]:
            tensor += [_note_taker(features, panels), step] if stage == "tensor" else []
            features = step.described(features) if isinstance(step, Step) else features
    steps = {**recipe.steps, "tensor": (*tensor, _note_taker(features, panels))}
    recipe = dataclasses.replace(recipe, steps=steps, outputs=(*recipe.outputs, f"{_NOTE}*"))
    return dataclasses.replace(member, recipe=recipe)


def _note_taker(features: Features, panels: Sequence[Panel]) -> Step:
    def take_notes(example: Example) -> Example:
        notes = {key.removeprefix(_NOTE): value for key, value in example.items() if key.startswith(_NOTE)}
        notes |= _general_notes(example, features)
        for panel in panels:
            notes |= panel.notes(example, notes) if panel.notes else {}
        return example | {_NOTE + key: value for key, value in notes.items() if value.shape.is_fully_defined()}

    return Step("take_notes", "tensor", None, take_notes, {})


def _general_notes(example: Example, features: Features) -> Example:
    """Keeps the numbers of a video's frames as `KEY_frames`, and audio's last waveform as `KEY_waveform`.

    `KEY_rate` is that waveform's sample rate, and `KEY_length` counts its samples that are not padding.
    """
    notes: Example = {}
    for key in example:
        info, value = features.get(key) or FeatureInfo(key), example[key]
        if info.modality == "video":
            with contextlib.suppress(ConfigError):  # A user's own step may have decoded it, without a plan.
                notes[f"{key}_frames"] = VideoPlan(example, key).frames
        if info.modality == "audio" and value.shape.rank == 1 and value.dtype.is_floating:
            size = value.shape[0] or _MAX_VARYING_SAMPLES
            notes[f"{key}_waveform"] = sequences.trim_and_pad(value, size)
            real = tf.math.count_nonzero(example[info.mask], dtype=tf.int32) if info.mask in example else tf.size(value)
            notes[f"{key}_length"] = tf.minimum(real, size)
            with contextlib.suppress(ConfigError):
                notes[f"{key}_rate"] = tf.cast(info.rate or AudioPlan(example, key).sample_rate, tf.int32)
    return notes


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
