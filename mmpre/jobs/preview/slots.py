"""What a preview panel is, and what it is given."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mmpre.core.features import FeatureInfo
from mmpre.core.steps import Example
from mmpre.jobs.preview.markup import Html
from mmpre.pipeline.feed import Member
from mmpre.sources.arrays import dtype_of


@dataclasses.dataclass(frozen=True)
class Slot:
    """One valid slot of a batch.

    Attributes:
        features: What the model gets, without the batch axis.
        notes: What the steps knew and the batch does not say. See `samples._general_notes` and `Panel.notes`.
        member: The rows and the recipe that it came from.
    """

    features: dict[str, Any]
    notes: dict[str, Any]
    member: Member

    def shape(self, key: str) -> tuple[int, ...]:
        """Returns a feature's shape, or () if it is absent."""
        return np.shape(self.features.get(key, 0))

    def info(self, key: str) -> FeatureInfo:
        """Returns what the steps say of a feature. If they say nothing, its name stands for its modality."""
        return self.member.recipe.features.get(key) or FeatureInfo(key)

    @property
    def has_classes(self) -> bool:
        """Whether the labels are class ids, rather than real numbers."""
        schema = self.member.rows.schema
        return "label" not in schema.names or dtype_of(schema.field("label").type).kind == "i"

    def class_name(self, label: int) -> str:
        """Returns the name of a label id, or else its number."""
        names = self.member.rows.class_names
        return names[label] if 0 <= label < len(names) and names[label] else f"class {label}"


@dataclasses.dataclass(frozen=True)
class Panel:
    """A family's own way to show an example. A family lists them as `PANELS` in its `preview.py`.

    Attributes:
        shows: Returns the features that it shows of this slot, which no other panel then does. Empty if it does not
            apply.
        render: Takes an example's slots: one, or several if a batch step has flattened its repeats.
        notes: Runs in the graph around each tensor step, in any recipe. It takes the example and the notes so far, and
            returns tensors to add to `Slot.notes`.
    """

    shows: Callable[[Slot], Iterable[str]]
    render: Callable[[Sequence[Slot]], Iterable[Html]]
    notes: Callable[[Example, Example], Example] | None = None
