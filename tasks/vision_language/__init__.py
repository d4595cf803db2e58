"""Vision-language: Molmo's crops and conversations, and scale jitter with boxes and masks."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from mmpre import catalog
from mmpre.core.steps import Step
from mmpre.pipeline.adapters.seqio_task import RecipeTask, register_task
from mmpre.pipeline.members import Selection

from .boxes import instance_steps
from .molmo import conversation_steps, sequence_packing
from .molmo.feature_converter import MolmoFeatureConverter, read_lengths

__all__ = ["MolmoFeatureConverter"]


class _MolmoTask(RecipeTask):
    """Takes L and K from seqio's `sequence_length`, so that a row that does not fit them is a bad row, not a crash."""

    _room: Mapping[str, int] = {}

    def get_dataset(
        self, sequence_length: Mapping[str, int] | None = None, *arguments: Any, **options: Any
    ) -> tf.data.Dataset:
        sized = copy.copy(self)
        given = zip(("length", "total_crops"), read_lengths(sequence_length), strict=True)
        sized._room = {name: value for name, value in given if value is not None}
        return RecipeTask.get_dataset(sized, sequence_length, *arguments, **options)

    def selection(self, split: str) -> Selection:
        found = super().selection(split)
        for plan in (recipe.steps["plan"] for recipe in found.recipes.values()):
            for index, step in enumerate(plan):
                if isinstance(step, Step) and step.name == "fit_sequence":
                    plan[index] = dataclasses.replace(step, settings={**step.settings, **self._room})
        return found


seqio.TaskRegistry.add_provider("molmo", _MolmoTask("molmo", str(catalog.FOLDER / "molmo.gin")))
register_task("image_boxes")
