"""The families' scores, as clu metrics."""

from mmpre.metrics.multiview import MultiViewAccuracy
from mmpre.metrics.segmentation import MaskIoU

__all__ = ["MaskIoU", "MultiViewAccuracy"]
