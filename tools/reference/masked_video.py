"""The reference cases of masked video modelling."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from mmpre.core.plans import VideoPlan
from mmpre.ops.image import pixels
from mmpre.preprocessors.image import cropping
from mmpre.preprocessors.video import clips
from mmpre.tasks.masked_video import coloring, context_frames, embeddings, multiscale_crop, patches, positions, steps
from mmpre.tasks.masked_video.token_masks import TokenMasking
from tools.reference import Case, Mismatch, _training, compare

_IMAGENET = (pixels.IMAGENET_MEAN, pixels.IMAGENET_STD)
_SEED = (0, 1)


def _check(case: Case, role: str, got: Any) -> None:
    compare(role, got, case.expected[role], **case.fields["tolerance"])


def _arguments(case: Case) -> dict[str, Any]:
    return {**case.parameters, **case.inputs}


def _check_with_dtype(case: Case, role: str, got: tf.Tensor) -> None:
    if got.dtype != case.expected[role].dtype:
        raise Mismatch(f"{role} is {got.dtype.name}, not {case.expected[role].dtype}")
    _check(case, role, got)


def _patchify(case: Case) -> None:
    _check_with_dtype(case, "tokens", patches.patchify(**_arguments(case)))


def _unpatchify(case: Case) -> None:
    _check_with_dtype(case, "images", patches.unpatchify(**_arguments(case)))


def _normalization(case: Case) -> None:
    operation = {"normalize": pixels.normalize, "unnormalize": pixels.unnormalize}[case.operation]
    _check(case, "output", operation(case.inputs["input"], *_IMAGENET, axis=case.parameters["layout"].index("C")))


def _patch_targets(case: Case) -> None:
    given, inputs = case.parameters, case.inputs
    videos = pixels.unnormalize(inputs["video"].transpose(0, 2, 3, 4, 1), *_IMAGENET)
    options = {"tubelet": given["tubelet"], "patch": given["patch"], "standardize": given["normalize"]}
    targets = [
        patches.patch_targets(frames, mask, length=int(mask.sum()), **options)
        for frames, mask in zip(videos, inputs["mask"], strict=True)
    ]
    _check(case, "targets", targets)


def _renamed(case: Case, **names: str) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in case.parameters.items()}


def _sinusoidal_embedding(case: Case) -> None:
    _check(case, "output", embeddings.sinusoidal_embedding(case.inputs["x"], **_renamed(case, n_freq="frequencies")))


def _sample_embedding(case: Case) -> None:
    _check(case, "output", embeddings.sample_embedding(**_arguments(case)))


def _position_probabilities(case: Case) -> None:
    _check(case, "probabilities", positions.position_probabilities(**case.inputs))


def _positions_from_cells(case: Case) -> None:
    cells = case.inputs["cells"].reshape(case.parameters["size"])
    _check(case, "positions", positions.positions_from_cells(cells, width=case.parameters["width"]))


def _interpolate_pos_encoding(case: Case) -> None:
    grids = {name: case.parameters[name] for name in ("old_grid", "grid")}
    _check(case, "output", embeddings.interpolate_pos_encoding(case.inputs["table"], **grids))


def _flow_to_rgb(case: Case) -> None:
    given = case.parameters
    background = "white" if given.pop("white_bg", False) else "black"
    lengths = next((value for name, value in given.items() if "range" in name), None)
    _check(case, "rgb", coloring.flow_to_rgb(**case.inputs, background=background, lengths=lengths))


def _mask_counts(case: Case) -> None:
    maskings = [
        TokenMasking(grid=(int(frames), int(height), int(width)), ratio=ratio, **case.parameters)
        for frames, height, width, ratio in case.inputs["table"].tolist()
    ]
    _check(case, "hidden", [masking.most_hidden for masking in maskings])
    _check(case, "hidden", [np.count_nonzero(masking.draw(_SEED)) for masking in maskings])


def _mask_example(case: Case) -> None:
    masking = TokenMasking(**case.parameters)

    def structure(flat: Any) -> dict[str, Any]:
        """What every draw of this kind has in common."""
        mask = np.reshape(flat, masking.grid)
        facts = {"the number of hidden tokens": mask.sum()}
        if masking.kind in ("tube", "tube_row", "factored"):
            facts["the count per frame"] = mask.sum(axis=(1, 2))
        if masking.kind == "tube":
            facts["whether frames repeat"] = (mask == mask[0]).all()
        if masking.kind in ("tube_row", "random_row"):
            facts["whether rows are whole"] = (mask == mask[..., :1]).all()
        return facts

    expected = structure(case.expected["mask"])
    for fact, value in structure(masking.draw(_SEED)).items():
        compare(fact, value, expected[fact])


def _frames_per_interval(case: Case) -> None:
    fps, milliseconds = case.inputs["table"].T
    got = [context_frames.snap_fps(fps), context_frames.frames_per_interval(milliseconds, fps)]
    _check(case, "output", np.transpose(got))


def _context_target_indices(case: Case) -> None:
    draws = {"evaluation": None, "train_low": lambda low, high, _: low, "train_high": lambda low, high, _: high}
    rows = [dict(zip(case.parameters["columns"], row, strict=True)) for row in case.inputs["table"].tolist()]
    for role, expected in case.expected.items():
        got = np.full(expected.shape, -1)
        for place, row in zip(got, rows, strict=True):
            times = [row["step_ms"], row["gap_low_ms"], row["gap_high_ms"]]
            step, low, high = context_frames.frames_per_interval(times, row["fps"])
            counts: dict[str, Any] = {
                name: int(row[name]) for name in ("num_frames", "context_frames", "target_frames", "first_frame")
            }
            indices, needed = context_frames.context_target_indices(
                **counts, step=step, gap=(low, high), draw=draws[role]
            )
            if needed <= counts["num_frames"]:
                place[: len(indices)] = indices
        _check(case, role, got)


def _multiscale_crop_boxes(case: Case) -> None:
    boxes = multiscale_crop.candidate_boxes(**case.parameters).numpy()
    compare("boxes", sorted(boxes.tolist()), sorted(case.expected["boxes"].tolist()))


def _cwm_clip(case: Case) -> None:
    size, box = case.parameters["size"], case.parameters.get("box")
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(case.inputs["clip"], 1):
            Image.fromarray(frame).save(f"{folder}/{number}.png")
        example = clips.probe_clip({"path": folder, "seed": _SEED}, template="{}.png")
        example = cropping.resize_short_side(example, size=size, method="pillow")
        if box:
            example = VideoPlan(example).crop(*box)
        else:
            example = steps.crop_multiscale(example, size=size, split="validation")
        example = clips.finish_video(steps.stretch_frames(clips.decode_clip(example), size=size))
    if error := example["error"].numpy():
        raise Mismatch(error.decode())
    _check(case, "output", example["video"])


def _with_twin(own: Callable[[Case], None]) -> Callable[[Case], None]:
    def run(case: Case) -> None:
        own(case)
        _training.TWINS[case.operation](case)

    return run


OPERATIONS = _training.OPERATIONS | {
    "patchify": _patchify,
    "unpatchify": _with_twin(_unpatchify),
    "normalize": _normalization,
    "unnormalize": _with_twin(_normalization),
    "patch_targets": _patch_targets,
    "sinusoidal_embedding": _sinusoidal_embedding,
    "sample_embedding": _with_twin(_sample_embedding),
    "position_probabilities": _position_probabilities,
    "positions_from_cells": _positions_from_cells,
    "interpolate_pos_encoding": _with_twin(_interpolate_pos_encoding),
    "flow_to_rgb": _flow_to_rgb,
    "mask_counts": _mask_counts,
    "mask_example": _mask_example,
    "frames_per_interval": _frames_per_interval,
    "context_target_indices": _context_target_indices,
    "multiscale_crop_boxes": _multiscale_crop_boxes,
    "cwm_clip": _cwm_clip,
}
