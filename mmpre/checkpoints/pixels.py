"""The resize, central crop and normalisation that most image and video processors share."""

import math
from collections.abc import Mapping
from typing import Any

from mmpre.checkpoints.checkpoint import Settings

HALF = {"image_mean": 0.5, "image_std": 0.5}
IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
BILINEAR, BICUBIC = 2, 3

_METHODS = {1: "simd_lanczos", BILINEAR: "simd_bilinear", BICUBIC: "simd_bicubic"}

# A class's own values, under the names of transformers' settings.
Defaults = Mapping[str, Any]
# A short side, or (height, width).
Size = int | tuple[int, int]


def color_macros(settings: Settings, defaults: Defaults) -> dict[str, Any]:
    """Returns `filter_and_colors` for a processor that must resize, and must not pad."""
    settings.require("do_resize", True)
    settings.require("do_pad", False)
    return filter_and_colors(settings, defaults)


def filter_and_colors(settings: Settings, defaults: Defaults) -> dict[str, Any]:
    """Returns RESIZE_METHOD, and the MEAN and STD of pixels in 0..1."""
    settings.require("data_format", "channels_first")
    settings.ignore("do_convert_rgb", "pad_size", "model_input_names", "model_valid_processing_keys")
    method = _METHODS.get(settings.get("resample", defaults["resample"]))
    if method is None:
        raise settings.refusal("resample", "It implements 1 (Lanczos), 2 (bilinear) and 3 (bicubic).")
    factor, rescales = settings.get("rescale_factor", 1 / 255), settings.get("do_rescale", True)
    if not isinstance(factor, int | float) or factor <= 0:
        raise settings.refusal("rescale_factor", "It takes a positive number.")
    white = 255 * (factor if rescales else 1)
    white = 1 if math.isclose(white, 1) else white
    macros: dict[str, Any] = {"RESIZE_METHOD": method}
    for macro, key, neutral in (("MEAN", "image_mean", 0), ("STD", "image_std", 1)):
        given = settings.get(key, defaults[key])
        given = given if settings.get("do_normalize", True) else neutral
        values = list(given) if isinstance(given, list | tuple) else [given]
        if len(values) not in (1, 3) or not all(isinstance(value, int | float) for value in values):
            raise settings.refusal(key, "It takes one number, or one for each of red, green and blue.")
        macros[macro] = tuple(value / white for value in values) * (3 // len(values))
    return macros


def size_of(settings: Settings, defaults: Defaults, key: str = "size") -> Size:
    """Returns `size` or `crop_size`. One number is a square, or for some classes a `size` that is a short side."""
    is_square = settings.get("default_to_square", defaults.get("default_to_square", True)) or key != "size"
    value = settings.get(key, defaults.get(key))
    if isinstance(value, dict):
        value = {name: side for name, side in value.items() if side is not None}
    size: Any = None
    match value:
        case int(side):
            size = (side, side) if is_square else side
        case [int(height), int(width)]:
            size = height, width
        case {"height": int(height), "width": int(width)} if len(value) == 2:
            size = height, width
        case {"shortest_edge": int(side)} if len(value) == 1 and key == "size":
            size = side
    if size is None or min(_sides(size)) < 1:
        raise settings.refusal(key, "It implements a height and a width, or for `size` a shortest_edge.")
    return size


def crop_of(settings: Settings, defaults: Defaults) -> tuple[int, int] | None:
    """Returns the size of the central crop, if there is one."""
    settings.ignore("crop_size")
    crops = settings.get("do_center_crop", defaults.get("do_center_crop", False))
    return _sides(size_of(settings, defaults, "crop_size")) if crops else None


def geometry(settings: Settings, size: Size, crop: tuple[int, int] | None) -> tuple[dict[str, Any], str]:
    """Returns the macros SIZE and CROP_SIZE, and the gin statement that chooses the resize."""
    if crop is None and isinstance(size, int):
        raise settings.refusal("size", "Without a crop, each image would have a shape of its own.")
    crop = crop or _sides(size)
    if any(wanted > side for wanted, side in zip(crop, _sides(size), strict=True)):
        raise settings.refusal("crop_size", "The crop is larger than the resized image, which would be padded.")
    step = "resize_short_side" if isinstance(size, int) else "resize_frames"
    return {"SIZE": size, "CROP_SIZE": crop}, f"RESIZE = @{step}"


def _sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
