"""The vision-language reference cases, on mmpre's operations. Whole examples go through the steps of `molmo`."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tokenizers
from PIL import Image

from mmpre.errors import ConfigError, DataError
from mmpre.ops.image import pixels
from mmpre.ops.image.pixels import CLIP_MEAN, CLIP_STD
from mmpre.ops.text import sequences
from mmpre.ops.text.vocabularies import IMAGE_TOKENS, ImageTokenIds, build_vocabulary
from mmpre.tasks.vision_language import bars, shuffling
from mmpre.tasks.vision_language.boxes import coordinates, padded_resize
from mmpre.tasks.vision_language.molmo import conversation_steps, conversation_tokens, datasets
from mmpre.tasks.vision_language.molmo.crop_layout import CropLayout
from tools.reference import Case, Mismatch, Skipped, compare, refusal

Results = Mapping[str, Any]

OPERATIONS: dict[str, Callable[[Case], None]] = {}


def _operation(compute: Callable[[Case], Results]) -> Callable[[Case], Results]:
    """Enters a function that gives a case's results, by name, as the check of the operation that it is named after."""

    def check(case: Case) -> None:
        raises = case.fields.get("raises")
        with refusal(ConfigError, DataError, tf.errors.OpError) if raises else contextlib.nullcontext():
            results = compute(case)
        if not raises:
            _compare_results(case, results)

    OPERATIONS[compute.__name__.lstrip("_")] = check
    return compute


def _compare_results(case: Case, results: Results) -> None:
    tolerance = case.fields.get("tolerance", 0)
    for role, expected in case.expected.items():
        got = np.asarray(results[role])
        if got.dtype != expected.dtype:
            raise Mismatch(f"{role} is {got.dtype}, not {expected.dtype}")
        default = tolerance if expected.dtype.kind == "f" else 0
        compare(role, got, expected, atol=tolerance.get(role, 0) if isinstance(tolerance, dict) else default)
    for role, expected in case.fields.get("expected_json", {}).items():
        if results[role] != expected:
            raise Mismatch(f"{role} is {results[role]!r}, not {expected!r}")


def _renamed(values: Mapping[str, Any], **names: str) -> dict[str, Any]:
    """Returns, under our names, those of the original's arguments that a case gives."""
    return {ours: values[theirs] for ours, theirs in names.items() if values.get(theirs) is not None}


def _moments(case: Case) -> tuple[Any, Any]:
    return case.parameters.get("offset", CLIP_MEAN), case.parameters.get("scale", CLIP_STD)


def _one(dataset: tf.data.Dataset) -> Results:
    [example] = dataset
    return example


def _skip_if_offline(name: str) -> None:
    if name.startswith("hf-"):
        try:
            build_vocabulary(name)
        except ConfigError as error:
            if isinstance(error.__cause__, OSError):
                raise Skipped(f"{name} cannot be downloaded") from error
            raise


def _vocabulary(case: Case, name: str) -> Any:
    _skip_if_offline(name)
    options = _renamed(case.parameters, pad_to="pad_to", image_tokens="has_extra_token")
    if "model_file" not in case.inputs:
        return build_vocabulary(name, **options)
    with tempfile.TemporaryDirectory() as folder:
        for file in (f"{name}_tokenizer.model", f"{name}_tokenizer.model.v3", name.removeprefix("olmo-")):
            Path(folder, file).write_bytes(case.inputs["model_file"].tobytes())
        return build_vocabulary(name, tokenizer_dir=folder, **options)


@_operation
def _tokenizer(case: Case) -> Results:
    vocabulary = _vocabulary(case, case.parameters["kind"])
    return {
        "special_ids": list(vocabulary.image_token_ids) if case.parameters.get("has_extra_token", True) else [],
        "bos": vocabulary.bos_id,
        "eos": vocabulary.eos_id,
        "size": vocabulary.vocab_size,
        "ids": [vocabulary.encode(text) for text in case.parameters.get("texts", [])],
    }


@_operation
def _decode(case: Case) -> Results:
    given = case.parameters
    return {"text": _vocabulary(case, given["kind"]).decode(given["ids"], given.get("truncate_at_eos", True))}


def _dense_or_ragged(case: Case) -> Any:
    return tf.ragged.constant(case.parameters["ragged"], tf.int32) if "ragged" in case.parameters else case.inputs["x"]


@_operation
def _append(case: Case) -> Results:
    result = sequences.append_to_innermost_axis(_dense_or_ragged(case), case.parameters["value"])
    return {"y": result.to_list() if isinstance(result, tf.RaggedTensor) else result}


@_operation
def _shift_right(case: Case) -> Results:
    return {"y": sequences.shift_right(case.inputs["x"], **_renamed(case.parameters, first="bos_id"))}


@_operation
def _autoregressive_inputs(case: Case) -> Results:
    given, options = case.inputs, _renamed(case.parameters, bos_id="bos_id", dtype="output_dtype")
    return {"inputs": sequences.make_autoregressive_inputs(given["targets"], given.get("sequence_id"), **options)}


