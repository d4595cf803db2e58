"""The steps of `molmo`: from a row's images and text to crops, tokens and their final features.

The plan holds `image_paths` [images], `image_sizes` [images, 2], and `target_tokens`, `loss_masks`, `subsegment_ids`
and `image_input_idx`, all aligned with the targets until `shift_targets`. Pixels wait for `decode_crops`.
"""

import dataclasses
import functools
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from mmpre.core import buffers, seeds
from mmpre.core.features import FeatureInfo, Features
from mmpre.core.finishing import FLAT, Finish, Unfinished
from mmpre.core.kernels import kernel
from mmpre.core.packers import LONGEST, drop_rows
from mmpre.core.rejection import Rejection, error_of, reject
from mmpre.core.setting_checks import check_counts, check_numbers
from mmpre.core.steps import Example, configurable, step, step_seed
from mmpre.errors import ConfigError, DataError, MediaError, check_choice
from mmpre.media import images
from mmpre.media.image_modes import ALPHA_CHOICES
from mmpre.ops.image import image_sizes
from mmpre.ops.image.pixels import CLIP_MEAN, CLIP_STD, DTYPES, LEVELS, PerChannel, rounded_table
from mmpre.ops.text.placeholders import widen_placeholders
from mmpre.ops.text.vocabularies import TextVocabulary, build_vocabulary, vocabulary_from
from mmpre.preprocessors.columns import file_in
from mmpre.preprocessors.descriptions import Settings
from mmpre.preprocessors.expectations import require_after, require_before
from mmpre.sources.chat import conversations

from ..boxes.padded_resize import canvas_colors
from . import model_inputs
from .conversation_tokens import MESSAGE_FORMATS, ConversationEncoder, Tokens
from .crop_layout import CropLayout, layout_from
from .feature_converter import read_lengths
from .model_inputs import TOKEN_FEATURES

_ERROR = tf.TensorSpec([], tf.string)
_TOKEN_SPECS = [tf.TensorSpec([None], dtype) for dtype in (tf.int32, tf.float32, tf.int32)]


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Names a vocabulary with image tokens. A recipe can be listed, mixed or cached without downloading it."""

    name: str
    options: Mapping[str, Any]

    @property
    def vocabulary(self) -> TextVocabulary:
        vocabulary = build_vocabulary(self.name, **self.options)
        if not isinstance(vocabulary, TextVocabulary):
            raise ConfigError(f"The tokenizer {self.name!r} has no image tokens. Choose another, such as 'hf-NAME'.")
        return vocabulary

    @property
    def fingerprint(self) -> str:
        """A digest of what decides the ids. It loads the vocabulary."""
        return self.vocabulary.fingerprint

    def __repr__(self) -> str:
        """What a stream's fingerprint records. It leaves out folders, so that a run can resume on another machine."""
        options = {key: value for key, value in self.options.items() if key != "tokenizer_dir"}
        return f"{pathlib.PurePath(str(self.name)).name} {options}"


@configurable
def molmo_tokenizer(
    name: str = gin.REQUIRED,
    *,
    tokenizer_dir: str | None = None,
    pad_to: int | str | None = "auto",
    bos_id: int | None = None,
    eos_id: int | None = None,
    adds_space: bool | None = None,
) -> Tokenizer:
    """Returns the tokenizer that the steps share.

    The settings are those of `build_vocabulary`.
    """
    options = {"tokenizer_dir": tokenizer_dir, "pad_to": pad_to, "bos_id": bos_id, "eos_id": eos_id}
    return Tokenizer(name, options if adds_space is None else {**options, "adds_space": adds_space})


@configurable
def crop_layout(
    *,
    mode: str = CropLayout.mode,
    crop_size: int = CropLayout.crop_size,
    patch_size: int = CropLayout.patch_size,
    pooling: int = CropLayout.pooling,
    margins: Sequence[int] = CropLayout.margins,
    max_crops: int = CropLayout.max_crops,
    column_tokens: bool = CropLayout.column_tokens,
    mask_layout: str = CropLayout.mask_layout,
) -> CropLayout:
    """Returns how Molmo's steps cut an image into crops.

    The settings are those of `CropLayout`.
    """
    return CropLayout(**locals())


