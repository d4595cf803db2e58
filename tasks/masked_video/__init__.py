"""Masked video modelling: VideoMAE's pretraining and Counterfactual World Models."""

from mmpre.pipeline.adapters.seqio_task import register_task

from . import steps

register_task("cwm")
register_task("videomae")
