"""Vision-language: Molmo's crops and conversations, and scale jitter with boxes and masks."""

from mmpre.metrics.scores import mean_score
from mmpre.pipeline.adapters.seqio_task import register_task

from . import bar_steps
from .boxes import instance_steps
from .molmo import conversation_steps, sequence_packing
from .molmo.feature_converter import MolmoFeatureConverter

__all__ = ["MolmoFeatureConverter"]

register_task("molmo", metric_fns=[mean_score])
register_task("image_boxes", metric_fns=[mean_score])
