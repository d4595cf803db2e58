"""Masked video modelling: VideoMAE's pretraining and Counterfactual World Models."""

from mmpre.pipeline.task import register_task
from mmpre.preprocessors import clips, masked_video, sampling  # noqa: F401
from mmpre.tasks import video_classification  # noqa: F401  It registers the source, read_clips.

register_task("cwm")
register_task("videomae")
