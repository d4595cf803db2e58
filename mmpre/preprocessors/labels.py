"""Steps for class labels."""

from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, step
from mmpre.preprocessors.descriptions import sets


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
