"""The steps of referring segmentation: a sentence and an image in, a mask out."""

import functools

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.features import FeatureInfo, Features
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, fingerprinted, step
from mmpre.errors import ConfigError, check_choice
from mmpre.media.image_modes import ALPHA_CHOICES
from mmpre.ops.text import vocabularies
from mmpre.preprocessors.descriptions import Settings

from . import referring


def _describe_tokens(features: Features, settings: Settings) -> Features:
    vocabulary = functools.partial(vocabularies.text_vocabulary, settings["tokenizer"])
    return {"tokens": FeatureInfo("tokens", vocabulary=vocabulary, mask="token_mask")}


@step("plan", describe=_describe_tokens)
@fingerprinted(tokenizer=lambda name: vocabularies.text_vocabulary(name).fingerprint)
def tokenize_sentences(
    example: Example, *, seed: tf.Tensor, split: str, tokenizer: str = "clip", length: int = 17, max_sentences: int = 8
) -> Example:
    """Adds `tokens` (start, text, end, zeros) and `token_mask`, each [length].

    Training draws one of the row's sentences and validation takes the first. Test takes all: both features are then
    [max_sentences, length], and `sentence_mask` [max_sentences] marks the real ones.

    Args:
        example: A row with `sentences`, a JSON list.
        seed: The step's seed.
        split: The split that is being read.
        tokenizer: A name for `build_vocabulary`.
        length: A longer sentence is cut, and keeps its end token.
        max_sentences: A test row with more is a bad row.
    """
    check_counts(length=length, max_sentences=max_sentences)
    if length < 3:
        raise ConfigError(
            f"length must be at least 3, to hold the start token, a word and the end token; got {length}."
        )
    tokens, mask, count = referring.tokenize(
        example["sentences"],
        vocabularies.text_vocabulary(tokenizer),
        length=length,
        rows=max_sentences if split == "test" else 1,
        start=seeds.uniform(seed) if split == "train" else 0.0,
    )
    example = reject(example, count == 0, "it has no sentence. Add one, or remove the row.", kind="bad_text")
    if split != "test":
        return {**example, "tokens": tf.squeeze(tokens, 0), "token_mask": tf.squeeze(mask, 0)}
    message = "it has {} sentences, but a test example holds {}. Set --gin 'tokenize_sentences.max_sentences={}'."
    example = reject(example, count > max_sentences, message, count, max_sentences, count, kind="too_large")
    return {**example, "tokens": tokens, "token_mask": mask, "sentence_mask": mask[:, 0]}


@step("decode", describe=lambda *_: {"image": FeatureInfo("image", "hwc", column="path")})
def decode_letterboxed(
    example: Example, *, training: bool, size: int = 416, orient: bool | None = None, alpha: str = "white"
) -> Example:
    """Adds `image`, uint8 [size, size, 3]: the image scaled to fit and centred.

    In training `mask` becomes float32 [size, size], warped alike. Evaluation gets the mask at its own size instead, as
    the string `mask_rle`, with `original_size` (height, width) and `inverse` [2, 3], from the square to the image.

    `orient` says whether the masks are for the image as its EXIF orientation turns it. With None, their size decides.
    `alpha` is "white" or "drop", as for `mmpre.media.read_image`.
    """
    check_counts(size=size)
    check_choice("alpha", alpha, ALPHA_CHOICES)
    boxed, error = referring.read_letterboxed(
        example["path"],
        error_of(example),
        mask_path=example.get("mask", ""),
        segmentation=example.get("segmentation", ""),
        annotated_size=(example.get("height", -1), example.get("width", -1)),
        size=size,
        warp_mask=training,
        orient=orient,
        alpha=alpha,
    )
    example = {key: value for key, value in example.items() if key != "mask"} | {"image": boxed.image, "error": error}
    if training:
        return {**example, "mask": boxed.mask}
    return {**example, "mask_rle": boxed.mask, "inverse": boxed.inverse, "original_size": boxed.original_size}
