"""The audio-visual cases about time: indices, offsets and segments. Plans are made by the product's steps."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.rejection import error_of
from mmpre.core.steps import Example
from mmpre.errors import ConfigError
from mmpre.ops import rates, timing
from mmpre.ops.arithmetic import as_float64
from mmpre.tasks.av_sync import offsets
from mmpre.tasks.av_sync.offset_steps import crop_for_syncability, crop_with_offset, crop_without_offset, trim_streams
from mmpre.tasks.av_sync.segment_steps import plan_segments
from mmpre.tasks.av_sync.segments import Segments
from tools.reference import Case, Mismatch, compare

Values = dict[str, Any]

_WHOLE_NUMBERS = {"n_frames", "n_samples", "sample_rate", "n_segments", "segment_frames", "grid_size", "pick", "jitter"}
_WHOLE_NUMBERS |= {"first_frame", "audio_start", "audio_len", "height", "width", "crop_height", "crop_width"}


class Refused(Exception):
    """A step marked the example as a bad row."""


def check(case: Case, role: str, got: Any, expected: Any) -> None:
    """Compares one result under the case's tolerance."""
    tolerance = case.fields.get("tolerance", {})
    tolerance = tolerance.get("per_output", {}).get(role, tolerance)
    limits = {name: tolerance[name] for name in ("atol", "rtol") if name in tolerance}
    compare(role, got, expected, **limits, mean_atol=tolerance.get("mean_abs"))


def renamed(values: Mapping[str, Any], **ours: str) -> Values:
    """Returns those of a case's values that it has, under our names. Arguments read our_name="their_name"."""
    return {name: values[theirs] for name, theirs in ours.items() if theirs in values}


def by_row(call: Callable[[Values], Values]) -> Callable[[Case], None]:
    """Makes an operation of a function from parameters and draws to named results. It runs once per row of a table."""

    @functools.wraps(call)
    def operation(case: Case) -> None:
        draws, expected = case.fields.get("draws", {}), case.expected
        if "columns" not in case.fields:
            results = call(case.parameters | draws)
            for role, value in (
                expected | {name: draws[name] for name in draws if name[-3:] in ("_lo", "_hi")}
            ).items():
                check(case, role, results[role], value)
            return
        columns = case.fields["columns"]
        for number, row in enumerate(case.inputs["rows"].tolist()):
            cells = {n: int(x) if n in _WHOLE_NUMBERS else x for n, x in zip(columns["inputs"], row, strict=True)}
            wanted = {role: values[number] for role, values in expected.items()}
            try:
                _check_row(case, functools.partial(call, case.parameters | draws | cells), wanted)
            except (Mismatch, Refused) as error:
                raise Mismatch(f"row {number}, {cells}: {error}") from error

    return operation


def _check_row(case: Case, call: Callable[[], Values], wanted: Values) -> None:
    if np.isnan(wanted["rows"]).all():
        with contextlib.suppress(Refused, ConfigError):
            call()
            raise Mismatch("the call should have been refused")
        return
    results = call()
    results["rows"] = [float(results[name]) for name in case.fields["columns"]["expected"]]
    for role, value in wanted.items():
        check(case, role, results[role], value)


@contextlib.contextmanager
def fixed_draws(draws: Mapping[str, Any]) -> Iterator[Values]:
    """Makes the steps draw a case's values. Yields a dict that receives the bounds of each integer draw."""
    bounds: Values = {"jitter_lo": 0, "jitter_hi": 0}
    integers = [name for name in ("first_frame", "jitter") if name in draws]  # In the order that steps draw them.

    def integer(seed: Any, low: Any, high: Any) -> tf.Tensor:
        name = integers.pop(0) if integers else "jitter"
        bounds.update({f"{name}_lo": low, f"{name}_hi": high})
        return tf.constant(draws.get(name, 0))

    def choice(seed: Any, choices: Any) -> tf.Tensor:
        return as_float64(float(choices[min(draws.get("pick", 0), len(choices) - 1)]))

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(seeds, "integer", integer))
        stack.enter_context(mock.patch.object(offsets, "draw_choice", choice))
        for module, function, name, convert in (
            (offsets, "draw_offset", "drawn_offset", as_float64),
            (seeds, "uniform", "start_u", as_float64),
            (seeds, "coin", "syncable", lambda value: tf.constant(bool(value))),
        ):
            if name in draws:
                stack.enter_context(mock.patch.object(module, function, return_value=convert(draws[name])))
        yield bounds


def _plan(values: Values) -> Example:
    """Returns what `probe_clip` would for a clip of the case's lengths, with the case's offset and start in its row."""
    row = renamed(values, offset_sec="offset", vstart_sec="start", oos_target="oos_target")
    return {
        **{name: as_float64(value) for name, value in row.items()},
        "frames": tf.range(values["n_frames"]),
        "sound": tf.zeros([values["n_samples"], 0], tf.uint8),
        "audio_start": tf.constant(0, tf.int64),
    }


