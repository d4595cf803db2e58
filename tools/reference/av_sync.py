"""Synchformer's cases. They hold video as [..., T, C, H, W], and mmpre has channels last until it finishes them."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.steps import Example
from mmpre.ops.audio import effects
from mmpre.ops.image import color, geometry
from mmpre.preprocessors.audio import effects as effect_steps
from mmpre.preprocessors.audio import spectrograms
from mmpre.preprocessors.video import color as color_steps
from mmpre.preprocessors.video import framing, streams
from mmpre.tasks.av_sync import frame_steps
from tools.reference import Case, _av_recipes, _av_time, compare
from tools.reference._av_time import Values, by_row, check, renamed, run_step


@contextlib.contextmanager
def _drawing(module: Any, function: str, value: Any) -> Iterator[None]:
    """Makes one of the product's draws give a case's value, if it has one."""
    with contextlib.nullcontext() if value is None else mock.patch.object(module, function, return_value=value):
        yield


def _coins(values: Any, shape: Any) -> contextlib.AbstractContextManager[None]:
    return _drawing(seeds, "coin", None if values is None else tf.constant(np.reshape(values, shape), tf.bool))


def _example(case: Case) -> Example:
    inputs = case.inputs
    if "video" in inputs:
        inputs["video"] = np.moveaxis(inputs["video"], -3, -1)
    return {role: tf.constant(values) for role, values in inputs.items()}


def on_streams(call: Callable[[Example, Values], Example]) -> Callable[[Case], None]:
    """Makes an operation of a function that takes the case's streams, and its parameters and draws."""

    def operation(case: Case) -> None:
        results = call(_example(case), case.parameters | case.fields.get("draws", {}))
        for role, expected in case.expected.items():
            got = np.moveaxis(results[role], -1, -3) if role == "video" else results[role].numpy()
            compare(f"{role}'s dtype", got.dtype.name, expected.dtype.name)
            check(case, role, got, expected)

    return operation


def without_autograph(step: Any, **names: str) -> Callable[[Case], None]:
    """Makes an operation of a step that draws nothing. Arguments read our_setting="their_parameter"."""
    return on_streams(lambda example, values: step(example, **renamed(values, **names)))


def _plan_crop(height: int, width: int, values: Values) -> Example:
    plan = {"picture": tf.zeros([height, width, 0], tf.uint8), "flipped": tf.constant(False)}
    corner = tf.constant([values["top"], values["left"]]) if "top" in values else None
    settings = renamed(values, size="size", zoom_size="smaller_size")
    with _drawing(geometry, "random_corner", corner), _coins(values.get("upscale", False), []):
        return run_step(frame_steps.crop_or_zoom, plan, zoom_probability=0.5, random=corner is not None, **settings)


def _crop(example: Example, values: Values) -> Example:
    """Cuts out the planned box, which in a recipe the decoder does."""
    plan = _plan_crop(example["video"].shape[-3], example["video"].shape[-2], values)
    (top, left), (height, width, _) = plan["corner"], plan["picture"].shape
    return frame_steps.enlarge_zoom(
        {**plan, "video": example["video"][..., top : top + height, left : left + width, :]}
    )


def _corner(values: Values) -> Values:
    plan = _plan_crop(values["height"], values["width"], {"size": [values["crop_height"], values["crop_width"]]})
    return dict(zip(("top", "left"), plan["corner"], strict=True))


def spatial_crop(case: Case) -> None:
    (by_row(_corner) if "columns" in case.fields else on_streams(_crop))(case)


def _color_draws(values: Values, shape: Any) -> contextlib.AbstractContextManager[None]:
    jitters = [jitter or {"order": []} for jitter in values["jitter"]]
    orders = [[color.ADJUSTMENTS.index(name) for name in jitter["order"]] for jitter in jitters]
    draws = color.ColorDraws(
        order=np.reshape([(order + [color.SKIP] * 4)[:4] for order in orders], [*shape, 4]),
        amounts=np.reshape([[jitter.get(name, 0.0) for name in color.ADJUSTMENTS] for jitter in jitters], [*shape, 4]),
        gray=np.reshape(values.get("gray", [False] * len(jitters)), shape),
    )
    return _drawing(color, "draw_distortion", draws)


def color_distortion(example: Example, values: Values) -> Example:
    with _color_draws(values, example["video"].shape[:-4]):
        return run_step(color_steps.distort_color, example, jitter_probability=0.5, gray_probability=0.5)


def framewise_jitter(example: Example, values: Values) -> Example:
    with _color_draws(values, example["video"].shape[:-3]):
        return run_step(color_steps.jitter_color_per_frame, example)


