"""Audio-visual synchronisation, as in Synchformer: offsets, synchronisability and contrastive pre-training."""

import functools

from mmpre.core.steps import source
from mmpre.metrics.scores import mean_score
from mmpre.pipeline.adapters.seqio_task import register_task

from . import frame_steps, metrics, offset_steps, segment_steps
from .av_clips import read_av_clips

source(read_av_clips)

register_task(
    "av_sync",
    metric_fns=[metrics.offset_accuracy],
    postprocess_fn=functools.partial(metrics.feature_as_target, key="offset_class"),
)
register_task(
    "av_syncability",
    metric_fns=[metrics.syncability_accuracy],
    postprocess_fn=functools.partial(metrics.feature_as_target, key="syncable"),
)
register_task("av_pretrain", metric_fns=[mean_score])
