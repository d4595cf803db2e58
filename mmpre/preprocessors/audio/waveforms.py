"""The steps that read a waveform, from an audio file or from the track of a video: probe, crop, decode, scale."""

import tensorflow as tf

from mmpre.core import seeds
from mmpre.core.features import Features, Opening, changed
from mmpre.core.plans import AudioPlan
from mmpre.core.rejection import error_of, reject
from mmpre.core.setting_checks import check_counts, check_limit, check_numbers
from mmpre.core.steps import Example, step
from mmpre.errors import check_choice
from mmpre.ops import decoding, timing
from mmpre.ops.audio import levels
from mmpre.preprocessors.columns import file_in, time_range
from mmpre.preprocessors.descriptions import Settings, opened, sets
from mmpre.preprocessors.expectations import SAMPLE_RATE


def _describe_probe(features: Features, settings: Settings) -> Features:
    rate = settings["sample_rate"]
    features = {**features, **opened(features, settings["column"], Opening("probe_audio", sample_rate=rate))}
    return {**features, **changed(features, settings["key"], "audio", rate=rate, column=settings["column"])}


@step("plan", describe=_describe_probe)
def probe_audio(
    example: Example, *, sample_rate: int = SAMPLE_RATE, column: str = "path", key: str = "audio"
) -> Example:
    """Reads the index of the file in `column`, and plans all its audio, or the row's time range, at `sample_rate`.

    The file may be audio or video. Give later steps the same rate.
    """
    check_counts(sample_rate=sample_rate)
    path = file_in(example, column, key)
    first, length, error = decoding.probe_audio(
        path, error_of(example), rate=sample_rate, **time_range(example, column)
    )
    plan = AudioPlan({**example, "error": error}, key)
    return plan.start(path, first_sample=first, length=length, sample_rate=sample_rate)


def _mask_of(settings: Settings) -> str:
    return AudioPlan({}, settings["key"]).mask_key if settings["on_short"] == "pad" else ""


@step("plan", describe=sets("audio", mask=_mask_of))
def crop_audio(
    example: Example,
    *,
    seed: tf.Tensor,
    training: bool,
    seconds: float = 10.0,
    position: str | None = None,
    on_short: str = "pad",
    on_long: str = "crop",
    sample_rate: int = SAMPLE_RATE,
    key: str = "audio",
) -> Example:
    """Plans a window of `seconds`.

    The mask follows the last axis: after `mel_spectrogram` it has one value for each spectrum.

    Args:
        example: With the plan of some audio.
        seed: Supplied.
        training: Supplied.
        position: "start", "center" or "random". By default it is random in training, and else central.
        on_short: "pad" appends zeros, and adds `{key}_mask`, which is false on them. "reject" makes the row bad.
        on_long: "crop", or "reject" where all the audio is needed, as for a transcript.
        sample_rate: The plan's sample rate.
        key: The audio.
    """
    position = position or ("random" if training else "center")
    check_choice("position", position, ("start", "center", "random"))
    check_choice("on_short", on_short, ("pad", "reject"))
    check_choice("on_long", on_long, ("crop", "reject"))
    check_counts(sample_rate=sample_rate)
    check_numbers(1 / sample_rate, seconds=seconds)
    check_limit("example_bytes", 4 * seconds * sample_rate, f"the size in bytes of {seconds:g} s of audio")
    plan, length = AudioPlan(example, key), round(seconds * sample_rate)
    example, found = plan.expect_sample_rate(sample_rate), tf.convert_to_tensor(plan.unpadded_length)
    times = (timing.to_seconds(found, sample_rate), seconds)
    if on_short == "reject":
        message = "its audio lasts {} s, less than the window of {} s. Remove the row, or shorten crop_audio.seconds."
        example = reject(example, found < length, message, *times, kind="too_short")
    if on_long == "reject":
        message = (
            "its audio lasts {} s, more than the window of {} s. Split the row into shorter time ranges, or if the "
            "model takes more, raise crop_audio.seconds."
        )
        example = reject(example, found > length, message, *times, kind="too_large")
    spare = tf.maximum(found - length, 0)
    start = seeds.integer(seed, 0, spare) if position == "random" else {"start": 0, "center": spare // 2}[position]
    return AudioPlan(example, key).crop(start, length, pad=on_short == "pad")


@step("decode")
def decode_audio(example: Example, *, key: str = "audio") -> Example:
    """Decodes the planned audio: mono float32 [samples]."""
    plan = AudioPlan(example, key)
    return plan.decoded(*decoding.decode_audio(plan, error_of(example)))


@step("tensor")
def standardize_audio(example: Example, *, key: str = "audio") -> Example:
    """Gives the waveform `key` a mean of 0 and a variance of 1, as for wav2vec 2.0. Padding is left out, as 0."""
    plan = AudioPlan(example, key)
    count = tf.reduce_sum(tf.cast(example[plan.mask_key], tf.int32)) if plan.is_padded else tf.shape(example[key])[-1]
    return {**example, key: levels.standardize(example[key], count)}


@step("tensor")
def as_attention_mask(example: Example, *, key: str = "audio") -> Example:
    """Adds `attention_mask`, int32: the mask of the padded audio `key`, as transformers' models take it."""
    return {**example, "attention_mask": tf.cast(example[AudioPlan(example, key).mask_key], tf.int32)}