@_operation
def _sum_except_first_axis(case: Case) -> Results:
    return {"y": sequences.sum_except_first_axis(case.inputs["x"])}


@_operation
def _add_segment_ids(case: Case) -> Results:
    return _one(datasets.add_subsegment_ids(tf.data.Dataset.from_tensors(case.inputs)))


@_operation
def _trim_and_pad(case: Case) -> Results:
    dataset = tf.data.Dataset.from_tensors({"y": _dense_or_ragged(case)})
    return _one(datasets.trim_and_pad_dataset(dataset, {"y": case.parameters["length"]}))


@_operation
def _assert_not_truncated(case: Case) -> Results:
    dataset = tf.data.Dataset.from_tensor_slices([case.parameters["length"]]).map(lambda count: {"x": tf.range(count)})
    return _one(datasets.assert_not_truncated(dataset, ["x"], case.parameters["max_length"]))


@_operation
def _subsegments_3d(case: Case) -> Results:
    return {"ids": conversation_tokens.question_subsegments(case.parameters["lengths"])}


@_operation
def _denormalize_boxes(case: Case) -> Results:
    return {"boxes": coordinates.denormalize_boxes(**case.inputs, **case.parameters)}


@_operation
def _clip_boxes(case: Case) -> Results:
    return {"boxes": coordinates.clip_boxes(**case.inputs, **case.parameters)}


@_operation
def _non_empty_box_indices(case: Case) -> Results:
    return {"indices": coordinates.non_empty_box_indices(case.inputs["boxes"])}


@_operation
def _resize_and_crop_boxes(case: Case) -> Results:
    return {"boxes": coordinates.resize_and_crop_boxes(**case.inputs, **case.parameters)}


@_operation
def _pad_to_bounding_box(case: Case) -> Results:
    return {"image": padded_resize.pad_to_bounding_box(case.inputs["image"], **case.parameters)}


def _jitter(given: Mapping[str, Any]) -> dict[str, Any]:
    if not given.get("do_random_scale"):
        return {}
    names = {
        "min_scale": "random_scale_min",
        "max_scale": "random_scale_max",
        "cover_probability": "random_scale_ratio",
    }
    jitter = padded_resize.ScaleJitter(**_renamed(given, **names, shrink_both_sides="shrink_both_sides"))
    return {"jitter": jitter, "draws": [given["draws"][name] for name in ("f", "u", "u_y", "u_x")]}


@_operation
def _resize_and_pad(case: Case) -> Results:
    given = case.parameters
    options = _renamed(given, mask_size="desired_target_size", filter_boxes="filter_box", method="resize_method")
    options |= _renamed(given, pad_value="pad_value", normalize="normalize", mean="offset", std="scale")
    options |= _renamed(case.inputs, masks="masks", boxes="boxes", labels="labels", unfiltered_boxes="boxes1")
    result = padded_resize.resize_and_pad(
        case.inputs["image"], given["desired_output_size"], **options, **_jitter(given)
    )
    return {**result._asdict(), "boxes1": result.unfiltered_boxes}


@_operation
def _image_info(case: Case) -> Results:
    size, jitter = case.parameters["desired_output_size"], _jitter(case.parameters)
    return {"image_info": [padded_resize.plan_resize(source, size, **jitter)[0] for source in case.inputs["sizes"]]}


@_operation
def _remove_bars(case: Case) -> Results:
    color = "black" if case.parameters.get("black_bar", True) else "white"
    options = _renamed(case.parameters, threshold="threshold", max_trim="max_perc_to_trim")
    return {"frames": bars.remove_bars(case.inputs["frames"], color=color, **options)}


@_operation
def _convert_video_dtype(case: Case) -> Results:
    return {"video": bars.convert_video_dtype(case.inputs["video"], case.parameters["dtype"])}


@_operation
def _stateless_shuffle(case: Case) -> Results:
    return {"y": shuffling.stateless_shuffle(case.inputs["x"], case.parameters["seed"])}


@_operation
def _stateless_permutation(case: Case) -> Results:
    return {"y": shuffling.stateless_permutation(case.parameters["n"], case.parameters["seed"])}


@_operation
def _sample_patches(case: Case) -> Results:
    given = case.parameters
    return {"indices": shuffling.sample_patches(case.inputs["mask"], given["n_patches"], *given["seeds"])}


@_operation
def _normalize_image(case: Case) -> Results:
    image = case.inputs["image"]
    return {"image": pixels.normalize(pixels.to_unit(image) if image.dtype == np.uint8 else image, *_moments(case))}


@_operation
def _unnormalize_image(case: Case) -> Results:
    return {"image": pixels.unnormalize(case.inputs["image"], *_moments(case))}


