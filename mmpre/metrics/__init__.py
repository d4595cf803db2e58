"""The families' scores, as clu metrics."""

from mmpre import lazy

_PUBLIC = {
    "metrics.classification": ["MultiViewAccuracy"],
    "tasks.referring_segmentation.metrics": ["LogitIoU", "MaskIoU", "OverallIoU", "SampleIoU"],
    "tasks.speech.metrics": ["word_error_rate"],
}
__all__, __getattr__ = lazy.exports(__name__, _PUBLIC)
