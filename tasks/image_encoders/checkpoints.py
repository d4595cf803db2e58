"""The checkpoints of image encoders, as settings of the recipes `image_classification` and `image_text`."""

from typing import Any

import numpy as np

from mmpre.checkpoints import pixels
from mmpre.checkpoints.checkpoint import Checkpoint, Settings
from mmpre.checkpoints.pixels import BICUBIC, BILINEAR, CLIP, HALF, IMAGENET
from mmpre.checkpoints.processors import ParityRow, Processor, Reference, gin_text
from mmpre.errors import ConfigError
from mmpre.media.images import read_image

_CROPPED = {"do_center_crop": True, "crop_size": 224}
_SHORT_SIDE = {"default_to_square": False}
_LIKE_CLIP = {"size": 224, "resample": BICUBIC, **_SHORT_SIDE, **_CROPPED, **CLIP}
_MOBILENET = {"size": 256, "resample": BILINEAR, **_SHORT_SIDE, **_CROPPED, **HALF}
_DEFAULTS: dict[str, pixels.Defaults] = {
    "BeitImageProcessor": {"size": 224, "resample": BICUBIC, "crop_size": 224, **HALF},
    "BitImageProcessor": _LIKE_CLIP,
    "CLIPImageProcessor": _LIKE_CLIP,
    "ConvNextImageProcessor": {"size": 384, "resample": BICUBIC, **_SHORT_SIDE, **HALF},
    "DeiTImageProcessor": {"size": 256, "resample": BICUBIC, **_CROPPED, **HALF},
    "DINOv3ViTImageProcessor": {"size": 224, "resample": BILINEAR, **IMAGENET},
    "MobileNetV1ImageProcessor": _MOBILENET,
    "MobileNetV2ImageProcessor": _MOBILENET,
    "PvtImageProcessor": {"size": 224, "resample": BICUBIC, **IMAGENET},
    "Siglip2ImageProcessor": {"resample": BILINEAR, **HALF},
    "SiglipImageProcessor": {"size": (224, 224), "resample": BICUBIC, **_SHORT_SIDE, **HALF},
    "ViTImageProcessor": {"size": 224, "resample": BILINEAR, **HALF},
}
_WITH_TEXT = {"CLIPProcessor": "clip", "SiglipProcessor": "siglip", "Siglip2Processor": "siglip2"}
# The model types that use each class, for checkpoints that name none.
_USERS = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 focalnet hiera",
    "CLIP": "clip",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "DeiT": "deit",
    "DINOv3ViT": "dinov3_convnext dinov3_vit",
    "MobileNetV1": "mobilenet_v1",
    "MobileNetV2": "mobilenet_v2",
    "Pvt": "pvt pvt_v2",
    "Siglip": "siglip",
    "Siglip2": "siglip2",
    "ViT": "dinat ijepa swiftformer swin swinv2 vit vit_mae vit_msn",
}
_CLASSES = {model: f"{name}ImageProcessor" for name, models in _USERS.items() for model in models.split()}
_CONVNEXT_WARPS_FROM = 384


def _class_of(checkpoint: Checkpoint) -> str:
    model_type = checkpoint.config.get("model_type") or _WITH_TEXT.get(checkpoint.processor_class, "")
    name = checkpoint.part_class("image_processor") or _CLASSES.get(model_type)
    if name not in _DEFAULTS:
        raise ConfigError(f"{checkpoint.name} uses {name}, which mmpre does not support. Choose another checkpoint.")
    return name


def _takes_text(checkpoint: Checkpoint) -> bool:
    """Says whether the model is a pair of encoders. Refuses one that does more with text than they do."""
    config = checkpoint.config
    if config.get("model_type") in _WITH_TEXT.values():
        return not any("Classification" in name or "Vision" in name for name in config.get("architectures") or ())
    if {"text_config", "decoder"} & {*config}:
        raise ConfigError(
            f"{checkpoint.name} is a {config.get('model_type')} model, which takes text as well as images, in a way "
            f"that mmpre does not support. Of the encoders with text it supports {', '.join(_WITH_TEXT)}."
        )
    return not config and checkpoint.processor_class in _WITH_TEXT


