"""The steps of the chat recipes: from a row to tokens, and then to pixels.

Between them the plan holds the unpadded `input_ids` with the other features of each token; `media_plan`, string [rows];
and `maximum_length`, an empty tensor whose first axis is as long as a sequence.
"""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from mmpre import limits
from mmpre.core import buffers, packers, seeds, steps
from mmpre.core.features import IGNORED_LABEL, FeatureInfo, Features, Opening
from mmpre.core.finishing import FLAT, Finish, shown_key
from mmpre.core.kernels import kernel
from mmpre.core.rejection import Rejection, error_of, reject
from mmpre.core.setting_checks import check_counts, check_limit
from mmpre.core.steps import Example, configurable, fingerprinted, step
from mmpre.errors import ConfigError, DataError, MediaError, check_choice
from mmpre.ops.image import pixels
from mmpre.ops.text.vocabularies import text_vocabulary
from mmpre.preprocessors.descriptions import Settings
from mmpre.preprocessors.expectations import require_after, uint8_pixels

from . import frame_sampling, qwen, smolvlm  # noqa: F401 (A kernel finds a model among those that are imported.)
from .models import ChatModel, model_from
from .planner import (
    ON_LONG,
    Row,
    decode_media,
    encode_media,
    media_token_ids,
    planner_from,
    read_for_model,
    sampled_frames,
)
from .rows import read_media_chats

steps.source(read_media_chats)

TOKEN_FEATURES = ("input_ids", "labels", "position_ids", "mm_token_type_ids")

_COLUMNS = ("path", "more_paths", "videos", "videos_start_seconds", "videos_end_seconds")
_TEXT, _COUNT = tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)


def _describe_tokens(_: Features, settings: Settings) -> Features:
    vocabulary = functools.partial(text_vocabulary, settings["tokenizer"])
    sampled = functools.partial(sampled_frames, model=settings["model"])
    return {
        "input_ids": FeatureInfo("tokens", vocabulary=vocabulary, mask="attention_mask", details=settings),
        "videos": FeatureInfo("clip", opening=Opening("lay_out_chat", frame_sampling.FRAME_TEMPLATE, sampled=sampled)),
    }


@step("plan", describe=_describe_tokens)
@fingerprinted(tokenizer=lambda name: text_vocabulary(name).fingerprint)
def lay_out_chat(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    model: ChatModel = gin.REQUIRED,
    tokenizer: str = gin.REQUIRED,
    template: str = gin.REQUIRED,
    video_template: str | None = None,
    length: int = 8192,
    inference: bool = False,
    on_long: str = "reject",
    sampling: str = "qwen3",
    fps: float = 2,
    min_frames: int = 4,
    max_frames: int = 768,
    sequence_length: Mapping[str, int] | None = None,
) -> Example:
    """Reads the headers of a row's media, samples frames, and makes its tokens, labels and positions.

    Args:
        example: A row of `read_media_chats`.
        seed: Supplied. Training samples one of a prompt's alternative answers, and evaluation takes the first.
        training: Supplied.
        model: `@qwen_vl()` or `@smolvlm()`.
        tokenizer: "hf:NAME" or "hf:FOLDER".
        template: The chat template, in Jinja.
        video_template: Another, for rows with a video.
        length: The tokens in a sequence.
        inference: Leaves out the last answer, adds the generation prompt, and pads on the left.
        on_long: A longer row is bad ("reject"), or gets "fewer_frames" or "fewer_pixels". "shrink" tries both in turn.
        sampling: Whose rule picks the frames: "qwen2", "qwen3", "qwen_vl_utils" or "smolvlm".
        fps: Frames sampled for each second.
        min_frames: The fewest of a video, if it has as many and `max_frames` allows them.
        max_frames: The most.
        sequence_length: seqio's, whose "input_ids" overrides `length`.
    """
    length = (sequence_length or {}).get("input_ids", length)
    check_counts(length=length, min_frames=min_frames, max_frames=max_frames)
    check_choice("ON_LONG", on_long, ON_LONG)
    check_choice("FRAME_SAMPLING", sampling, frame_sampling.RULES)
    if not 0 < fps < math.inf:
        raise ConfigError(f"FPS must be a positive number, not {fps!r}.")
    rule = {"rule": sampling, "fps": fps, "min_frames": min(min_frames, max_frames), "max_frames": max_frames}
    settings: dict[str, Any] = {
        "model": model.description,
        "vocabulary": text_vocabulary(tokenizer).description,
        "sampling": rule,
    }
    settings |= {"template": template, "video_template": video_template}
    description = json.dumps(settings | {"length": length, "inference": bool(inference), "on_long": on_long})
    planner = planner_from(description)

    specs = {key: tf.TensorSpec([None, *x.shape[1:]], x.dtype) for key, x in planner.no_features().items()}
    files = tf.concat([[example["path"]], example["more_paths"]], 0), example["videos"]
    row = example["chat"], *files, example["videos_start_seconds"], example["videos_end_seconds"]
    choice = (seeds.uniform(seed) if training else 0.0), example.get(packers.LONGEST, False), training
    returns = [*specs.values(), _TEXT, _COUNT, _TEXT]
    *tokens, media, needed, error = _lay_out(description, error_of(example), *choice, *row, returns=returns)
    return {
        **{key: value for key, value in example.items() if key not in (*_COLUMNS[1:], "videos_mask")},
        **dict(zip(specs, tokens, strict=True)),
        **({"for_generation": tf.constant(True)} if inference else {}),
        "media_plan": media[None],
        "needed_tokens": needed,
        "pad_id": tf.constant(planner.pad_id, tf.int64),
        "maximum_length": tf.zeros([length, 0], tf.uint8),
        "error": error,
    }