@_operation
def _flatten_parts(case: Case) -> Results:
    given = case.parameters
    examples = given.pop("examples")
    columns = {key: tf.ragged.constant([example[key] for example in examples]) for key in examples[0]}
    flat = datasets.flatten_parts(tf.data.Dataset.from_tensor_slices(columns), **given)
    return {"examples": [{key: value.numpy().tolist() for key, value in example.items()} for example in flat]}


@_operation
def _strip_metadata(case: Case) -> Results:
    return {"keys": list(datasets.strip_metadata(dict.fromkeys(case.parameters["keys"])))}


def _layout(given: Mapping[str, Any], **overrides: Any) -> CropLayout:
    same = {name: name for name in ("crop_size", "patch_size", "pooling", "margins", "max_crops", "mask_layout")}
    return CropLayout(**{**_renamed(given, mode="crop_mode", column_tokens="col_tokens", **same), **overrides})


@_operation
def _select_tiling(case: Case) -> Results:
    layout = _layout(case.parameters, pooling=1)
    return {"tilings": np.array([layout.select_tiling(size) for size in case.inputs["sizes"].tolist()], np.int32)}


@_operation
def _image_layout(case: Case) -> Results:
    given, image = case.parameters, case.inputs.get("image")
    size = tuple(given["image_size"]) if image is None else image.shape[:2]
    layout = _layout(given, mask_layout="aligned")
    tiling = layout.select_tiling(size)
    tokens, places = layout.image_tokens(tiling, ImageTokenIds(*given["special_ids"]))
    published = _layout(given, mask_layout="published").crop_masks(size)
    crops = np.zeros((layout.count_crops(tiling), *layout.crop_shape), np.float32)
    if image is not None:
        layout.write_crops(crops, image, *padded_resize.canvas_colors(CLIP_MEAN, CLIP_STD, given.get("pad_value", 0)))
    return {
        "tiling": np.array(tiling, np.int32),
        "tokens": tokens,
        "image_input_idx": places,
        "image_masks_aligned": layout.crop_masks(size),
        "image_masks_published": published[published[:, 0] != -1],
        "crops": crops,
    }


@_operation
def _format_messages(case: Case) -> Results:
    return {"messages": conversation_tokens.format_messages(**case.parameters)}


def _numeral_tokenizer(given: Mapping[str, Any], messages: Any, folder: str) -> tuple[Any, Any]:
    """Returns a tokenizer that reads "17" as id 17, and messages of ids written out for it."""
    words = dict(zip(given["special_ids"], IMAGE_TOKENS, strict=True))

    def spell(part: list[Any]) -> Any:
        if part and isinstance(part[0], list):
            return [spell(inner) for inner in part]
        return " ".join(words.setdefault(token, str(token)) for token in part)

    texts = spell(messages)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: token for token, word in words.items()}))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(f"{folder}/numerals.json")
    special = _renamed(given, bos_id="bos_id", eos_id="eos_id")
    return conversation_steps.molmo_tokenizer(f"{folder}/numerals.json", **special), texts


@_operation
def _example(case: Case) -> Results:
    given, layout = case.parameters, _layout(case.parameters)
    kind, messages = given["text_kind"], given["messages"]
    if kind == "shared_prompt":
        messages = [messages["prompt"], *messages["answers"]]
    elif kind == "questions":
        messages = [
            [prompt, *answers] for prompt, answers in zip(messages["prompts"], messages["answers"], strict=True)
        ]
    pictures = [case.inputs[f"image_{n}"] for n in range(sum(role.startswith("image_") for role in case.inputs))]
    pictures += [np.zeros((*size, 3), np.uint8) for size in given.get("image_sizes", [])]
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{number}.png" for number in range(len(pictures))]
        for path, picture in zip(paths, pictures, strict=True):
            Image.fromarray(picture).save(path)
        if "tokenizer" in given:
            _skip_if_offline(given["tokenizer"])
            tokenizer = conversation_steps.molmo_tokenizer(given["tokenizer"], pad_to=given.get("pad_to"))
        else:
            tokenizer, messages = _numeral_tokenizer(given, messages, folder)
        text = json.dumps({"kind": kind, "messages": messages, **_renamed(given, weight="weight")})
        example = conversation_steps.probe_images({"path": tf.constant(paths, tf.string), "text": text})
        example = conversation_steps.tokenize_conversation(
            example,
            tokenizer=tokenizer,
            message_format=given.get("message_format", "none"),
            always_start_with_space=given.get("always_start_with_space", False),
        )
        example = conversation_steps.insert_image_tokens(example, tokenizer=tokenizer, layout=layout)
        room = {"length": given["sequence_length"], "total_crops": given["total_crops"]}
        example = conversation_steps.fit_sequence(example, tokenizer=tokenizer, layout=layout, on_long="cut", **room)
        example = conversation_steps.decode_crops(example, layout=layout, **_renamed(given, pad_value="pad_value"))
        if error := example["error"].numpy().decode():
            raise DataError(error)
        return conversation_steps.shift_targets(example, tokenizer=tokenizer, weighting=given.get("weighting"))