def run_step(step: Any, example: Example, split: str = "train", **settings: Any) -> Example:
    """Runs a step on one example. Raises Refused if it rejects the example."""
    example = step(example, split=split, seed=np.zeros(2, np.int64), **settings)
    if error := error_of(example).numpy():
        raise Refused(error.decode())
    return example


def _run(step: Any, plan: Example, values: Values, split: str, **settings: Any) -> Example:
    return run_step(step, plan, split, fps=values["fps"], sample_rate=values["sample_rate"], **settings)


def _extreme_seconds(values: Values) -> float | None:
    if not (extreme := values.get("extreme")):
        return None
    return Segments(extreme["segment_frames"], extreme["n_segments"], extreme["step"], extreme["fps"], 1).span_seconds


def _grid(values: Values) -> np.ndarray:
    return offsets.class_grid(values["max_offset"], values["grid_size"], extreme_seconds=_extreme_seconds(values))


def _segments(plan: Example, values: Values) -> Values:
    count = None if values.get("n_segments") in (None, -1) else values["n_segments"]
    settings = renamed(values, frames="segment_frames", stride="step", jitter_seconds="jitter_seconds")
    with fixed_draws(values) as bounds:
        random = values.get("random_start", False)
        plan = _run(plan_segments, plan, values, "train", count=count, random=random, **settings)
    frames = plan["frames"].numpy()[plan["segment_frames"]]
    samples = plan["audio_start"].numpy() + plan["segment_samples"].numpy()
    ranges = {"video_ranges": frames[:, [0, -1]] + [0, 1], "audio_ranges": samples[:, [0, -1]] + [0, 1]}
    return {**bounds, **ranges, "n_segments": len(frames)}


def _window(step: Any, values: Values, split: str, **settings: Any) -> Values:
    with fixed_draws(values) as bounds:
        plan = _run(step, _plan(values), values, split, **renamed(values, jitter_seconds="jitter_seconds"), **settings)
    results = {
        **bounds,
        **renamed(plan, offset="offset_seconds", start="video_start_seconds", label="offset_label"),
        **renamed(
            plan, syncable="syncable", jitter="jitter_samples", oos_target="out_of_sync", **{"class": "offset_class"}
        ),
        "video_start": plan["frames"][0],
        "video_len": len(plan["frames"]),
        "audio_start": plan["audio_start"],
        "audio_len": len(plan["sound"]),
    }
    if "then_segments" in values:
        results = (
            _segments(plan, renamed(values, fps="fps", sample_rate="sample_rate") | values["then_segments"]) | results
        )
    return results


def offset_crop(values: Values) -> Values:
    length = renamed(values, seconds="crop_seconds")
    if not values.get("do_offset", True):
        return _window(crop_without_offset, values, "train" if "first_frame" in values else "test", **length)
    settings = renamed(
        values,
        max_offset_seconds="max_offset",
        num_classes="grid_size",
        mode="mode",
        out_of_sync_probability="prob_oos",
    )
    settings |= {"extreme_offset_seconds": _extreme_seconds(values), "fixed_offsets": True}
    return _window(crop_with_offset, values, "train", **length, **settings)


def syncability_crop(values: Values) -> Values:
    grid = renamed(values, max_offset_seconds="max_offset", num_classes="grid_size")
    run = renamed(values, segment_frames="segment_frames", num_segments="n_segments", segment_stride="step")
    return _window(crop_for_syncability, values, "train", fixed_offsets=True, **grid, **run)


def trim(values: Values) -> Values:
    plan = _run(trim_streams, _plan(values), values, "test", **renamed(values, max_seconds="max_seconds"))
    return {"n_frames": len(plan["frames"]), "n_samples": len(plan["sound"])}


def quantize_offset(values: Values) -> Values:
    return dict(zip(("class", "label"), offsets.quantize_offset(values["offset"], _grid(values)), strict=True))


def audio_jitter(values: Values) -> Values:
    settings = renamed(values, window_samples="audio_len", sample_rate="sample_rate", max_seconds="jitter_seconds")
    low, high = timing.jitter_range(values["audio_start"], values["n_samples"], **settings)
    return {"jitter_lo": low, "jitter_hi": high}


def resample_video(values: Values) -> Values:
    return {"indices": rates.resampled_frames(values["n_frames"], fps=values["fps"], new_fps=values["new_fps"])}


OPERATIONS = {
    "to_index": by_row(lambda values: {"index": timing.to_index(values["seconds"], values["rate"])}),
    "inverse": by_row(lambda values: {"seconds": timing.to_seconds(values["index"], values["rate"])}),
    "trim_streams": by_row(trim),
    "class_grid": by_row(lambda values: {"grid": _grid(values)}),
    "quantize_offset": by_row(quantize_offset),
    "audio_jitter": by_row(audio_jitter),
    "resample_video": by_row(resample_video),
    "offset_crop": by_row(offset_crop),
    "syncability_crop": by_row(syncability_crop),
    "segment": by_row(lambda values: _segments(_plan(values), values)),
}
