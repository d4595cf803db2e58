"""Audio-visual synchronisation, as in Synchformer: offsets, synchronisability and contrastive pre-training."""

from mmpre.core.steps import source
from mmpre.pipeline.adapters.seqio_task import register_task

from . import frame_steps, offset_steps, segment_steps
from .av_clips import read_av_clips

source(read_av_clips)

register_task("av_sync")
register_task("av_syncability")
register_task("av_pretrain")
