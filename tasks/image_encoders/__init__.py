"""Image encoders: classification, and images with captions for CLIP and SigLIP."""

from mmpre.pipeline.adapters.seqio_task import register_task

from . import caption_steps, naflex

register_task("image_classification")
register_task("image_text")
