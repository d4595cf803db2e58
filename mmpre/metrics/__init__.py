"""The families' scores, as clu metrics."""

from mmpre import lazy

_PUBLIC = {
    "tasks.referring_segmentation.metrics": ["LogitIoU", "MaskIoU", "OverallIoU", "SampleIoU"],
    "tasks.video_classification.metrics": ["MultiViewAccuracy"],
}
__all__, __getattr__ = lazy.exports(__name__, _PUBLIC)