@kernel("lay_out_chat")
def _lay_out(
    description: str, error: str, choice: float, takes_longest: bool, training: bool, chat: str, *columns: Any
) -> tuple[Any, ...]:
    planner, needed = planner_from(description), 0
    if not error:
        files = ([path.decode(errors="surrogateescape") for path in column if path] for column in columns[:2])
        try:
            row = Row(json.loads(chat), next(files), next(files), *columns[2:])
            draft = planner.draft(row, choice=None if takes_longest else choice, needs_answer=training)
            if (needed := draft.length) <= planner.length:
                return *planner.features(draft).values(), encode_media(draft.media), np.int32(needed), ""
            error = Rejection("too_large", "", *planner.explain_excess(draft)).encode()
        except MediaError as failure:
            error = Rejection.from_error(failure).encode()
        except DataError as failure:
            error = Rejection.from_message(f"{failure}.", "bad_text").encode()
    return *planner.no_features().values(), "", np.int32(min(needed, 2**31 - 1)), error


def _pixel_keys(model: ChatModel) -> list[str]:
    return list(dict.fromkeys(model.PIXEL_KEYS.values()))


@step("decode")
def decode_chat_media(example: Example, *, model: ChatModel = gin.REQUIRED) -> Example:
    """Decodes the planned images and frames into the `model`'s uint8 tiles or patches, with grids or a `tile_mask`."""
    require_after(example, "media_plan", "lay_out_chat")
    length, keys = example["maximum_length"].shape[0], _pixel_keys(model)
    shape = model.pixel_shape(length)
    check_limit("example_bytes", 4 * len(keys) * math.prod(shape), f"the size in bytes of {length} tokens' pixels")
    specs = dict.fromkeys(keys, tf.TensorSpec(shape, tf.uint8))
    specs |= {key: tf.TensorSpec(x.shape, x.dtype) for key, x in model.media_features([], length).items()}
    returns = [*specs.values(), tf.TensorSpec([len(keys)], tf.int32), tf.TensorSpec([None], tf.string)]
    *made, counts, failures = _decode(
        model.description, length, error_of(example), example["media_plan"], returns=returns
    )
    example = {**example, **dict(zip(specs, made, strict=True))}
    example |= {shown_key(key): tf.range(shape[0]) < counts[at] for at, key in enumerate(keys)}
    if "packed_valid" not in example:
        return reject(example, failures[0] != "", "{}", failures[0])
    example, is_lost = packers.drop_rows(example, failures, tf.range(tf.size(failures)))
    labels = example["labels"]
    return {**example, "labels": tf.where(is_lost[: tf.size(labels)], np.int64(IGNORED_LABEL), labels)}


