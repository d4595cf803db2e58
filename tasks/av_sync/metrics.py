"""Synchformer's scores, as seqio metric functions. `scores` are each example's logits, [examples, classes]."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def offset_accuracy(targets: Sequence[int], scores: Any) -> dict[str, float]:
    """Returns `top1`, `top5`, and `top1_within_1`, which allows a neighbouring class; all in percent."""
    misses = np.abs(np.argsort(-np.asarray(scores, np.float64), axis=1, kind="stable")[:, :5] - np.c_[targets])
    hits = {"top1": misses[:, 0] == 0, "top5": (misses == 0).any(axis=1), "top1_within_1": misses[:, 0] <= 1}
    return {name: 100 * float(each.mean()) for name, each in hits.items()}


def syncability_accuracy(targets: Sequence[int], scores: Any) -> dict[str, float]:
    """Returns `top1`, in percent."""
    return {"top1": offset_accuracy(targets, scores)["top1"]}


def feature_as_target(value: Any, example: Mapping[str, Any], is_target: bool, *, key: str) -> Any:
    """A `postprocess_fn` that takes the feature `key` as the target."""
    return int(example[key]) if is_target else value
