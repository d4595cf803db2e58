"""The step that turns one of a row's captions into the tokens of a text encoder."""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mmpre.core import seeds, steps
from mmpre.core.features import FeatureInfo, Features
from mmpre.core.kernels import kernel
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, fingerprinted, step
from mmpre.errors import ConfigError
from mmpre.ops.text.vocabularies import text_vocabulary, vocabulary_from
from mmpre.preprocessors.descriptions import Settings

from .captions import read_captions

steps.source(read_captions)


class _Framing(NamedTuple):
    """What a tokenizer puts around a text's own tokens."""

    before: list[int]
    after: list[int]
    pad_id: int
    pads_left: bool
    special_ids: frozenset[int] = frozenset()


@functools.cache
def _framing(description: str) -> _Framing:
    vocabulary = vocabulary_from(description)
    if (tokenizer := vocabulary.pretrained) is None:
        return _Framing([vocabulary.bos_id], [vocabulary.eos_id], 0, False)
    bare, framed = tokenizer.encode("a", add_special_tokens=False), tokenizer.encode("a")
    start = next(place for place in range(len(framed)) if framed[place : place + len(bare)] == bare)
    before, after, pads_left = framed[:start], framed[start + len(bare) :], tokenizer.padding_side == "left"
    return _Framing(before, after, tokenizer.pad_token_id or 0, pads_left, frozenset(tokenizer.all_special_ids))


def _encode(description: str, caption: str) -> list[int]:
    """The vocabulary keeps all markup as text, but encoders were trained with such tokens as Gemma's "<b>"."""
    vocabulary = vocabulary_from(description)
    if (tokenizer := vocabulary.pretrained) is not None:
        ids = tokenizer.encode(caption, add_special_tokens=False, verbose=False)
        if _framing(description).special_ids.isdisjoint(ids):
            return ids
    return vocabulary.encode(caption)


@kernel("tokenize_caption")
def _tokenize(description: str, caption: str, length: int) -> tuple[np.ndarray, np.ndarray]:
    before, after, pad_id, pads_left, _ = _framing(description)
    tokens = [*before, *_encode(description, caption)[: length - len(before) - len(after)], *after]
    real = slice(length - len(tokens), None) if pads_left else slice(len(tokens))
    ids, mask = np.full(length, pad_id, np.int64), np.zeros(length, np.int64)
    ids[real], mask[real] = tokens, 1
    return ids, mask


def _describe(_: Features, settings: Settings) -> Features:
    vocabulary = functools.partial(text_vocabulary, settings["tokenizer"])
    return {"input_ids": FeatureInfo("tokens", vocabulary=vocabulary, mask="attention_mask")}


@step("plan", describe=_describe)
@fingerprinted(tokenizer=lambda name: text_vocabulary(name).fingerprint)
def tokenize_caption(
    example: Example, *, seed: tf.Tensor, training: bool, tokenizer: str = "clip", length: int = 77
) -> Example:
    """Adds `input_ids` and `attention_mask`, int64 [length]: of a random caption in training, and else of the first.

    It also adds `fixed_length`, True. As an output, that keeps `mmpre.torch.model_inputs` from trimming the padding.

    A tokenizer from Hugging Face brings its own special tokens and padding. Any other gives its start token, the text,
    its end token, and zeros.

    Args:
        example: A row with `caption_list`.
        seed: Supplied.
        training: Supplied.
        tokenizer: A name for `build_vocabulary`.
        length: A longer caption is cut, and keeps its special tokens.
    """
    check_counts(length=length)
    description = text_vocabulary(tokenizer).description
    framing = _framing(description)
    if length <= len(framing.before) + len(framing.after):
        raise ConfigError(f"A length of {length} leaves no token for the caption. Raise SEQUENCE_LENGTH.")
    count = tf.math.count_nonzero(example["caption_list_mask"], dtype=tf.int32)
    chosen = seeds.integer(seed, 0, tf.maximum(count - 1, 0)) if training else 0
    spec = tf.TensorSpec([length], tf.int64)
    ids, mask = _tokenize(description, example["caption_list"][chosen], length, returns=[spec, spec])
    return {**example, "input_ids": ids, "attention_mask": mask, "fixed_length": tf.constant(True)}
