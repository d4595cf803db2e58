"""Steps for class labels."""

import logging
from collections.abc import Sequence

import tensorflow as tf

from mmpre.core.features import IGNORED_LABEL, FeatureInfo, Features
from mmpre.core.rejection import reject
from mmpre.core.setting_checks import check_counts, check_limit
from mmpre.core.steps import Example, step
from mmpre.errors import ConfigError
from mmpre.preprocessors.descriptions import sets
from mmpre.sources.derived.targets import class_ids
from mmpre.sources.rows import Rows

_logger = logging.getLogger("mmpre")


@step("plan", describe=sets("label", details=lambda settings: {"num_classes": settings.get("num_classes")}))
def check_label(example: Example, *, training: bool, num_classes: int | None, key: str = "label") -> Example:
    """Makes the row bad if its label is not below `num_classes`, or in training if it has none (-1 or NaN).

    One id stays as it is. A list of ids becomes float32 [num_classes], with 1 for each of the row's classes, or -1
    throughout if it is not labelled. Real numbers become float32. Without `num_classes`, one id may be of any size.
    """
    if num_classes is not None:
        check_counts(num_classes=num_classes)
    example = dict(example)
    label, mask = tf.convert_to_tensor(example[key]), example.pop(f"{key}_mask", True)
    if label.dtype.is_floating:
        example[key] = tf.where(mask, tf.cast(label, tf.float32), float("nan"))
        is_absent = tf.reduce_any(tf.math.is_nan(example[key]))
    elif num_classes is None:
        if label.shape.rank:
            raise ConfigError("Rows with several labels need the number of classes. Set NUM_CLASSES.")
        is_absent = label == -1
    else:
        is_absent, least, most = tf.reduce_any(label == -1), tf.reduce_min(label), tf.reduce_max(label)
        shown = tf.where(least < -1, least, most)
        message = "its label {} is outside 0..{}. Correct it, or set NUM_CLASSES to the number of classes."
        is_outside = (least < -1) | (most >= num_classes)
        example = reject(example, is_outside, message, shown, num_classes - 1, kind="bad_label")
        if label.shape.rank:
            check_limit("example_bytes", 4 * num_classes, f"the size in bytes of a label for {num_classes} classes")
            flags = tf.reduce_max(tf.one_hot(tf.where(mask, label, -1), num_classes), axis=0)
            example[key] = tf.where(is_absent, -1.0, flags)
    if training:
        message = "it has no label, which training needs. Add one, or remove the row."
        example = reject(example, is_absent, message, kind="bad_label")
    return example


@step("plan", describe=lambda features, _: {"labels": features.get("label", FeatureInfo("label"))})
def as_labels(example: Example) -> Example:
    """Adds `labels`, which is `label` as transformers' models take it: an id that is absent is -100."""
    label = tf.convert_to_tensor(example["label"])
    ignored = tf.constant(IGNORED_LABEL, label.dtype)
    return {**example, "labels": label if label.dtype.is_floating else tf.where(label < 0, ignored, label)}


def warn_of_unused_classes(features: Features, members: Sequence[Rows]) -> None:
    """Warns if `check_label` allows more classes than the rows of a training stream have, all members together."""
    allowed = features["label"].details.get("num_classes") if "label" in features else None
    labelled = [rows for rows in members if "label" in rows.schema.names and len(rows)]
    if not allowed or not labelled:
        return
    found = max(len(rows.class_names) or class_ids(rows.table["label"])[0].max(initial=-1) + 1 for rows in labelled)
    if 0 < found < allowed:
        message = "%s has %d classes, but the recipe is set for %d. Unless you mean that, set NUM_CLASSES = %d."
        _logger.warning(message, labelled[0].manifest, found, allowed, found)
