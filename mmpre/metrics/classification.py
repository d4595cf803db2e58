"""The score of classification: accuracy over rows, from the mean softmax of their views."""

from collections.abc import Sequence
from typing import Any, Self

import flax.struct
import numpy as np

from mmpre.errors import ConfigError
from mmpre.metrics.batches import NamedScores, on_host, valid_slots


@flax.struct.dataclass
class MultiViewAccuracy(NamedScores):
    """Top-1 and top-5 accuracy in percent.

    It is computed on the host, from arrays or any framework's tensors; call it outside `jax.jit`. Metrics of several
    batches or ranks merge in any grouping, and can be pickled. Of several results for one (member, row, view, crop),
    the first counts.

    Attributes:
        parts: For each batch: members [n], keys [n, 3], labels [n], and the sum [n, classes] and number [n] of
            softmax outputs.
    """

    parts: tuple[tuple[np.ndarray, ...], ...] = ()

    @classmethod
    def empty(cls) -> Self:
        return cls()

    @classmethod
    def from_model_output(
        cls,
        logits: Any,
        *,
        label: Any,
        row: Any,
        valid: Any = None,
        view: Any = 0,
        crop: Any = 0,
        member: Any = "",
        **_: Any,
    ) -> Self:
        """Takes one batch. Other keywords are ignored, so a whole batch can be passed with `**batch`.

        Args:
            logits: [B, classes], or [B, views x crops, classes] for all of a video's views at once.
            label: [B]. A video labelled -1 gets `scores`, but does not count towards the accuracy.
            row: [B] integers that tell the videos apart.
            valid: [B] bool. Other slots are ignored.
            view: [B] or one integer, if a video's views come in separate slots or calls.
            crop: Likewise.
            member: [B] names, in a mixture, whose members each number their rows from 0.
        """
        logits, label = on_host(logits, np.float64), on_host(label, np.int64)
        if logits.ndim not in (2, 3) or not label.shape == np.shape(row) == logits.shape[:1]:
            raise ConfigError(
                f"The logits have shape {logits.shape}, label {label.shape} and row {np.shape(row)}. "
                "Give [B, classes] or [B, views x crops, classes], and [B] for the others."
            )
        valid = valid_slots(valid, len(logits))
        if (label[valid] >= logits.shape[-1]).any():
            raise ConfigError(f"A label is {label[valid].max()}, but the logits have only {logits.shape[-1]} classes.")
        keys = np.stack(np.broadcast_arrays(*(on_host(key, np.int64) for key in (row, view, crop))), axis=1)
        from scipy.special import softmax

        views = softmax((logits if logits.ndim == 3 else logits[:, None])[valid], axis=-1)
        members = np.broadcast_to(np.asarray(member, str), valid.shape)[valid]
        return cls(((members, keys[valid], label[valid], views.sum(axis=1), np.full(len(views), views.shape[1])),))

    def merge(self, other: Self) -> Self:
        return type(self)(self.parts + other.parts)

    def scores(self) -> dict[str, np.ndarray]:
        """Returns, in order of row: `row` [N], `label` [N] and `probabilities` [N, classes], the mean softmax.

        A mixture's also have `member` [N], and are in order of that first.
        """
        if not self.parts:
            return {"row": np.zeros(0, np.int64), "label": np.zeros(0, np.int64), "probabilities": np.zeros((0, 0))}
        members, keys, labels, sums, counts = (np.concatenate(field) for field in zip(*self.parts, strict=True))
        names, numbers = np.unique(members, return_inverse=True)
        keys, first = np.unique(np.column_stack([numbers, keys]), axis=0, return_index=True)
        videos, starts = np.unique(keys[:, :2], axis=0, return_index=True)
        means = np.add.reduceat(sums[first], starts) / np.add.reduceat(counts[first], starts)[:, None]
        scores = {"row": videos[:, 1], "label": labels[first][starts], "probabilities": means}
        return scores | {"member": names[videos[:, 0]]} if any(names) else scores

    def compute(self) -> dict[str, float]:
        """Returns `top1` and `top5`; NaN if no labelled video was scored. Of equal classes the lower ranks first."""
        scores = self.scores()
        labelled = scores["label"] >= 0
        if not labelled.any():
            return {"top1": float("nan"), "top5": float("nan")}
        probabilities = scores["probabilities"][labelled]
        hits = np.argsort(-probabilities, axis=1, kind="stable")[:, :5] == scores["label"][labelled, None]
        hits &= ~np.isnan(probabilities).any(axis=1, keepdims=True)
        return {f"top{k}": 100 * float(hits[:, :k].any(axis=1).mean()) for k in (1, 5)}


def accuracy(targets: Sequence[int], scores: Any) -> dict[str, float]:
    """`MultiViewAccuracy` as a seqio metric function. `scores` are each example's logits.

    With multi-hot labels it gives `top1`, the share of examples whose best class is one of theirs, and `mAP`, the mean
    average precision of the classes that occur. With real-valued targets it gives `mse`. Unlabelled rows do not count.
    """
    labels, outputs = np.asarray(targets), np.asarray(scores, np.float64)
    if labels.dtype.kind != "f":
        return MultiViewAccuracy.from_model_output(scores, label=targets, row=np.arange(len(targets))).compute()
    rows = labels.reshape(len(labels), -1)
    means = outputs.reshape(len(rows), -1, rows.shape[1]).mean(axis=1)
    labelled = (rows != -1).any(axis=1)
    if labels.ndim == 2 and np.isin(rows[labelled], (0, 1)).all():
        flags, means = rows[labelled] > 0, means[labelled]
        precisions = [_average_precision(*pair) for pair in zip(flags.T, means.T, strict=True) if pair[0].any()]
        hits = flags[np.arange(len(flags)), means.argmax(axis=1)]
        return {"top1": 100 * _mean(hits), "mAP": 100 * _mean(precisions)}
    return {"mse": _mean(np.square(means - rows)[~np.isnan(rows)])}


def _mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else float("nan")


def _average_precision(flags: np.ndarray, scores: np.ndarray) -> float:
    """Returns the mean precision at each positive's score, so equal scores share a rank, as in scikit-learn."""
    own = np.sort(scores[flags])
    at_least_as_high = len(scores) - np.searchsorted(np.sort(scores), own)
    return float(np.mean((len(own) - np.searchsorted(own, own)) / at_least_as_high))
