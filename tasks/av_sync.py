"""Audio-visual synchronisation, as in Synchformer: offsets, synchronisability and contrastive pre-training."""

from mmpre.manifests.av_sync import read_av_clips
from mmpre.pipeline.task import register_task
from mmpre.preprocessors import (  # noqa: F401
    audio_effects,
    clips,
    color,
    framing,
    offsets,
    segments,
    spectrograms,
    streams,
)
from mmpre.preprocessors.steps import source

source(read_av_clips)

register_task("av_sync")
register_task("av_syncability")
register_task("av_pretrain")