@kernel("decode_chat_media")
def _decode(description: str, length: int, error: str, plans: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the pixels, the other features, how many units are filled, and why each row failed, or ""."""
    model = model_from(description)
    outputs = {key: buffers.empty(model.pixel_shape(length), np.uint8) for key in _pixel_keys(model)}
    rows = [] if error else list(map(decode_media, plans))
    filled, failures = dict.fromkeys(outputs, 0), [""] * len(plans)
    for number, planned in ((number, planned) for number, row in enumerate(rows) for planned in row):
        key = model.PIXEL_KEYS[planned.visual.kind]
        place = outputs[key][filled[key] : filled[key] + planned.visual.units]
        filled[key] += len(place)
        try:
            for height, width in planned.visual.sizes:
                limits.check(planned.files[0], "frame_pixels", height * width, "the number of pixels once resized")
            model.write(place, *read_for_model(planned))
        except MediaError as failure:  # A packed row keeps its tokens, so it must keep its units.
            place[...], failures[number] = 0, failures[number] or Rejection.from_error(failure).encode()
    for key, values in outputs.items():
        buffers.clear(values[filled[key] :])
    others = model.media_features([planned.visual for row in rows for planned in row], length)
    causes = np.array([failure.encode(errors="surrogateescape") for failure in failures], object)
    return *outputs.values(), *others.values(), np.array(list(filled.values()), np.int32), causes


@step("tensor")
def pad_chat(example: Example) -> Example:
    """Pads the tokens to the sequence's length, on the left for inference, and adds `attention_mask`."""
    require_after(example, "media_plan", "lay_out_chat")
    length, count = example["maximum_length"].shape[0], tf.size(example["input_ids"])
    sides = [length - count, 0] if "for_generation" in example else [0, length - count]
    unpadded = {key: example[key] for key in TOKEN_FEATURES if key in example}
    padded, fills = {}, {"input_ids": example["pad_id"], "labels": IGNORED_LABEL}
    for key, values in {**unpadded, "attention_mask": tf.ones([count], tf.int64)}.items():
        values = tf.pad(values, [sides, [0, 0]][: values.shape.rank], constant_values=fills.get(key, 0))
        padded[key] = tf.transpose(tf.ensure_shape(values, [length, *unpadded.get(key, values).shape[1:]]))
    return {**example, **padded}


def _describe_pixels(_: Features, settings: Settings) -> Features:
    is_video = settings["key"] == "pixel_values_videos"
    fields = {"mean": settings["mean"], "std": settings["std"], "column": "videos" if is_video else "path"}
    return {settings["key"]: FeatureInfo("video" if is_video else "image", layout=FLAT, **fields)}


@step("tensor", describe=_describe_pixels)
def finish_chat_pixels(
    example: Example,
    *,
    model: ChatModel = gin.REQUIRED,
    mean: pixels.PerChannel = 0.5,
    std: pixels.PerChannel = 0.5,
    dtype: str = "float32",
    key: str = "pixel_values",
) -> Finish:
    """Normalises the `model`'s tiles or patches in `key` by `mean` and `std`, to `dtype`. Padding is zeros."""
    check_choice("dtype", dtype, pixels.DTYPES)
    uint8_pixels(example, key)
    return Finish(key, pixels.normalization_table(mean, std, dtype), FLAT, run=model.channel_run, fill=0.0)


@step("batch")
def offer_dummy_image(batch: Example, *, model: ChatModel = gin.REQUIRED, tokenizer: str = gin.REQUIRED) -> Example:
    """Adds `dummy_*`, from which `model_inputs` makes the smallest image of this `model` and `tokenizer`."""
    features = model.dummy_features(media_token_ids(text_vocabulary(tokenizer).pretrained, model.TOKENS))
    return {**batch, **{key: np.tile(x, (batch["valid"].shape[0], 1)) for key, x in features.items()}}


@configurable
def dummy_image_steps(enabled: bool = False, steps: Sequence[Any] = ()) -> Sequence[Any]:
    """`@dummy_image_steps()` in a list of steps stands for `steps` if it is `enabled`, and else for none."""
    if not isinstance(enabled, bool):
        raise ConfigError(f"DUMMY_IMAGE must be True or False, not {enabled!r}.")
    return steps if enabled else ()
