"""The family's part of `mmpre demo`: questions about clips and images, and a checkpoint without weights."""

import functools
import json
from typing import Any

import tokenizers

from mmpre.jobs.demo import scenes
from mmpre.jobs.demo.entries import Demo, Files

from .smolvlm import VIDEO_TEMPLATE

_SPECIAL = ["<|im_start|>", "<end_of_utterance>", "<fake_token_around_image>", "<global-img>", "<image>"]


def _chats() -> str:
    clips = [name for name in scenes.clip_files() if name.endswith(".mp4")]
    rows = []
    for number, (split, clip) in enumerate(zip(scenes.SPLITS, clips, strict=True)):
        first, shape = scenes.things_in(number)[0], scenes.SHAPES[number % len(scenes.SHAPES)]
        turns = (
            "<video>What bounces?",
            f"A {shape}.",
            "<image>And what is on the left?",
            f"A {first.color} {first.shape}.",
        )
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
        rows.append({"messages": messages, "videos": [clip], "images": [scenes.image_path(number)], "split": split})
    return "".join(json.dumps(row) + "\n" for row in rows)


def _tokenizer() -> str:
    pieces = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    return tokenizer.to_str()


_SETTINGS: dict[str, dict[str, Any]] = {
    "tokenizer_config": {"tokenizer_class": "TokenizersBackend", "eos_token": _SPECIAL[1]},
    "chat_template": {"chat_template": VIDEO_TEMPLATE},
    "processor_config": {"processor_class": "SmolVLMProcessor", "image_seq_len": 64},
    "preprocessor_config": {
        "image_processor_type": "SmolVLMImageProcessor",
        "size": {"longest_edge": 512},
        "max_image_size": {"longest_edge": 256},
    },
}
_FILES: Files = {
    **scenes.clip_files(),
    **scenes.image_files(),
    **{f"smolvlm/{name}.json": functools.partial(json.dumps, values) for name, values in _SETTINGS.items()},
    "smolvlm/tokenizer.json": _tokenizer,
    "chats.jsonl": _chats,
}

DEMOS = [Demo("hf:{}/smolvlm", "chats.jsonl", _FILES, {"SEQUENCE_LENGTH": 2048})]
