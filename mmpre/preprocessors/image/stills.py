"""The steps that every recipe for still images shares: probe, decode, finish."""

from operator import itemgetter

from mmpre.core.finishing import Finish
from mmpre.core.plans import ImagePlan
from mmpre.core.rejection import error_of
from mmpre.core.steps import Example, step
from mmpre.errors import check_choice
from mmpre.media.image_modes import ALPHA_CHOICES
from mmpre.ops import decoding
from mmpre.ops.image import pixels
from mmpre.preprocessors.columns import file_in
from mmpre.preprocessors.descriptions import finished, sets
from mmpre.preprocessors.expectations import checked_finish


@step("plan", describe=sets("image", layout="hwc", column=itemgetter("column")))
def probe_image(example: Example, *, orient: bool = True, column: str = "path", key: str = "image") -> Example:
    """Reads the header of the file in `column`, and plans the whole image. `orient` turns it as its EXIF data says."""
    path = file_in(example, column, key)
    size, error = decoding.probe_image(path, error_of(example), orient=orient)
    return ImagePlan({**example, "error": error}, key).start(path, size, orient=orient)


@step("decode")
def decode_image(example: Example, *, alpha: str = "white", key: str = "image") -> Example:
    """Decodes the planned image: uint8 [H, W, 3]. Transparent parts lie on "white", or `alpha` is "drop"."""
    check_choice("alpha", alpha, ALPHA_CHOICES)
    plan = ImagePlan(example, key)
    return plan.decoded(*decoding.decode_planned_image(plan, error_of(example), alpha=alpha))


@step("tensor", describe=finished("image"))
def finish_image(
    example: Example,
    *,
    mean: pixels.PerChannel = pixels.CLIP_MEAN,
    std: pixels.PerChannel = pixels.CLIP_STD,
    dtype: str = "float32",
    layout: str = "chw",
    key: str = "image",
) -> Finish:
    """Gives a uint8 image [H, W, 3] its final values, (x / 255 - mean) / std, in the layout "chw" or "hwc"."""
    check_choice("layout", layout, ("chw", "hwc"))
    return checked_finish(example, key, mean, std, dtype, layout)
