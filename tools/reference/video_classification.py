"""The reference cases of video classification. References put channels last; mmpre's clips have them first."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.plans import Crops
from mmpre.metrics import MultiViewAccuracy
from mmpre.ops.image import geometry, pixels, resizing
from mmpre.ops.video import resized_crop, sampling
from mmpre.preprocessors.video import clips
from mmpre.tasks.video_classification import crops as cropping
from mmpre.tasks.video_classification import erasing, mixing, rand_augment
from tools.reference import Case, _video_chains, compare
from tools.reference._video_chains import SAMPLERS, check

_SEED = tf.constant([0, 0], tf.int64)
_STATISTICS_DRAWS = 20_000
_HIGHEST_DRAW = np.nextafter(1.0, 0.0)


def _rows(case: Case) -> list[dict[str, int]]:
    return [dict(zip(case.parameters["columns"], row, strict=True)) for row in case.inputs["table"].tolist()]


def _check_indices(case: Case, role: str, rows: list[Any]) -> None:
    width = max(case.expected[role].shape[1], *map(len, rows))
    check(case, **{role: [[*row, *[-1] * (width - len(row))] for row in rows]})


def _frame_indices(case: Case) -> None:
    _, sampler, settings = SAMPLERS[case.parameters["sampler"]]

    @functools.cache
    def views(num_frames: int, clip_frames: int, stride: int, views: int) -> np.ndarray:
        options = {"length": clip_frames, "views": views, **settings}
        options |= {"stride": stride} if case.parameters["sampler"] == "dense" else {}
        plan = sampler({"frames": tf.range(num_frames)}, split=case.parameters["split"], seed=_SEED, **options)
        return np.atleast_2d(plan["frames"])

    rows = [(row.pop("view"), row) for row in _rows(case)]
    _check_indices(case, "indices", [views(**row)[view] for view, row in rows])


def _frame_index_bounds(case: Case) -> None:
    def indices(draw: float, num_frames: int, clip_frames: int, stride: int) -> tf.Tensor:
        if case.parameters["sampler"] == "dense":
            return sampling.random_dense(num_frames, clip_frames, stride, draw)
        sampler = sampling.random_sparse if case.parameters["sampler"] == "sparse" else sampling.random_segments
        return sampler(num_frames, clip_frames, draw)

    for role, draw in {"low": 0.0, "high": _HIGHEST_DRAW}.items():
        _check_indices(case, role, [np.asarray(indices(draw, **row)) for row in _rows(case)])


def _resize_short_side(case: Case) -> None:
    clip = case.inputs["clip"]
    size = geometry.short_side_size(clip.shape[1:3], case.parameters["size"])
    check(case, output=resizing.resize(clip, size[0], size[1], method="opencv"))


def _by_row(function: Callable[..., Any]) -> Callable[[Case], None]:
    return lambda case: check(case, output=[function(*row) for row in case.inputs["table"].tolist()])


def _normalize(case: Case) -> None:
    video = clips.finish_video({"video": tf.constant(case.inputs["clip"])})["video"]
    check(case, output=np.moveaxis(video, 0, -1))


def _augment(clip: np.ndarray, chain: list[Any], interpolation: str, boxes: Any = None) -> tf.Tensor:
    operations = np.array([[rand_augment.NAMES.index(name) for name, _ in chain]], np.int32)
    arguments = np.array([[argument or 0 for _, argument in chain]], np.float64)
    draws = rand_augment.Draws(operations, arguments, np.full(operations.shape, interpolation == "bicubic"))
    return rand_augment.apply(clip[None], draws, boxes)


def _rand_augment_op(case: Case) -> None:
    given = case.parameters
    argument = rand_augment.argument_of(given["op"], given["magnitude"], given["sign"], given.get("crop_size", 0))
    compare("argument", argument, given["argument"] or 0, atol=1e-9)
    check(case, output=_augment(case.inputs["clip"], [(given["op"], argument)], given.get("interpolation", ""))[0])


def _rand_augment_arguments(case: Case) -> None:
    given = case.parameters
    argument = functools.partial(rand_augment.argument_of, crop_size=given["crop_size"])
    table = [[[argument(op, m, sign) for sign in (1, -1)] for m in given["magnitudes"]] for op in given["ops"]]
    check(case, arguments=table)


def _rand_augment_config(case: Case) -> None:
    policies = [rand_augment.Policy.parse(text) for text in case.parameters["strings"]]
    rows = [[p.magnitude, p.layers, p.magnitude_std, p.increasing, p.weighted] for p in policies]
    weighted = rand_augment.Policy.parse("rand-w0")
    weights = dict(zip(weighted.names, weighted.weights, strict=True))
    compare("ops", sorted(weighted.names), sorted(case.parameters["ops"]))
    check(case, output=rows, weights=[weights[name] for name in case.parameters["ops"]])


def _render(
    clips: Any,
    size: Any,
    *,
    boxes: Any = None,
    scaled: Any = None,
    corner: Any = (0, 0),
    flip: bool = False,
    mean: Any = 0.0,
    std: Any = 1.0,
) -> tf.Tensor:
    """Renders [1, T, H, W, 3] as [1, 3, T, h, w]. By default the box is the frame, and levels become 0..1."""
    boxes = np.broadcast_to((0, 0, *clips.shape[2:4]) if boxes is None else boxes, (1, clips.shape[1], 4))
    crops = Crops(boxes, np.array([size if scaled is None else scaled]), np.array([corner]), [flip])
    return cropping.render(clips, crops, (int(size[0]), int(size[1])), mean=mean, std=std)


def _channels_last(clips: Any) -> np.ndarray:
    return np.moveaxis(clips, 1, -1)


def _resized_crop(case: Case) -> None:
    clip, given = case.inputs["clip"], case.parameters
    boxes = given.get("box") or resized_crop.moving_boxes(given["box_first"], given["box_last"], len(clip))
    check(case, output=_channels_last(_render(clip[None], given["size"], boxes=boxes))[0])


def _crop_box_size(case: Case) -> None:
    rows, ratio = case.inputs["table"], case.parameters["ratio"]
    check(case, output=[resized_crop.box_size(row[:2], row[2:3], row[3:4], ratio) for row in rows])


def _crop_box_statistics(case: Case) -> None:
    given = case.parameters
    size = given["height"], given["width"]
    boxes = resized_crop.draw_boxes(_SEED, size, _STATISTICS_DRAWS, scale=given["scale"], ratio=given["ratio"])
    check(case, output=np.mean(boxes, axis=0)[[2, 3, 0, 1]] / [*size, *size])


def _short_side_jitter(case: Case) -> None:
    clip = case.inputs["clip"]
    size = cropping.jittered_size(clip.shape[1:3], case.parameters["size"])
    check(case, output=_channels_last(_render(clip[None], size))[0])


def _in_levels(clip: np.ndarray, size: Any, **options: Any) -> np.ndarray:
    return _channels_last(_render(clip[None], size, scaled=clip.shape[1:3], std=1 / 255, **options))[0].round()


def _uniform_crop(case: Case) -> None:
    clip, side = case.inputs["clip"], case.parameters["size"]
    corner = cropping.fixed_corner(clip.shape[1:3], side, case.parameters["position"])
    check(case, output=_in_levels(clip, (side, side), corner=corner))


def _horizontal_flip(case: Case) -> None:
    clip = case.inputs["clip"]
    check(case, output=_in_levels(clip, clip.shape[1:3], flip=True))


def _erased(clips: Any, box: Any) -> np.ndarray:
    boxes = np.broadcast_to(np.array(box, np.int32), (1, clips.shape[2], 1, 4))
    return _channels_last(erasing.erase(clips, boxes, _SEED, mode="const"))[0]


def _floats(clips: np.ndarray) -> np.ndarray:
    """Turns [B, T, H, W, 3] into float32 [B, 3, T, H, W]."""
    return np.moveaxis(pixels.to_unit(clips) if clips.dtype == np.uint8 else clips, -1, 1)


def _erase(case: Case) -> None:
    clip, given = case.inputs["clip"], case.parameters
    size = erasing.box_size(clip.shape[1:3], np.array([given["area_fraction"]]), np.array([given["aspect"]]))
    check(case, output=_erased(_floats(clip[None]), [given["top"], given["left"], *size]))


def _erase_statistics(case: Case) -> None:
    given = case.parameters
    side, options = given["size"], {"probability": given["probability"], "count": given["count"]}
    boxes = erasing.draw_boxes(_SEED, (side, side), _STATISTICS_DRAWS // 4, 1, **options)
    ones = np.ones((1, 1, 1, side, side), np.float32)
    shares = np.array([1 - np.mean(erasing.erase(ones, one[None], _SEED, mode="const")) for one in np.array(boxes)])
    check(case, output=[np.mean(shares > 0), shares[shares > 0].mean()])


def _train_clip(case: Case) -> None:
    given = case.parameters
    frames = _augment(case.inputs["clip"], given["ops"], given["interpolation"], [[given["box"]]])
    size, normalization = [given["crop_size"]] * 2, {"mean": pixels.IMAGENET_MEAN, "std": pixels.IMAGENET_STD}
    clip = _render(frames, size, boxes=given["box"], flip=given["flip"], **normalization)
    check(case, output=_erased(clip, given["erase_box"] or [0, 0, 0, 0]))


def _mixup(case: Case) -> None:
    given, batch = case.parameters, _floats(case.inputs["batch"])
    size, lam = batch.shape[-2:], np.full(len(batch), given["lam"], np.float64)
    if given["center"] is None:
        mix = mixing.Mix(lam, np.zeros((len(batch), 4), np.int32))
    else:
        mix = mixing.Mix(np.ones_like(lam), mixing.box_around(size, lam, given["center"]))
    shares = mixing.own_shares(mix, size)
    targets = mixing.soft_targets(case.inputs["labels"], shares, given["num_classes"], given["smoothing"])
    check(case, output=_channels_last(mixing.mix_pixels(batch, mix)), targets=targets, lam=shares[0])


def _merge_views(case: Case) -> None:
    given = case.inputs
    metric = MultiViewAccuracy.from_model_output(label=given.pop("labels"), row=given.pop("video"), **given)
    accuracy = metric.compute()
    check(case, scores=metric.scores()["probabilities"], accuracy=[accuracy["top1"], accuracy["top5"]])


OPERATIONS: dict[str, Callable[[Case], None]] = {
    "frame_indices": _frame_indices,
    "frame_index_bounds": _frame_index_bounds,
    "resize_short_side": _resize_short_side,
    "resize_shape": _by_row(lambda height, width, side: geometry.short_side_size((height, width), side)),
    "jitter_shape": _by_row(lambda height, width, side: cropping.jittered_size((height, width), side)),
    "center_crop_offset": _by_row(lambda height, width, side: geometry.center_corner((height, width), side)),
    "test_crop_offset": _by_row(lambda long, short, crops, k: cropping.spread_offsets(long - short, crops)[k]),
    "normalize": _normalize,
    "validation_clip": functools.partial(_video_chains.synthetic, split="validation"),
    "test_views": functools.partial(_video_chains.synthetic, split="test"),
    "rand_augment_op": _rand_augment_op,
    "rand_augment_arguments": _rand_augment_arguments,
    "rand_augment_config": _rand_augment_config,
    "resized_crop": _resized_crop,
    "resized_crop_shift": _resized_crop,
    "crop_box_size": _crop_box_size,
    "crop_box_statistics": _crop_box_statistics,
    "short_side_jitter": _short_side_jitter,
    "uniform_crop": _uniform_crop,
    "horizontal_flip": _horizontal_flip,
    "erase": _erase,
    "erase_statistics": _erase_statistics,
    "train_clip": _train_clip,
    "mixup": _mixup,
    "merge_views": _merge_views,
    "real_validation": functools.partial(_video_chains.real, split="validation"),
    "real_test": functools.partial(_video_chains.real, split="test"),
    "real_decode": _video_chains.real_decode,
}
