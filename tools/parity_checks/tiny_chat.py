"""Tiny checkpoints of the five chat architectures, for the checks, the benchmark and the tests. It needs no mmpre."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from tools.parity_checks import write_checkpoint

CLASSES = {
    "qwen2_vl": "Qwen2VL",
    "qwen2_5_vl": "Qwen2_5_VL",
    "qwen3_vl": "Qwen3VL",
    "smolvlm": "SmolVLM",
    "idefics3": "Idefics3",
}
SMOLVLM2 = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
# The settings of the published checkpoints, whose files cannot always be had.
_QWEN2 = {"min_pixels": 3136, "max_pixels": 12845056}
_HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
PUBLISHED: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "qwen2_vl": (_QWEN2, _QWEN2),
    "qwen2_5_vl": (_QWEN2, _QWEN2),
    "qwen3_vl": (
        {"size": {"shortest_edge": 65536, "longest_edge": 16777216}, **_HALF},
        {"size": {"shortest_edge": 4096, "longest_edge": 25165824}, **_HALF},
    ),
    "idefics3": ({"size": {"longest_edge": 1456}, "max_image_size": {"longest_edge": 364}}, {}),
}
QWEN_TEMPLATE = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nYou help.<|im_end|>\n{% endif %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{% for part in turn.content %}"
    "{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TILES_TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}: {% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<image>' if part.type == 'image' }}"
    "{% endfor %}<end_of_utterance>\n{% endfor %}{{ 'Assistant:' if add_generation_prompt }}"
)
_QWEN_TOKENS = ("<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
_TILE_TOKENS = ("<end_of_utterance>", "<fake_token_around_image>", "<image>")
_PLACES = ("<global-img>", *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)))
# Some join across the edges of a message, so that tokenizing it in pieces would show.
_MERGES = [
    ("Ġ", "a"),
    ("Ġ", "A"),
    ("Ċ", "Ċ"),
    (".", "Ċ"),
    ("Ġ", "Ġ"),
    ("t", "h"),
    ("th", "e"),
    ("Ġ", "the"),
    ("Ġ", "<"),
]
_TEXT_MODEL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_TEXT_MODEL |= {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": 320, "max_position_embeddings": 32768}


def write(
    folder: Path, model_type: str, image: dict[str, Any] | None = None, video: dict[str, Any] | None = None
) -> str:
    """Writes a checkpoint without weights, and returns its `hf:` name. `image` and `video` replace settings."""
    name, is_qwen = CLASSES[model_type], model_type.startswith("qwen")
    # Like the published ones, Idefics3's tokenizer spells the places of tiles out.
    tokens = _QWEN_TOKENS if is_qwen else (*_TILE_TOKENS, *(_PLACES if model_type == "smolvlm" else ()))
    folder.mkdir(parents=True, exist_ok=True)
    ids = _write_tokenizer(folder, ("<|endoftext|>", "<|im_start|>", *tokens))
    config, of_images, of_videos, whole = (_qwen if is_qwen else _tiles)(model_type, ids)
    tokenizer = {"tokenizer_class": "TokenizersBackend", "eos_token": tokens[0], "pad_token": "<|endoftext|>"}
    files = {
        "config": {"model_type": model_type, "initializer_range": 0.2, **config},
        "tokenizer_config": tokenizer | {"model_input_names": ["input_ids", "attention_mask"]},
        "processor_config": {"processor_class": f"{name}Processor", **whole},
        "preprocessor_config": of_images | (image or {}),
        **({"video_preprocessor_config": of_videos | (video or {})} if of_videos else {}),
    }
    write_checkpoint(folder, **files)
    (folder / "chat_template.jinja").write_text(QWEN_TEMPLATE if is_qwen else _TILES_TEMPLATE)
    return f"hf:{folder}"


def _write_tokenizer(folder: Path, special: tuple[str, ...]) -> dict[str, int]:
    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, _MERGES)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, _MERGES))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens(["<think>", "</think>"])
    (folder / "tokenizer.json").write_text(json.dumps(json.loads(tokenizer.to_str())))
    return tokenizer.get_vocab()


def _qwen(model_type: str, ids: dict[str, int]) -> tuple[dict[str, Any], ...]:
    is_third = model_type == "qwen3_vl"
    patch, block = (16, 32 * 32) if is_third else (14, 28 * 28)
    vision: Any = {"depth": 2, "hidden_size": 32, "num_heads": 2, "patch_size": patch}
    vision |= {
        "qwen2_vl": {"embed_dim": 32},
        "qwen2_5_vl": {"out_hidden_size": 32, "intermediate_size": 32, "tokens_per_second": 2},
        "qwen3_vl": {"out_hidden_size": 32, "intermediate_size": 32, "deepstack_visual_indexes": [0]},
    }[model_type]
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    text = _TEXT_MODEL | {"rope_parameters": rope, "bos_token_id": None, "eos_token_id": ids["<|im_end|>"]}
    config = {"text_config": text | {"initializer_range": 0.2}, "vision_config": vision | {"initializer_range": 0.2}}
    config |= {f"{name}_token_id": ids[f"<|{name}_pad|>"] for name in ("image", "video")}
    config |= {f"vision_{name}_token_id": ids[f"<|vision_{name}|>"] for name in ("start", "end")}
    image = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": patch}
    image["size"] = {"shortest_edge": 4 * block, "longest_edge": 64 * block}
    video = {"video_processor_type": f"Qwen{3 if is_third else 2}VLVideoProcessor", "patch_size": patch}
    video["size"] = {"shortest_edge": 4 * block, "longest_edge": (256 if is_third else 16) * block}
    return config, image, video, {}


def _tiles(model_type: str, ids: dict[str, int]) -> tuple[dict[str, Any], ...]:
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = _TEXT_MODEL | {"model_type": "llama", "initializer_range": 0.2, "pad_token_id": ids["<|endoftext|>"]}
    config = {"text_config": text, "vision_config": vision | {"image_size": 64, "patch_size": 16}, "scale_factor": 2}
    config |= {"image_token_id": ids["<image>"], "pad_token_id": ids["<|endoftext|>"]}
    sizes = {"size": {"longest_edge": 192}, "max_image_size": {"longest_edge": 64}}
    image = {"image_processor_type": f"{CLASSES[model_type]}ImageProcessor", **sizes}
    video = {"video_processor_type": "SmolVLMVideoProcessor", "fps": 1, "num_frames": 8, **sizes}
    return config, image, video if model_type == "smolvlm" else {}, {"image_seq_len": 4}