@step("plan")
def probe_images(example: Example, *, orient: bool = True) -> Example:
    """Reads the header of each of the row's images. `orient` turns them as their EXIF data says."""
    example = dict(example)
    # An ordinary Task's example may hold its `image`, or be text alone.
    first = file_in(example, "image") if "path" not in example and "image" in example else example.get("path", "")
    paths = tf.concat([tf.reshape(first, [-1]), example.pop("more_paths", tf.zeros([0], tf.string))], 0)
    paths = tf.boolean_mask(paths, paths != "")
    sizes, error = image_sizes.probe_sizes(paths, error_of(example), orient=orient)
    orients = tf.fill(tf.shape(sizes)[:1], bool(orient))
    return {**example, "image_paths": paths, "image_sizes": sizes, "orient": orients, "error": error}


def _describe_tokens(features: Features, settings: Settings) -> Features:
    info = FeatureInfo(
        "tokens", vocabulary=lambda: settings["tokenizer"].vocabulary, details={"has_image_tokens": True}
    )
    return {"target_tokens": info, "input_tokens": info}


@step("plan", describe=_describe_tokens)
def tokenize_conversation(
    example: Example,
    *,
    training: bool,
    tokenizer: Tokenizer = gin.REQUIRED,
    message_format: str = "role",
    always_start_with_space: bool = True,
    inference: bool = False,
) -> Example:
    """Turns the row's `text` into tokens, losses and subsegments, with a placeholder for each image.

    `text` is what `read_conversations` makes, or plain text. If the reader has several prompts, training samples one
    and evaluation takes the first.
    """
    require_after(example, "image_sizes", "probe_images")
    check_choice("message_format", message_format, MESSAGE_FORMATS)
    settings = tokenizer.vocabulary.description, message_format, bool(always_start_with_space), bool(inference)
    count = tf.shape(example["image_sizes"])[0]
    choice = seeds.uniform(step_seed(example, "sample_prompt")) if training and "seed" in example else 0.0
    row = error_of(example), example["text"], choice, example.get(LONGEST, False) if training else False, count
    *tokens, fault = _tokenize(*row, *settings, returns=[*_TOKEN_SPECS, _ERROR])
    example = {**example, **dict(zip(TOKEN_FEATURES, tokens, strict=True))}
    return reject(example, fault != "", "its conversation cannot be used: {}.", fault, kind="bad_text")


@kernel("tokenize_conversation")
def _tokenize(
    error: str, text: str, choice: float, longest: bool, count: int, vocabulary: str, *options: Any
) -> tuple[np.ndarray | str, ...]:
    encoder = ConversationEncoder(vocabulary_from(vocabulary), *options)
    fault = ""
    if not error:
        if longest and (prompts := conversations.prompts_of(text)):
            choice = _longest_choice(prompts, vocabulary, *options)
        fields = conversations.unpack(text, choice)
        losses = {name: fields[name] for name in ("weight", "weights") if name in fields}
        try:
            if not (fault := fields.get("fault", "")):
                return *encoder.encode(fields["kind"], fields["messages"], images=count, **losses), ""
        except DataError as failure:
            fault = str(failure)
    return *Tokens(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.int32)), fault


@functools.lru_cache(maxsize=16)
def _longest_choice(prompts: tuple[str, ...], vocabulary: str, *options: Any) -> float:
    encoder = ConversationEncoder(vocabulary_from(vocabulary), *options)
    return (int(np.argmax([encoder.count_prompt(prompt) for prompt in prompts])) + 0.5) / len(prompts)


@step("plan")
def insert_image_tokens(
    example: Example, *, tokenizer: Tokenizer = gin.REQUIRED, layout: CropLayout = gin.REQUIRED
) -> Example:
    """Replaces each placeholder by its image's tokens in this `layout`, and adds `image_input_idx` [crops, cells]."""
    require_after(example, "target_tokens", "tokenize_conversation")
    returns = [*_TOKEN_SPECS, tf.TensorSpec([None, layout.cells**2], tf.int32)]
    planned = [example[key] for key in (*TOKEN_FEATURES, "image_sizes")]
    results = _insert_image_tokens(*planned, tokenizer.vocabulary.description, layout.description, returns=returns)
    return {**example, **dict(zip((*TOKEN_FEATURES, "image_input_idx"), results, strict=True))}