def flip(example: Example, values: Values) -> Example:
    with _coins(values["flip"], example["video"].shape[:-4]):
        return run_step(frame_steps.flip_segments, example)


def effect(step: Any, **names: str) -> Callable[[Example, Values], Example]:
    """Runs a sound effect on the segments that the case draws, or else on all."""

    def call(example: Example, values: Values) -> Example:
        chosen, audio = values.get("apply"), example["audio"]
        noise = example.get("noise")
        if noise is not None:
            noise = tf.reshape(noise, [-1, audio.shape[-1]])
            noise = noise[np.array(chosen)] if chosen and len(chosen) == len(noise) else noise
        with _coins(chosen, audio.shape[:-1]), _drawing(effects, "draw_noise", noise):
            return run_step(step, example, probability=1.0, **renamed(values, **names))

    return call


def pitch_shift(case: Case) -> None:
    """Waveforms differ from SoX's, so the case states what to measure."""
    example, rate, tolerance = _example(case), case.parameters["sample_rate"], case.fields["tolerance"]
    shift = effect(effect_steps.shift_pitch, cents="cents", sample_rate="sample_rate")
    got, expected = shift(example, case.parameters)["audio"].numpy().astype(np.float64), case.fields["measures"]
    compare("length", got.shape, example["audio"].shape.as_list())
    middle = got[len(got) // 4 : 3 * len(got) // 4]
    peak_hz = np.abs(np.fft.rfft(middle * np.hanning(len(middle)), 2**17)).argmax() * rate / 2**17
    compare("peak_hz", peak_hz, expected["peak_hz"], rtol=tolerance["peak_rel"])
    compare("rms_db", 10 * np.log10(np.mean(middle**2)), 20 * np.log10(expected["rms"]), atol=tolerance["rms_db"])
    centroid = np.average(np.arange(len(got)) / rate, weights=got**2)
    compare("centroid_sec", centroid, expected["centroid_sec"], atol=tolerance["centroid_sec"])


def permute(case: Case) -> None:
    """Patterns name the case's own axes, so nothing is moved first."""
    permuted = streams.permute_streams({role: tf.constant(x) for role, x in case.inputs.items()}, **case.parameters)
    for role, expected in case.expected.items():
        check(case, role, permuted[role], expected)


def audio_front_end(example: Example, values: Values) -> Example:
    example = spectrograms.mel_spectrogram(example, fft_samples=1024, window_samples=400, hop_samples=160)
    return spectrograms.normalize_audio(spectrograms.pad_audio(spectrograms.log_audio(example)))


OPERATIONS = {
    **_av_time.OPERATIONS,
    "identity": without_autograph(streams.do_nothing),
    "spatial_crop": spatial_crop,
    "crop_or_upscale": on_streams(_crop),
    "resize": without_autograph(framing.resize_video, size="size", antialias="antialias"),
    "letterbox": without_autograph(framing.letterbox_video, size="size", antialias="antialias"),
    "color_distortion": on_streams(color_distortion),
    "framewise_jitter": on_streams(framewise_jitter),
    "flip": on_streams(flip),
    "to_unit": without_autograph(streams.video_to_unit, dtype="dtype"),
    "normalize_video": without_autograph(streams.normalize_video, mean="mean", std="std"),
    "volume": on_streams(effect(effect_steps.change_volume, gain="gain", unit="gain_type")),
    "lowpass": on_streams(effect(effect_steps.lowpass_audio, cutoff_hz="cutoff", q="q", sample_rate="sample_rate")),
    "noise": on_streams(effect(effect_steps.add_audio_noise, amplitude="amplitude")),
    "reverb": on_streams(effect(effect_steps.add_reverb, sample_rate="sample_rate")),
    "pitch_shift": pitch_shift,
    "resample_audio": without_autograph(streams.resample_audio, sample_rate="sample_rate", new_rate="new_rate"),
    "conform": without_autograph(
        streams.conform_streams,
        fps="fps",
        new_fps="new_fps",
        sample_rate="sample_rate",
        new_rate="new_rate",
        size="size",
    ),
    "mel": without_autograph(
        spectrograms.mel_spectrogram,
        sample_rate="sample_rate",
        fft_samples="n_fft",
        window_samples="win_length",
        hop_samples="hop_length",
        num_bands="n_mels",
        min_hz="f_min",
        max_hz="f_max",
        power="power",
    ),
    "log": without_autograph(spectrograms.log_audio, epsilon="eps"),
    "pad_or_truncate": without_autograph(spectrograms.pad_audio, length="length", mode="mode", value="value"),
    "normalize_audio": without_autograph(spectrograms.normalize_audio, mean="mean", std="std"),
    "permute": permute,
    "audio_front_end": on_streams(audio_front_end),
    "recipe": _av_recipes.recipe,
}
