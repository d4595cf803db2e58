"""VideoMAE, TimeSformer and V-JEPA 2 checkpoints, as settings of the recipe `video_classification`."""

from typing import Any

import numpy as np

from mmpre.checkpoints import pixels
from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.checkpoints.processors import ParityRow, Processor, Reference, gin_text
from mmpre.media.opener import open_clip

_SHARED = {
    "resample": pixels.BILINEAR,
    "size": 224,
    "default_to_square": False,
    "do_center_crop": True,
    "crop_size": 224,
}
_DEFAULTS: dict[str, pixels.Defaults] = {
    "VideoMAEImageProcessor": _SHARED | pixels.HALF,
    "VideoMAEVideoProcessor": _SHARED | pixels.HALF,
    "TimesformerVideoProcessor": _SHARED | pixels.IMAGENET,
    "VJEPA2VideoProcessor": _SHARED | pixels.IMAGENET | {"crop_size": 256},
}
# Each model's class, where the checkpoint names none, and its frames, where its config.json does not say.
_MODELS = {
    "videomae": ("VideoMAEImageProcessor", 16),
    "timesformer": ("VideoMAEImageProcessor", 8),
    "vjepa2": ("VJEPA2VideoProcessor", 64),
}


def _class_of(checkpoint: Checkpoint) -> str:
    return checkpoint.processor_class or _MODELS[checkpoint.config["model_type"]][0]


def _key(checkpoint: Checkpoint) -> str:
    return "pixel_values_videos" if _class_of(checkpoint) == "VJEPA2VideoProcessor" else "pixel_values"


def _recipe(checkpoint: Checkpoint) -> str:
    name, config = _class_of(checkpoint), checkpoint.config
    settings, defaults = checkpoint.settings("video_processor"), _DEFAULTS[name]
    settings.require("do_sample_frames", False)
    settings.ignore("num_frames", "fps", "return_metadata")
    size = pixels.size_of(settings, defaults)
    usual_frames = _MODELS.get(config.get("model_type", ""), _MODELS["videomae"])[1]
    if name == "VJEPA2VideoProcessor":  # It takes no notice of its `size`.
        crop: Any = pixels.size_of(settings, defaults, "crop_size")
        size, usual_frames = int(crop[0] * 256 / 224), _MODELS["vjepa2"][1]
    sizes, resize = pixels.geometry(settings, size, pixels.crop_of(settings, defaults))
    frames = config.get("num_frames") or config.get("frames_per_clip") or usual_frames
    macros = {"KEY": _key(checkpoint), "FRAMES": frames, **sizes, **pixels.color_macros(settings, defaults)}
    return gin_text("video_classification", macros, resize)


def _reference(checkpoint: Checkpoint) -> Reference:
    import transformers

    is_for_images = _class_of(checkpoint).endswith("ImageProcessor")
    loader: Any = transformers.AutoImageProcessor if is_for_images else transformers.AutoVideoProcessor
    processor, key = loader.from_pretrained(checkpoint.folder, trust_remote_code=False), _key(checkpoint)

    def run(row: ParityRow) -> dict[str, np.ndarray]:
        numbers, places = np.unique(row.example[f"{key}_frames"], return_inverse=True)
        clip = open_clip(row.files["path"][0], with_audio=False)
        frames = [frame.copy() for frame in clip.frames(numbers.tolist())]
        made = processor([frames[place] for place in places], input_data_format="channels_last")
        return {key: np.asarray(made[key][0])}

    return run


PROCESSORS = [Processor(tuple(_DEFAULTS), _recipe, _reference, tuple(_MODELS))]
