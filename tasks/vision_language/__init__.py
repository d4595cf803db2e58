"""Vision-language: Molmo's crops and conversations, and scale jitter with boxes and masks.

Beyond what docs/porting.md lists, it differs from Molmo's code on purpose in these cases:
- Scale jitter, the selector and patch sampling follow their seed.
- An index of -100 stays -100; the original adds the image's position to it.
- Several conversations honour `weight`. Over 99 answers to a question make a bad row; the 100th would take its prompt's
  id.
- A placeholder is found anywhere; SentencePiece sees one only at the start of a word.
- Every argument of `build_tokenizer` counts. EOS serves as BOS where there is none, whatever the tokenizer's name.
  Decoding skips negative ids.
- Padding is -1 if the type is signed, and else 0, false or empty. It works for each axis, and for ragged rows.
- Shifting floats that end in infinity puts no NaN first.
- Very thin images keep a side of 1, and uint8 images are converted to 0..1.
- In `resize_and_pad`, the masks' size defaults to the canvas, [n, h, w] is an error, and `boxes1` (`unfiltered_boxes`)
  moves even without `boxes`.
- `remove_bars` (`_remove_bars_from_frames`) scales its threshold for floats, and takes 223 for white bars.
- `flatten_parts` refuses an existing `index`.

Published checkpoints saw two more oddities, which are kept. An image with a side under 112 pixels gets one local crop.
Boxes may reach into the padding.
"""

from mmpre.metrics.scores import mean_score
from mmpre.pipeline.adapters.seqio_task import register_task

from . import bar_steps
from .boxes import instance_steps
from .molmo import conversation_steps, sequence_packing
from .molmo.feature_converter import MolmoFeatureConverter

__all__ = ["MolmoFeatureConverter"]

register_task("molmo", metric_fns=[mean_score])
register_task("image_boxes", metric_fns=[mean_score])