@kernel("insert_image_tokens")
def _insert_image_tokens(
    tokens: np.ndarray, losses: np.ndarray, subsegments: np.ndarray, sizes: np.ndarray, vocabulary: str, layout: str
) -> tuple[np.ndarray, ...]:
    crops, ids = layout_from(layout), vocabulary_from(vocabulary).image_token_ids
    placeholders = np.flatnonzero(tokens == ids.placeholder)
    blocks = [crops.image_tokens(crops.select_tiling((h, w)), ids) for h, w in sizes[: len(placeholders)].tolist()]
    widths = [len(block.tokens) for block in blocks]
    starts, (tokens, losses, subsegments) = widen_placeholders(placeholders, widths, tokens, losses, subsegments)
    places = [np.zeros((0, crops.cells**2), np.int32)]
    for start, (block, cells) in zip(starts.tolist(), blocks, strict=True):
        tokens[start : start + len(block)], losses[start : start + len(block)] = block, 0
        places.append(np.where(cells >= 0, cells + start, cells))
    return tokens, losses, subsegments, np.concatenate(places)


@step("plan")
def fit_sequence(
    example: Example,
    *,
    training: bool,
    tokenizer: Tokenizer = gin.REQUIRED,
    layout: CropLayout = gin.REQUIRED,
    length: int = 2304,
    max_images: int = 1,
    total_crops: int | None = None,
    on_long: str | None = None,
    packs: bool = False,
    sequence_length: Mapping[str, int] | None = None,
) -> Example:
    """Cuts and pads the plan to its static shapes, and counts the tokens that fell off in `cut_tokens`.

    A row is bad if it has too many crops, or if the cut would touch an image or a prompt that awaits its answer.

    Args:
        example: The plan, with its image tokens.
        tokenizer: The one that made the tokens.
        layout: The crops' layout.
        length: L, the tokens in a sequence.
        max_images: Sets K to this many images with the most crops each.
        total_crops: K, the crops in a sequence, instead.
        on_long: What becomes of any other row with more than L tokens. "cut" cuts it. "cut_answer" does so if some
            of an answer is left, and otherwise makes it a bad row. "reject" always does, and is the default where
            sequences are packed; elsewhere that is "cut_answer".
        packs: Whether the recipe packs its training sequences.
        sequence_length: seqio's, which overrides L and K.
    """
    given_length, given_crops = read_lengths(sequence_length)
    length = length if given_length is None else given_length
    total_crops = total_crops if given_crops is None else given_crops
    require_after(example, "image_input_idx", "insert_image_tokens")
    require_before(example, "cut_tokens", "another fit_sequence")
    on_long = on_long or ("reject" if training and packs else "cut_answer")
    check_choice("on_long", on_long, ("cut", "cut_answer", "reject"))
    check_counts(length=length, max_images=max_images)
    crops = max_images * layout.most_crops if total_crops is None else total_crops
    check_counts(total_crops=crops)
    misfit = model_inputs.find_misfit(example, length, crops, tokenizer.vocabulary.image_token_ids.end)
    message = "{}. SEQUENCE_LENGTH and MAX_IMAGES make more room; a lower crop_layout.max_crops needs less."
    example = reject(example, misfit != "", message, misfit, kind="too_large")
    count = tf.size(example["target_tokens"])
    if on_long != "cut":
        useless = on_long == "reject" or tf.reduce_all(example["loss_masks"][:length] <= 0)
        message = "it has {} tokens, but a sequence holds {}. Raise SEQUENCE_LENGTH, or shorten the text."
        example = reject(example, (count > length) & useless, message, count, length, kind="too_large")
    if LONGEST in example:  # The row is being counted.
        example["cut_crops"] = tf.maximum(model_inputs.count_crops(example) - crops, 0)
    return {**model_inputs.pad_features(example, length, crops), "cut_tokens": tf.maximum(count - length, 0)}


def _describe_crops(features: Features, settings: Settings) -> Features:
    return {"images": FeatureInfo("crops", mean=settings["mean"], std=settings["std"], details=settings, column="path")}


