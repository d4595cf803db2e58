"""Referring segmentation: RefCOCO, RefCOCO+ and RefCOCOg, as CRIS and ETRIS prepare them."""

from mmpre.core.steps import source
from mmpre.pipeline.adapters.seqio_task import register_task

from . import metrics, steps
from .references import read_referring

source(read_referring)

register_task("refcoco", metric_fns=[metrics.mask_iou], postprocess_fn=metrics.mask_target)
register_task("refcocog", metric_fns=[metrics.mask_iou], postprocess_fn=metrics.mask_target)