def _geometry(settings: Settings, name: str) -> tuple[dict[str, Any], str]:
    defaults = _DEFAULTS[name]
    if name == "Siglip2ImageProcessor":
        patches = {"PATCH_SIZE": settings.get("patch_size", 16), "MAX_PATCHES": settings.get("max_num_patches", 256)}
        return patches, ""
    if name == "DINOv3ViTImageProcessor":  # It resizes floats, and so would keep another filter's overshoots.
        settings.require("resample", BILINEAR)
    size, crop = pixels.size_of(settings, defaults), pixels.crop_of(settings, defaults)
    share = settings.get("crop_pct", 224 / 256)  # The other classes take no notice of it.
    if name == "ConvNextImageProcessor":
        if not isinstance(size, int):
            raise settings.refusal("size", "ConvNeXt takes a shortest_edge.")
        if crop not in (None, (size, size)):
            raise settings.refusal("crop_size", "ConvNeXt has cropped the image already.")
        if not isinstance(share, int | float) or not 0 < share <= 1:
            raise settings.refusal("crop_pct", "It takes a share above 0, and at most 1.")
        crop = (size, size)
        size = int(size / share) if size < _CONVNEXT_WARPS_FROM else crop
    return pixels.geometry(settings, size, crop)


def _text(checkpoint: Checkpoint, name: str) -> tuple[dict[str, Any], list[str]]:
    """Returns the macros and the outputs of the text."""
    is_clip = name == "CLIPImageProcessor"
    length = (checkpoint.config.get("text_config") or {}).get("max_position_embeddings", 77 if is_clip else 64)
    outputs = ["input_ids"]
    if "attention_mask" in checkpoint.json("tokenizer_config.json").get("model_input_names", ["attention_mask"]):
        outputs += ["attention_mask"] if is_clip else ["attention_mask", "fixed_length"]
    return {"TOKENIZER": checkpoint.name, "SEQUENCE_LENGTH": length}, outputs


def _recipe(checkpoint: Checkpoint) -> str:
    name, settings, takes_text = _class_of(checkpoint), checkpoint.settings("image_processor"), _takes_text(checkpoint)
    checkpoint.settings("processor")  # It has none that are implemented.
    settings.ignore("do_reduce_labels", "reduce_labels")  # These are for masks.
    macros, resize = _geometry(settings, name)
    text, outputs = _text(checkpoint, name) if takes_text else ({}, ["labels"])
    includes = ["image_text" if takes_text else "image_classification"]
    if name == "Siglip2ImageProcessor":
        includes.append("include/naflex")
        outputs += ["pixel_attention_mask", "spatial_shapes"]
    macros |= pixels.color_macros(settings, _DEFAULTS[name]) | text
    return gin_text(includes, {**macros, "recipe.outputs": ["pixel_values", *outputs]}, resize)


def _reference(checkpoint: Checkpoint) -> Reference:
    import transformers

    options = {"trust_remote_code": False}
    images = transformers.AutoImageProcessor.from_pretrained(checkpoint.folder, **options)
    takes_text = _takes_text(checkpoint)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, **options) if takes_text else None

    def run(row: ParityRow) -> dict[str, np.ndarray]:
        made = dict(images(read_image(row.files["path"][0]), input_data_format="channels_last"))
        if tokenizer is not None:
            padding = {"padding": "max_length", "truncation": True, "max_length": row.macro("SEQUENCE_LENGTH")}
            made |= tokenizer(row.cells["caption_list"][:1], **padding)
        return {key: np.asarray(values[0]) for key, values in made.items()}

    return run


PROCESSORS = [Processor((*_DEFAULTS, *_WITH_TEXT), _recipe, _reference, tuple(_CLASSES))]
