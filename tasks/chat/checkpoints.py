"""The checkpoints of chat models, as settings of the gin files `include/qwen_vl` and `include/smolvlm`."""

import pathlib
from typing import Any

from mmpre.checkpoints import pixels
from mmpre.checkpoints.checkpoint import Checkpoint, Settings
from mmpre.checkpoints.processors import Processor, gin_text
from mmpre.errors import ConfigError

from .reference import reference
from .smolvlm import VIDEO_TEMPLATE

_USUAL_LENGTH = 8192
_QWEN_VERSIONS = {"Qwen2VLProcessor": "2", "Qwen2_5_VLProcessor": "2.5", "Qwen3VLProcessor": "3"}
# These have layers of linear attention, unless their configuration lists others.
_RECURRENT = ("qwen3_5", "qwen3_5_moe", "qwen4", "qwen4_exp", "qwen4_moe")
# The model types that use each class, for checkpoints that name none.
_USERS = {
    "Qwen2VLProcessor": ("qwen2_vl",),
    "Qwen2_5_VLProcessor": ("qwen2_5_vl",),
    "Qwen3VLProcessor": ("qwen3_vl", "qwen3_vl_moe", *_RECURRENT),
    "SmolVLMProcessor": ("smolvlm",),
    "Idefics3Processor": ("idefics3",),
}
_PARTS = ("Qwen2VLImageProcessor", "SmolVLMImageProcessor", "Idefics3ImageProcessor")
_QWEN_TOKENS = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
_QWEN_TOKENS |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
_SMOLVLM_TOKENS = {"image_token": "<image>", "video_token": "<video>", "global_image_token": "<global-img>"}
_SMOLVLM_TOKENS |= {"fake_image_token": "<fake_token_around_image>"}
_LANCZOS = 1


def _class_of(checkpoint: Checkpoint) -> str:
    if checkpoint.processor_class in _USERS:
        return checkpoint.processor_class
    model_type = checkpoint.config.get("model_type")
    if name := next((name for name, types in _USERS.items() if model_type in types), None):
        return name
    raise ConfigError(
        f"{checkpoint.name} names only {checkpoint.processor_class}, and its model type is {model_type!r}. Save its "
        f"whole processor, which must be one of {', '.join(_USERS)}."
    )


def _template(checkpoint: Checkpoint) -> str:
    """Returns the processor's chat template, or else the tokenizer's."""
    jinja = checkpoint.path("chat_template.jinja")
    found = [
        checkpoint.settings("processor").get("chat_template"),
        checkpoint.json("chat_template.json").get("chat_template"),
        jinja and pathlib.Path(jinja).read_text(encoding="utf-8"),
        checkpoint.json("tokenizer_config.json").get("chat_template"),
    ]
    template = next(filter(None, found), None)
    if isinstance(template, list):
        template = {each.get("name"): each.get("template") for each in template if isinstance(each, dict)}
    if not isinstance(template := template.get("default") if isinstance(template, dict) else template, str):
        raise ConfigError(
            f"{checkpoint.name} has no chat template. Use the instruction-tuned checkpoint; or save its processor to a "
            "folder, write a chat_template.jinja there, and use hf:FOLDER."
        )
    return template


def _text(checkpoint: Checkpoint, tokens: dict[str, str]) -> dict[str, Any]:
    saved = checkpoint.json("tokenizer_config.json")
    for key, token in tokens.items():
        Settings(checkpoint.name, "tokenizer_config.json", saved).require(key, token)
    config = checkpoint.config | (checkpoint.config.get("text_config") or {})
    length = min(_USUAL_LENGTH, config.get("max_position_embeddings") or _USUAL_LENGTH)
    layers = config.get("layer_types") or ["linear_attention"] * (checkpoint.config.get("model_type") in _RECURRENT)
    recurrent = {"chat_packer.recurrent": True} if "linear_attention" in layers else {}
    return {
        "TOKENIZER": checkpoint.name,
        "CHAT_TEMPLATE": _template(checkpoint),
        "SEQUENCE_LENGTH": length,
        **recurrent,
    }


def _edges(settings: Settings, key: str, **defaults: int) -> list[int]:
    """Returns the edges of a `size`, in the order of `defaults`."""
    given = settings.get(key, defaults)
    given = {name: side for name, side in given.items() if side is not None} if isinstance(given, dict) else {}
    if given.keys() != defaults.keys() or not all(isinstance(side, int) and side > 0 for side in given.values()):
        raise settings.refusal(key, f"It implements a {' and a '.join(defaults)}.")
    return [given[name] for name in defaults]


def _areas(settings: Settings, least: int, most: int, *, has_old_names: bool = True) -> list[int]:
    old = [settings.get("min_pixels"), settings.get("max_pixels")]
    if has_old_names and all(old):
        settings.ignore("size")
        return old
    edges = _edges(settings, "size", shortest_edge=least, longest_edge=most)
    return [area or edge for area, edge in zip(old, edges, strict=True)] if has_old_names else edges


def _check_same(video: Settings, key: str, value: Any, of_images: Any) -> None:
    if value != of_images:
        raise video.refusal(key, "Videos must have the same value as images.")


