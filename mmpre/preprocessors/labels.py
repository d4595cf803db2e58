"""Steps for class labels."""

import logging
from collections.abc import Sequence

import numpy as np

from mmpre.core.features import Features
from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, step
from mmpre.preprocessors.descriptions import sets
from mmpre.sources.rows import Rows

_logger = logging.getLogger("mmpre")


@step("plan", describe=sets("label", details=lambda settings: {"num_classes": settings.get("num_classes")}))
def check_label(example: Example, *, training: bool, num_classes: int, key: str = "label") -> Example:
    """Makes the row bad if its label is not below `num_classes`, or in training if it has none (-1)."""
    check_counts(num_classes=num_classes)
    label = example[key]
    if training:
        message = "it has no label, which training needs. Add one, or remove the row."
        example = reject(example, label == -1, message, kind="bad_label")
    message = "its label {} is outside 0..{}. Correct it, or set NUM_CLASSES to the number of classes."
    return reject(example, (label < -1) | (label >= num_classes), message, label, num_classes - 1, kind="bad_label")


def warn_of_unused_classes(features: Features, members: Sequence[Rows]) -> None:
    """Warns if `check_label` allows more classes than the rows of a training stream have, all members together."""
    allowed = features["label"].details.get("num_classes") if "label" in features else None
    labelled = [rows for rows in members if "label" in rows.schema.names and len(rows)]
    if not allowed or not labelled:
        return
    found = max(len(rows.class_names) or np.max(rows.table["label"].to_numpy()) + 1 for rows in labelled)
    if 0 < found < allowed:
        message = "%s has %d classes, but the recipe is set for %d. Unless you mean that, set NUM_CLASSES = %d."
        _logger.warning(message, labelled[0].manifest, found, allowed, found)
