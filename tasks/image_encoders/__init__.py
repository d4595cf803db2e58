"""Image encoders: classification, and images with captions for CLIP and SigLIP."""

from mmpre.metrics.classification import accuracy
from mmpre.metrics.scores import mean_score
from mmpre.pipeline.adapters.seqio_task import register_task

from . import caption_steps, naflex

register_task("image_classification", metric_fns=[accuracy])
register_task("image_text", metric_fns=[mean_score])
