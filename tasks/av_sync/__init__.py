"""Audio-visual synchronisation, as in Synchformer: offsets, synchronisability and contrastive pre-training.

Beyond what docs/porting.md lists, it differs from Synchformer on purpose in these cases:
- Trimming at 30 fps keeps all 160,000 samples, not 159,900.
- Windows of 4.48, 4.6 or 2.2 s work; the original fails a length check.
- A short clip is always a bad row; the original fails or not, by chance.
- Fixed offsets for syncability, and binary ones without a flag, get their label from the offset. An offset needs its
  start. Jitter stays inside the clip. The original crashes on each.
- A stride that is not whole frames is refused; the original lets the audio drift.
- A crop larger than the frame makes a bad row; the original returns a scrap.
- Letterboxing always resizes; the original skips frames of the right shape, and crashes on very thin ones.
- Augmentations for each segment leave their input alone.
- Audio effects for a whole clip start with the first segment, not with the 5 s window.

Published offsets depend on two more oddities, which are kept. Trimming can lose a last frame: 232 become 231. Audio
that would start up to a frame before the clip starts at 0, and keeps its label.

By default, the ffmpeg command scales bicubically and may take a frame up to 20 ms later than mmpre's conversion does.
"""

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
