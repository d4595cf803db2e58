"""Tensors to tensors, a module per subject. The names in `__all__` are public; the modules are not."""

from mmpre import lazy

_PUBLIC = {
    "tasks.vision_language.bars": ["remove_bars"],
    "ops.image.coco_masks": ["decode_rle"],
    "tasks.masked_video.coloring": ["colorize_labels", "flow_to_rgb"],
    "tasks.masked_video.embeddings": ["interpolate_pos_encoding", "sample_embedding", "sinusoidal_embedding"],
    "tasks.av_sync.offsets": ["class_grid", "quantize_offset"],
    "tasks.vision_language.boxes.padded_resize": ["ScaleJitter", "resize_and_pad"],
    "tasks.masked_video.patches": ["patch_targets", "patchify", "unpatchify"],
    "ops.image.pixels": [
        "CLIP_MEAN",
        "CLIP_STD",
        "IMAGENET_MEAN",
        "IMAGENET_STD",
        "normalize",
        "to_unit",
        "unnormalize",
    ],
    "tasks.masked_video.positions": ["sample_positions"],
    "ops.text.vocabularies": ["build_vocabulary", "write_byte_tokenizer"],
}
__all__, __getattr__ = lazy.exports(__name__, _PUBLIC)
