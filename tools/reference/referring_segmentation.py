"""The reference cases of referring segmentation.

Cases that need CLIP's published merges take the file that the environment variable CLIP_MERGES names, or else a copy in
the Hugging Face cache. Nothing is downloaded.
"""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import tensorflow as tf
from PIL import Image

from mmpre.errors import Error
from mmpre.ops.image import coco_masks
from mmpre.ops.text import clip_tokenizer
from mmpre.preprocessors.image.stills import finish_image
from mmpre.sources import coco
from mmpre.tasks.masked_video import coloring
from mmpre.tasks.referring_segmentation import letterbox, metrics, steps
from mmpre.tasks.referring_segmentation.references import prepare_refs
from tools.reference import Case, Mismatch, Skipped, _training, compare, refusal

_SPLITS = {"train": "train", "val": "validation", "test": "test"}


def _check(case: Case, **results: Any) -> None:
    """Compares every array that the case expects with the result of that name."""
    tolerance = case.fields.get("tolerance", 0)
    for role, expected in case.expected.items():
        atol = tolerance.get(role, 0) if isinstance(tolerance, dict) else tolerance * (expected.dtype.kind == "f")
        compare(role, results[role], expected, atol=atol)


def _arguments(case: Case) -> dict[str, Any]:
    return {**case.parameters, **case.inputs}


def _decode_mask(case: Case) -> None:
    _check(case, mask=coco_masks.decode_segmentation(**case.parameters))


def _read_refs(case: Case) -> None:
    records, masks = prepare_refs(**case.parameters), {}
    for record in records:
        drawn = coco_masks.decode_segmentation(*(record.pop(key) for key in ("segmentation", "height", "width")))
        masks[f"mask_{record['segment_id']}"] = drawn
    if records != (expected := case.fields["expected_json"]["records"]):
        raise Mismatch(f"the records are {records}, not {expected}")
    _check(case, **masks)


def _category_index(case: Case) -> None:
    _check(case, index=coco.category_index(case.inputs["ids"]))


def _letterbox_matrices(case: Case) -> None:
    pairs = [letterbox.matrices(height, width, case.parameters["size"]) for height, width in case.inputs["sizes"]]
    _check(case, forward=[pair[0] for pair in pairs], inverse=[pair[1] for pair in pairs])


@contextlib.contextmanager
def _tokenizer(merges: str | list[str]) -> Iterator[str]:
    """Gives the name of a tokenizer with these merges."""
    if merges == "clip":
        cached = huggingface_hub.try_to_load_from_cache(clip_tokenizer.PUBLISHED_NAME, "merges.txt")
        if not isinstance(path := os.environ.get("CLIP_MERGES", cached), str):
            raise Skipped("CLIP's published merges are absent; name them with CLIP_MERGES")
        yield f"clip-{path}"
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "merges.txt").write_text("\n".join(["#version: 0.2", *merges]), encoding="utf-8")
        yield f"clip-{folder}"


def _tokenized(case: Case, sentences: list[str], split: str) -> dict[str, Any]:
    given = case.parameters
    with _tokenizer(given.get("merges", "clip")) as name:
        options = {"tokenizer": name, "length": given.get("length", 17), "max_sentences": len(sentences)}
        return steps.tokenize_sentences({"sentences": json.dumps(sentences), "seed": (0, 1)}, split=split, **options)


def _tokenize(case: Case) -> None:
    _check(case, tokens=_tokenized(case, case.parameters["texts"], "test")["tokens"])


def _example(case: Case) -> None:
    given, split = case.parameters, _SPLITS[case.parameters["mode"]]
    sentences = [given["sentences"][given.get("sentence_index", 0)]] if split == "train" else given["sentences"]
    example = _tokenized(case, sentences, split)
    with tempfile.TemporaryDirectory() as folder:
        files = {"path": f"{folder}/image.png", "mask": f"{folder}/mask.png"}
        Image.fromarray(case.inputs["image"]).save(files["path"])
        Image.fromarray(case.inputs["mask"]).save(files["mask"])
        example = steps.decode_letterboxed(example | files, split=split, size=given.get("size", 416))
    if error := example["error"].numpy():
        raise Mismatch(error.decode())
    if split != "train":
        compare("mask_rle", coco_masks.decode_rle(example["mask_rle"].numpy()), case.inputs["mask"] != 0)
    finished = finish_image(example)
    _check(case, **finished | {"warped": example["image"], "image": np.moveaxis(finished["image"], 0, -1)})


def _score(case: Case, logits: np.ndarray, mask: np.ndarray) -> metrics.MaskIoU:
    options = case.parameters
    options.pop("mode", None)
    inverse = letterbox.matrices(mask.shape[0], mask.shape[1], options.pop("size", 416))[1]
    batch: dict[str, Any] = {"mask_rle": [coco_masks.encode_rle(mask)], "inverse": [inverse]}
    return metrics.MaskIoU.from_model_output(logits[None], **options | batch)


def _restore(case: Case) -> None:
    logits, mask = case.inputs["logits"], case.inputs["mask"]
    probability = letterbox.restore_probability(logits, mask.shape[0], mask.shape[1], case.parameters.get("size", 416))
    _check(case, probability=probability, iou=_score(case, logits, mask).compute()["iou"])


def _evaluate(case: Case) -> None:
    inputs, total, ious = case.inputs, metrics.MaskIoU.empty(), []
    for number in range(len(inputs) // 2):
        maps = inputs[f"logits_{number}"]
        for logits in maps.reshape(-1, *maps.shape[-2:]):
            score = _score(case, logits, inputs[f"mask_{number}"])
            ious.append(score.compute()["iou"])
            total = total.merge(score)
    mean, *precisions = total.compute().values()
    _check(case, ious=ious, mean_iou=mean, precision_50_to_90=precisions)


def _batch_metric(case: Case) -> None:
    _check(case, **metrics.LogitIoU.from_model_output(**_arguments(case)).compute())


def _sample_iou(case: Case) -> None:
    sample: dict[str, Any] = {role: array[None] for role, array in case.inputs.items()}
    iou = metrics.SampleIoU.from_model_output(**case.parameters | sample).compute()
    _check(case, iou=np.reshape(iou, case.expected["iou"].shape))


def _intersection_union(case: Case) -> None:
    counts = metrics.OverallIoU.from_model_output(**_arguments(case))
    _check(case, intersection=counts.intersection, union=counts.union)


def _colorize(case: Case) -> None:
    _check(case, rgb=coloring.colorize_labels(**_arguments(case)))


def _or_refused(operation: Callable[[Case], None]) -> Callable[[Case], None]:
    """Makes a case that is marked `raises` pass only if the product refuses it."""

    def run(case: Case) -> None:
        with refusal(Error, tf.errors.InvalidArgumentError) if case.fields.get("raises") else contextlib.nullcontext():
            operation(case)

    return run


_OWN = {
    "decode_mask": _decode_mask,
    "read_refs": _read_refs,
    "category_index": _category_index,
    "letterbox_matrices": _letterbox_matrices,
    "tokenize": _tokenize,
    "example": _example,
    "restore": _restore,
    "evaluate": _evaluate,
    "batch_metric": _batch_metric,
    "sample_iou": _sample_iou,
    "intersection_union": _intersection_union,
    "colorize": _colorize,
}
OPERATIONS = _training.OPERATIONS | {name: _or_refused(operation) for name, operation in _OWN.items()}