@step("decode", describe=_describe_crops)
def decode_crops(
    example: Example,
    *,
    unfinished: Unfinished,
    layout: CropLayout = gin.REQUIRED,
    mean: PerChannel = CLIP_MEAN,
    std: PerChannel = CLIP_STD,
    pad_value: float = 0.0,
    alpha: str = "white",
    dtype: str = "float32",
) -> Example | tuple[Example, Finish]:
    """Decodes the images into the crops of `layout`. `pad_value`, in 0..1, fills what an image does not cover.

    It gives `images` [K, patches, values] and `image_masks` [K, patches], padded with -1. `pad_value` is normalised.
    `alpha` is "white" or "drop", as for `mmpre.media.read_image`. `dtype` is that of `images`. In a compact stream
    the resized pixels are rounded to whole levels.
    """
    check_choice("alpha", alpha, ALPHA_CHOICES)
    check_choice("dtype", dtype, DTYPES)
    require_after(example, "cut_tokens", "fit_sequence")
    crops = example["image_input_idx"].shape[0]
    compact = unfinished is not None
    returns = [
        tf.TensorSpec([crops, *layout.crop_shape], tf.uint8 if compact else tf.float32),
        tf.TensorSpec([crops, layout.patches**2], tf.float32),
        tf.TensorSpec([crops], tf.bool),
        tf.TensorSpec([None], tf.string),
    ]
    plan = error_of(example), example["image_paths"], example["orient"], example["image_sizes"]
    colors = canvas_colors(**(LEVELS if compact else {"mean": mean, "std": std}), pad_value=pad_value)
    settings = layout.description, crops, alpha, compact, *colors
    pixels, masks, shown, failures = _decode_crops(*plan, *settings, returns=returns)
    example = {**example, "images": pixels if compact else tf.cast(pixels, dtype), "image_masks": masks}
    if "image_owners" in example:
        example = _drop_unreadable(example, failures)
    else:
        first = tf.concat([tf.boolean_mask(failures, failures != ""), [""]], 0)[0]
        example = reject(example, first != "", "{}", first)
    if not compact:
        return example
    check_numbers(0, 1, pad_value=pad_value)
    finish = Finish("images", rounded_table(mean, std, dtype), FLAT, fill=-1.0)
    return {**example, finish.inputs["shown"]: shown}, finish


def _drop_unreadable(sequence: Example, failures: tf.Tensor) -> Example:
    sequence, is_lost = drop_rows(sequence, failures, sequence["image_owners"])
    return {**sequence, "loss_masks": tf.where(is_lost, 0.0, sequence["loss_masks"])}


@kernel("decode_crops")
def _decode_crops(
    error: str,
    paths: np.ndarray,
    orients: np.ndarray,
    sizes: np.ndarray,
    layout: str,
    room: int,
    alpha: str,
    compact: bool,
    *colors: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Returns the crops, their masks, which are not padding, and for each image why it could not be read, or ""."""
    crops = layout_from(layout)
    pixels = buffers.empty((room, *crops.crop_shape), np.uint8 if compact else np.float32)
    shown = np.zeros(room, bool)
    masks = np.full(pixels.shape[:2], -1, np.float32)
    failures, filled = [], 0
    planned = [] if error else zip(image_sizes.split_paths(paths), orients, sizes.tolist(), strict=True)
    for path, orient, (height, width) in planned:
        own = slice(filled, filled + crops.count_crops(crops.select_tiling((height, width))))
        try:
            image = images.read_image(path, orient=orient, alpha=alpha)
            if image.shape[:2] != (height, width):
                raise MediaError(path, "is corrupt: its size is not the one in its header. Save it again.", "corrupt")
            crops.write_crops(pixels[own], image, *colors)
            masks[own], shown[own] = crops.crop_masks((height, width)), True
            failures.append(b"")
        except MediaError as failure:
            failures.append(Rejection.from_error(failure).encode().encode(errors="surrogateescape"))
        filled = own.stop
    pixels[~shown] = 0 if compact else -1
    return pixels, masks, shown, np.array(failures, object)


@step("tensor")
def shift_targets(example: Example, *, tokenizer: Tokenizer = gin.REQUIRED, weighting: str | None = None) -> Example:
    """Derives the inputs, positions and losses. The `weighting` "subsegments" divides an example's losses by its
    number of annotations, and "root_subsegments" by the root of that.
    """
    require_before(example, "input_tokens", "another shift_targets")
    return model_inputs.shift_features(example, bos_id=tokenizer.vocabulary.bos_id, weighting=weighting)
