"""Scores of referring segmentation, as clu metrics.

They are computed on the host, in float64, from arrays or any framework's tensors; call them outside `jax.jit`. Each
ignores keywords that it does not know, so a whole batch can be passed with `**batch`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import clu.metrics
import flax.struct
import numpy as np

from mmpre.errors import ConfigError
from mmpre.metrics.batches import NamedScores, on_host, valid_slots
from mmpre.ops.image import coco_masks

from . import letterbox

_PRECISION_LEVELS = (50, 60, 70, 80, 90)
_EPSILON = 1e-6  # So two empty masks score 0, as in the published results.


class _Sums(clu.metrics.Metric):
    """A metric whose fields are all sums."""

    @classmethod
    def empty(cls) -> Self:
        return cls()

    def merge(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in dataclasses.asdict(self).items()})

    def reduce(self) -> Self:
        return type(self)(**{name: np.sum(value, axis=0) for name, value in dataclasses.asdict(self).items()})


@flax.struct.dataclass
class MaskIoU(_Sums, NamedScores):
    """The published scores: mean IoU and Pr@50 to Pr@90 over sentences, at each image's own size."""

    count: Any = 0
    iou_sum: Any = 0.0
    above: Any = dataclasses.field(default_factory=lambda: np.zeros(len(_PRECISION_LEVELS), np.int64))

    @classmethod
    def from_model_output(
        cls,
        logits: Any,
        *,
        mask_rle: Any,
        inverse: Any,
        valid: Any = None,
        sentence_mask: Any = None,
        threshold: float = 0.35,
        **_: Any,
    ) -> Self:
        """Scores one evaluation batch.

        Args:
            logits: [B, h, w], or [B, N, h, w] for N sentences, at any resolution. Further axes of length 1 may come
                before h.
            mask_rle: The batch's true masks.
            inverse: The batch's [B, 2, 3] matrices.
            valid: [B] bool. Other slots are ignored.
            sentence_mask: [B, N] bool. Other sentences are ignored.
            threshold: Probabilities above it are foreground.
        """
        logits, inverse = on_host(logits, np.float32), on_host(inverse)
        sentences = np.ones((len(mask_rle), 1), bool) if sentence_mask is None else on_host(sentence_mask, bool)
        if logits.ndim < 3 or len(logits) != len(sentences) or np.prod(logits.shape[:-2]) != sentences.size:
            raise ConfigError(
                f"Logits of shape {logits.shape} are not one map for each of {sentences.shape[1]} sentences in "
                f"{len(sentences)} slots. For a test batch, give [B, N, h, w] and the batch's sentence_mask."
            )
        logits = logits.reshape(*sentences.shape, *logits.shape[-2:])
        scores = []
        for slot in np.flatnonzero(valid_slots(valid, len(logits))):
            truth = coco_masks.decode_rle(mask_rle[slot]) != 0
            height, width = truth.shape
            size = round(max(height, width) / float(inverse[slot][0][0]))
            for one in logits[slot, sentences[slot]]:
                scores.append(_iou(letterbox.restore_probability(one, height, width, size) > threshold, truth))
        above = (np.reshape(scores, (-1, 1)) > np.divide(_PRECISION_LEVELS, 100)).sum(axis=0)
        return cls(len(scores), np.sum(scores), above)

    def compute(self) -> dict[str, float]:
        """Returns `iou` and `pr@50` to `pr@90` as fractions; NaN if nothing was scored."""
        sums = {"iou": self.iou_sum} | {f"pr@{x}": n for x, n in zip(_PRECISION_LEVELS, self.above, strict=True)}
        return {name: _ratio(total, self.count) for name, total in sums.items()}


