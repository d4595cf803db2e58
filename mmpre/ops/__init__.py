"""Tensors to tensors, a module per subject. The names in `__all__` are public; the modules are not."""

import importlib
from typing import Any

from mmpre.startup import import_tensorflow

# Each module is imported on first use, so that one operation does not cost the imports of all the others.
_PUBLIC = {
    "bars": ["remove_bars"],
    "coco_masks": ["decode_rle"],
    "coloring": ["colorize_labels", "flow_to_rgb"],
    "embeddings": ["interpolate_pos_encoding", "sample_embedding", "sinusoidal_embedding"],
    "offsets": ["class_grid", "quantize_offset"],
    "padded_resize": ["ScaleJitter", "resize_and_pad"],
    "patches": ["patch_targets", "patchify", "unpatchify"],
    "pixels": ["CLIP_MEAN", "CLIP_STD", "IMAGENET_MEAN", "IMAGENET_STD", "normalize", "to_unit", "unnormalize"],
    "positions": ["sample_positions"],
    "vocabularies": ["build_vocabulary", "write_byte_tokenizer"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mmpre.ops' has no attribute {name!r}")
    import_tensorflow()
    return getattr(importlib.import_module(f"mmpre.ops.{_MODULES[name]}"), name)
