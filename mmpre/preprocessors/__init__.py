"""The steps, as gin-configurable seqio preprocessors, and helpers for seqio Tasks of your own.

Every built-in step and source is an attribute under its gin name, the families' included. The modules are not public.

Common settings:
    key (str): The feature that the step plans or changes.
    column (str): The manifest's column that names the file.
    columns (dict): The manifest's names for the columns, such as {"path": "video"}.
    probability (float): That the step acts on an example.
    size (int|list[int]): One side in pixels, or (height, width).
    method (str): "opencv" is plain bilinear. "pillow", "pillow_bicubic" and "pillow_lanczos" give Pillow's antialiased
        pixels. "simd_bilinear", "simd_bicubic" and "simd_lanczos" give them faster, up to rounding.
    mean, std (float|list[float]): The normalisation, for all channels or for each.
    dtype (str): "float32", "float16" or "bfloat16".
    layout (str): The order of the last axes, such as "cthw", "thwc" or "chw".
    fps, sample_rate (float|int): The rate of the video, or of the audio.
    orient (bool): Applies EXIF orientation. With None, the annotations' size decides.
    alpha (str): "white" lays transparent pixels on white; "drop" keeps their stored colour.
    tokenizer (str|Tokenizer): A name for `build_vocabulary`, or the object that a recipe's steps share.
"""

import importlib
import pkgutil
from typing import Any

from mmpre import lazy

# Molmo's helpers have their original names, and so `ours as theirs` where those differ.
_PUBLIC = {
    "pipeline.adapters.seqio_examples": ["apply_recipe", "drop_bad_rows"],
    "pipeline.adapters.seqio_features": ["RecipeFeatureConverter"],
    "ops.text.sequences": [
        "append_to_innermost_axis as _append_to_innermost_axis",
        "make_autoregressive_inputs",
        "shift_right as _shift_right_by_one",
        "sum_except_first_axis",
    ],
    "tasks.vision_language.bars": ["convert_video_dtype", "remove_bars as _remove_bars_from_frames"],
    "tasks.vision_language.boxes.coordinates": [
        "clip_boxes",
        "denormalize_boxes",
        "non_empty_box_indices as get_non_empty_box_indices",
        "resize_and_crop_boxes",
    ],
    "tasks.vision_language.boxes.padded_resize": [
        "pad_to_bounding_box",
        "pad_to_bounding_box as pad_to_bounding_box_internal",
        "resize_and_pad",
    ],
    "tasks.vision_language.molmo.datasets": [
        "add_subsegment_ids as add_segment_ids",
        "assert_not_truncated",
        "flatten_parts",
        "strip_metadata as _strip_metadata",
        "trim_and_pad_dataset",
    ],
    "tasks.vision_language.molmo.helpers": [
        "build_tokenizer",
        "get_3d_subsegments",
        "get_special_token_ids",
        "normalize_image",
        "unnormalize_image",
    ],
    "tasks.vision_language.shuffling": [
        "apply_with_random_selector",
        "sample_patches",
        "stateless_permutation",
        "stateless_shuffle",
    ],
}
_helpers, _get = lazy.exports(__name__, _PUBLIC)
__all__ = [name for name in _helpers if not name.startswith("_")]


def _steps() -> dict[str, Any]:
    importlib.import_module("mmpre.tasks")
    return importlib.import_module("mmpre.core.steps").BUILT_IN


def __getattr__(name: str) -> Any:
    if name in _helpers:
        return _get(name)
    # Python asks for a submodule here before it imports it.
    is_step = not name.startswith("_") and all(name != module.name for module in pkgutil.iter_modules(__path__))
    return _steps()[name] if is_step and name in _steps() else _get(name)


def __dir__() -> list[str]:
    return sorted({*_helpers, *_steps()})
