"""Vision-language: Molmo's crops and conversations, and scale jitter with boxes and masks."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import seqio
import tensorflow as tf

from mmpre import catalog
from mmpre.manifests.coco import read_instances
from mmpre.manifests.conversations import read_conversations
from mmpre.pipeline.members import Selection
from mmpre.pipeline.task import RecipeTask, register_task
from mmpre.preprocessors import conversations, instances, sequence_packing  # noqa: F401
from mmpre.preprocessors.feature_converter import MolmoFeatureConverter, read_lengths
from mmpre.preprocessors.steps import Step, source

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


source(read_conversations)
source(read_instances)

seqio.TaskRegistry.add_provider("molmo", _MolmoTask("molmo", str(catalog.FOLDER / "molmo.gin")))
register_task("image_boxes")
