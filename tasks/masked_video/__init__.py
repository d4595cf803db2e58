"""Masked video modelling: VideoMAE's pretraining and Counterfactual World Models."""

from mmpre.metrics.scores import mean_score
from mmpre.pipeline.adapters.seqio_task import register_task

from . import steps

register_task("cwm", metric_fns=[mean_score])
register_task("videomae", metric_fns=[mean_score])