@flax.struct.dataclass
class LogitIoU(_Sums, NamedScores):
    """Mean IoU and precision in percent, at the resolution of the logits: a cheap score to follow in training."""

    count: Any = 0
    iou_sum: Any = 0.0
    above: Any = 0

    @classmethod
    def from_model_output(
        cls, logits: Any, *, target: Any, valid: Any = None, threshold: float = 0.35, pr_iou: float = 0.5, **_: Any
    ) -> Self:
        """Scores logits [B, ...], foreground where sigmoid >= threshold, against the nonzero pixels of `target`."""
        predicted, target = _flatten(logits, target, valid, threshold)
        scores = np.array([_iou(*pair) for pair in zip(predicted, target != 0, strict=True)])
        return cls(len(scores), scores.sum(), (scores > pr_iou).sum())

    def compute(self) -> dict[str, float]:
        """Returns `iou`, and `precision`, the share of samples with an IoU above `pr_iou`; both times 100."""
        return {"iou": 100 * _ratio(self.iou_sum, self.count), "precision": 100 * _ratio(self.above, self.count)}


@flax.struct.dataclass
class SampleIoU(_Sums):
    """A sample's IoU from 0 to 1, at the resolution of the logits; the mean, once there are several."""

    count: Any = 0
    iou_sum: Any = 0.0

    @classmethod
    def from_model_output(
        cls, logits: Any, *, target: Any, valid: Any = None, threshold: float = 0.35, **_: Any
    ) -> Self:
        """Takes what `LogitIoU` takes."""
        scored = LogitIoU.from_model_output(logits, target=target, valid=valid, threshold=threshold)
        return cls(scored.count, scored.iou_sum)

    def compute(self) -> float:
        return _ratio(self.iou_sum, self.count)


@flax.struct.dataclass
class OverallIoU(_Sums):
    """The foreground's `intersection` and `union` in pixels, summed over everything, and their ratio."""

    intersection: Any = 0
    union: Any = 0

    @classmethod
    def from_model_output(
        cls, logits: Any, *, target: Any, valid: Any = None, threshold: float = 0.5, **_: Any
    ) -> Self:
        """Counts where sigmoid(logits) >= threshold against where target >= 0.5."""
        predicted, target = _flatten(logits, target, valid, threshold)
        truth = target >= 0.5
        return cls(np.count_nonzero(predicted & truth), np.count_nonzero(predicted | truth))

    def compute(self) -> float:
        return float(self.intersection / (self.union + _EPSILON))


def mask_iou(targets: Sequence[Mapping[str, Any]], scores: Any) -> dict[str, float]:
    """`MaskIoU` as a seqio metric function. `scores` are each example's logits, and `targets` are `mask_target`'s."""
    batch: dict[str, Any] = {key: [target[key] for target in targets] for key in targets[0]}
    return MaskIoU.from_model_output(scores, **batch).compute()


def mask_target(value: Any, example: Mapping[str, Any], is_target: bool) -> Any:
    """A `postprocess_fn` that takes the true mask, and what places it, as the target."""
    if not is_target:
        return value
    placing = {key: example[key] for key in ("inverse", "sentence_mask") if key in example}
    return {"mask_rle": example["mask_rle"].decode(), **placing}


def _flatten(logits: Any, target: Any, valid: Any, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the predicted foreground and the target of the valid slots, each [slots, pixels]."""
    logits, target = on_host(logits, np.float32), on_host(target)
    if len(logits) != len(target) or logits.squeeze().shape != target.squeeze().shape:
        raise ConfigError(f"The logits have shape {logits.shape}, the target {target.shape}. Resize one to the other.")
    slots, shape = valid_slots(valid, len(logits)), (len(logits), np.prod(logits.shape[1:], dtype=int))
    from scipy.special import expit

    return expit(logits.reshape(shape)[slots]) >= threshold, target.reshape(shape)[slots]


def _iou(predicted: np.ndarray, truth: np.ndarray) -> float:
    return np.count_nonzero(predicted & truth) / (np.count_nonzero(predicted | truth) + _EPSILON)


def _ratio(total: Any, count: Any) -> float:
    return float(total) / float(count) if count else float("nan")
