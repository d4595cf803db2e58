"""Referring segmentation: RefCOCO, RefCOCO+ and RefCOCOg, as CRIS and ETRIS prepare them.

Beyond what docs/porting.md lists, it differs from them on purpose in these cases:
- A bare RLE, integer counts, and logits as large as the square work; the original crashes.
- Id 0 is both padding and "!", as in the original, but `token_mask` tells them apart.
- A sentence that spells the end token stays text.
- Soft targets count as foreground from 0.5; the original lets them inflate the overall union.
- An IoU of exactly 0.7 does not pass Pr@70, as scores are float64.
- Colouring refuses labels above 255; the original wraps round.
"""

from mmpre.core.steps import source
from mmpre.pipeline.adapters.seqio_task import register_task

from . import metrics, steps
from .references import read_referring

source(read_referring)

register_task("refcoco", metric_fns=[metrics.mask_iou], postprocess_fn=metrics.mask_target)
register_task("refcocog", metric_fns=[metrics.mask_iou], postprocess_fn=metrics.mask_target)
