"""Video classification: Something-Something v2 and Kinetics, as UMT and VideoMamba prepare them.

Beyond what docs/porting.md lists, it differs from them on purpose in these cases:
- A single test crop or dense view is central; the original divides by zero.
- With over two views, Something-Something's files follow the rule for folders; the original gives the wrong number of
  frames.
- In training, a file with too few frames gives all of them, padded at the start; the original gives only its first.
- Paths are text; the original reads the folder `007` as `7`, and can take a count for the label.
- The random crop takes every offset; the original never takes the last, and fails on a frame of the crop's size.
- RandAugment refuses unknown fields and interpolations. It samples "random" interpolation once for each operation, not
  for each frame. Posterizing to 0 bits gives black.
- Mixing keeps its input, and leaves the middle one of an odd number of clips unmixed.
- Scoring tells clips apart by row, view and crop. The original confuses view 1, crop 11 with view 11, crop 1, and
  videos with the same base name.
"""

from mmpre.metrics.classification import accuracy
from mmpre.pipeline.adapters.seqio_task import register_task

from . import crop_steps, erasing_steps, mixing_steps, rand_augment_steps

register_task("ssv2", metric_fns=[accuracy])
register_task("ssv2_frames", metric_fns=[accuracy])
register_task("kinetics", metric_fns=[accuracy])
register_task("kinetics_dense", metric_fns=[accuracy])
register_task("video_classification", metric_fns=[accuracy])