def _video_settings(checkpoint: Checkpoint) -> Settings:
    video = checkpoint.settings("video_processor")
    video.ignore("do_sample_frames", "return_metadata", "default_to_square", "size_divisor")
    return video


def _qwen(checkpoint: Checkpoint, version: str) -> str:
    image, video, is_third = checkpoint.settings("image_processor"), _video_settings(checkpoint), version == "3"
    image.ignore("default_to_square")
    macros = _text(checkpoint, _QWEN_TOKENS) | pixels.color_macros(image, {"resample": pixels.BICUBIC, **pixels.CLIP})
    colors = pixels.color_macros(video, {"resample": pixels.BICUBIC, **(pixels.HALF if is_third else pixels.CLIP)})
    _check_same(video, "resample", colors["RESIZE_METHOD"], macros["RESIZE_METHOD"])
    macros |= {"VIDEO_MEAN": colors["MEAN"], "VIDEO_STD": colors["STD"], "qwen_vl.version": version}
    for key, default in (("patch_size", 14), ("merge_size", 2), ("temporal_patch_size", 2)):
        macros[f"qwen_vl.{key}"] = image.get(key, default)
        _check_same(video, key, video.get(key, 16 if is_third and default == 14 else default), image.get(key, default))
    block = (32 if is_third else 28) ** 2
    macros["MIN_PIXELS"], macros["MAX_PIXELS"] = _areas(image, 56 * 56, 28 * 28 * 1280)
    video_areas = _areas(video, 128 * block, 768 * block, has_old_names=not is_third)
    macros["VIDEO_MIN_PIXELS"], macros["VIDEO_MAX_PIXELS"] = video_areas
    cap = video.get("max_video_tokens", 768 if is_third else 128000)
    macros["qwen_vl.max_video_tokens"] = cap if video.get("cap_pixels_per_frame") else None
    if version == "2.5":
        macros["qwen_vl.tokens_per_second"] = (checkpoint.config.get("vision_config") or {}).get("tokens_per_second", 4)
    counts, fixed = [video.get("min_frames", 4), video.get("max_frames", 768)], video.get("num_frames")
    macros["MIN_FRAMES"], macros["MAX_FRAMES"] = [fixed if is_third else round(fixed / 2) * 2] * 2 if fixed else counts
    macros |= {"FPS": video.get("fps", 2), "FRAME_SAMPLING": "qwen3" if is_third else "qwen2"}
    video.ignore("max_image_size", "max_duration")  # The processor takes no notice of these.
    return gin_text("include/qwen_vl", macros)


def _tile_settings(settings: Settings) -> dict[str, Any]:
    settings.ignore("return_row_col_info", "video_sampling", "do_image_splitting", "default_to_square")
    settings.ignore("do_pad")  # Tiles are whole, so padding only adds empty ones, as every batch must.
    colors = pixels.filter_and_colors(settings, {"resample": _LANCZOS, **pixels.HALF})
    return colors | {"smolvlm.tile_size": _edges(settings, "max_image_size", longest_edge=364)[0]}


def _smolvlm(checkpoint: Checkpoint, takes_video: bool) -> str:
    image = checkpoint.settings("image_processor")
    macros = _text(checkpoint, _SMOLVLM_TOKENS if takes_video else {}) | (shared := _tile_settings(image))
    (longest,) = _edges(image, "size", longest_edge=1456)
    macros["LONGEST_EDGE"] = longest if image.get("do_resize", True) else None
    macros["SPLIT_IMAGES"] = image.get("do_image_splitting", True)
    macros["smolvlm.tile_tokens"] = checkpoint.settings("processor").get("image_seq_len", 169)
    if not takes_video:
        return gin_text("include/smolvlm", macros | {"smolvlm.video_longest_edge": None})
    video = _video_settings(checkpoint)
    video.require("do_resize", True)
    keys = ("resample", "image_mean", "image_std", "max_image_size")
    for key, value, of_images in zip(keys, _tile_settings(video).values(), shared.values(), strict=True):
        _check_same(video, key, value, of_images)
    sampling = {"fps": video.get("fps", 1), "max_frames": video.get("num_frames", 64)} | video.get("video_sampling", {})
    unsized = sampling.get("video_size", {}).get("longest_edge", 1456)
    macros["smolvlm.video_longest_edge"] = _edges(video, "size", longest_edge=unsized)[0]
    macros |= {"FPS": sampling["fps"], "MAX_FRAMES": sampling["max_frames"], "VIDEO_CHAT_TEMPLATE": VIDEO_TEMPLATE}
    return gin_text("include/smolvlm", macros)


def _recipe(checkpoint: Checkpoint) -> str:
    name = _class_of(checkpoint)
    if name in _QWEN_VERSIONS:
        return _qwen(checkpoint, _QWEN_VERSIONS[name])
    return _smolvlm(checkpoint, takes_video=name == "SmolVLMProcessor")


PROCESSORS = [
    Processor(
        (*_USERS, *_PARTS),
        _recipe,
        lambda checkpoint: reference(checkpoint, _class_of(checkpoint)),
        [name for types in _USERS.values() for name in types],
    )
]
