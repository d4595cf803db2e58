"""Masked video modelling: VideoMAE's pretraining and Counterfactual World Models.

Beyond what docs/porting.md lists, it differs from them on purpose in these cases:
- Times in frames, the augmentation `none` and `randomize_num_visible` work, as `unit`, `crop` and `hide_more`.
- Normalising takes the channel axis and refuses integers; the original guesses the layout, and turns uint8 into
  infinity.
- Position sampling keeps its input, and samples row i from map i. Weights that are all zero count as uniform.
- Flow colouring works with a white background (`white_bg`) or a range (`lengths`).

Look-ups of an embedding fade at -1 and 1, as published checkpoints expect.
"""

from mmpre.metrics.scores import mean_score
from mmpre.pipeline.adapters.seqio_task import register_task

from . import steps

register_task("cwm", metric_fns=[mean_score])
register_task("videomae", metric_fns=[mean_score])
