"""Audio-visual synchronisation, as in Synchformer: offsets, synchronisability and contrastive pre-training."""

from mmpre.manifests.av_sync import read_av_clips
from mmpre.pipeline.task import register_task
from mmpre.preprocessors import (  # noqa: F401  Importing a step registers it with gin.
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

for _recipe in ("av_sync", "av_syncability", "av_pretrain"):
    register_task(_recipe)
