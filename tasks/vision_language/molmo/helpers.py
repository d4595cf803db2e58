"""Those of Molmo's helpers whose arguments differ from mmpre's own operations."""

from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError
from mmpre.ops.image import pixels
from mmpre.ops.text.vocabularies import IMAGE_TOKENS, KernelVocabulary, TextVocabulary, build_vocabulary

from .conversation_tokens import question_subsegments


def build_tokenizer(
    tokenizer_type: str,
    has_extra_token: bool = True,
    adds_space: bool | None = None,
    *,
    tokenizer_dir: str | None = None,
    pad_tokenizer_to: int | None = None,
    olmo_bos_token_id: int | None = None,
    olmo_eos_token_id: int | None = None,
) -> KernelVocabulary:
    """Returns `build_vocabulary` of the same arguments, under the original's names."""
    return build_vocabulary(
        tokenizer_type,
        tokenizer_dir=tokenizer_dir,
        image_tokens=has_extra_token,
        pad_to=pad_tokenizer_to,
        bos_id=olmo_bos_token_id,
        eos_id=olmo_eos_token_id,
        adds_space=adds_space,
    )


def get_special_token_ids(tokenizer: TextVocabulary) -> dict[str, int]:
    """Returns the id of each of the five image tokens."""
    return dict(zip(IMAGE_TOKENS, tokenizer.image_token_ids, strict=True))


def get_3d_subsegments(tokens: tf.RaggedTensor) -> tf.Tensor:
    """Returns int32 [tokens.flat_values]: each token's subsegment id, for ragged [questions, messages, tokens].

    A question's first message is its prompt, and the others are its answers.
    """
    if not isinstance(tokens, tf.RaggedTensor) or tokens.ragged_rank != 2:
        raise ConfigError("get_3d_subsegments takes a ragged tensor [questions, messages, tokens].")
    return _subsegments(*tokens.nested_row_lengths(), returns=tf.TensorSpec([None], tf.int32))


@kernel("question_subsegments")
def _subsegments(counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return question_subsegments([each.tolist() for each in np.split(lengths, np.cumsum(counts))[:-1]]).astype(np.int32)


def normalize_image(
    image: Any, offset: pixels.PerChannel = pixels.CLIP_MEAN, scale: pixels.PerChannel = pixels.CLIP_STD
) -> tf.Tensor:
    """Returns (x - offset) / scale of [..., 3] in 0..1. uint8 is first brought to that range."""
    image = tf.convert_to_tensor(image)
    return pixels.normalize(pixels.to_unit(image) if image.dtype == tf.uint8 else image, offset, scale)


def unnormalize_image(
    image: Any, offset: pixels.PerChannel = pixels.CLIP_MEAN, scale: pixels.PerChannel = pixels.CLIP_STD
) -> tf.Tensor:
    """Inverts `normalize_image`."""
    return pixels.unnormalize(image, offset, scale)
