"""The families' scores, as clu metrics."""

from mmpre.metrics.multiview import MultiViewAccuracy
from mmpre.metrics.segmentation import LogitIoU, MaskIoU, OverallIoU, SampleIoU

__all__ = ["LogitIoU", "MaskIoU", "MultiViewAccuracy", "OverallIoU", "SampleIoU"]
