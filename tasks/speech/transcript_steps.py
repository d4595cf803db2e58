"""The steps that turn a row's transcript into `labels`: tokens for a decoder, or characters for CTC."""

import functools
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import seqio
import tensorflow as tf

from mmpre.core import steps
from mmpre.core.features import IGNORED_LABEL, FeatureInfo, Features
from mmpre.core.kernels import kernel
from mmpre.core.plans import AudioPlan
from mmpre.core.rejection import Rejection, error_of, reject
from mmpre.core.setting_checks import check_counts
from mmpre.core.steps import Example, fingerprinted, step
from mmpre.errors import ConfigError, check_choice, shorten
from mmpre.ops.text.vocabularies import build_vocabulary, vocabulary_from
from mmpre.preprocessors.descriptions import Settings

from . import prefixes
from .alphabets import alphabet_from, build_alphabet
from .transcripts import read_transcripts

steps.source(read_transcripts)

_ERROR = tf.TensorSpec([], tf.string)
_logger = logging.getLogger("mmpre")
_warned: set[str] = set()


def _warn_once(subject: str, message: str, *values: Any) -> None:
    if subject not in _warned:
        _warned.add(subject)
        _logger.warning(message, *values)


def _checked_text(example: Example, *, needed: bool) -> tuple[Example, tf.Tensor]:
    text = example["transcript_text"]
    if needed:
        message = "it has no transcript, which training needs. Add one, or if nothing is said, set ALLOW_EMPTY = True."
        example = reject(example, text == "", message, kind="bad_text")
    if "transcript_seconds" in example:
        start = tf.where(tf.math.is_nan(example["start_seconds"]), tf.constant(0, tf.float64), example["start_seconds"])
        seconds = example["end_seconds"] - start
        is_whole = tf.math.is_nan(seconds) | (tf.abs(seconds - example["transcript_seconds"]) < 1e-3)
        message = "it was cut into windows, which its transcript does not fit. Leave out recipe.window_seconds."
        example = reject(example, (text != "") & ~is_whole, message, kind="bad_range")
    return example, text


def _labels(ids: Sequence[int], length: int, error: str = "") -> tuple[np.ndarray, str]:
    labels = np.full(length, IGNORED_LABEL, np.int64)
    if len(ids) > length:
        cause = f"its transcript takes {len(ids)} tokens, more than the {length} allowed."
        remedy = "Split the row, or if the model takes more, raise SEQUENCE_LENGTH."
        return labels, Rejection("too_large", "", cause, remedy).encode()
    labels[: len(ids)] = ids
    return labels, error


def _vocabulary(name: str | None) -> Any:
    return seqio.ByteVocabulary() if name is None else build_vocabulary(name, image_tokens=False)


@kernel("tokenize_transcript")
def _tokenize(
    error: str, description: str, text: str, language: str, task: str, multilingual: bool, empty: bool, length: int
) -> tuple[np.ndarray, str]:
    if error or not (text or empty):
        return _labels([], length, error)
    vocabulary = vocabulary_from(description) if description else _vocabulary(None)
    is_whisper = prefixes.is_whisper(getattr(vocabulary, "pretrained", None))
    prefix = prefixes.prefix(vocabulary, language, task, multilingual=multilingual) if is_whisper else []
    if prefix is None:
        cause = f"its language is {shorten(language, 40)!r}, which this model does not know."
        remedy = "Write a code such as en, or a name." if multilingual else "Choose a multilingual checkpoint."
        return _labels([], length, Rejection("bad_text", "", cause, remedy).encode())
    return _labels([*prefix, *vocabulary.encode(text), vocabulary.eos_id], length)


def _describe_tokens(_: Features, settings: Settings) -> Features:
    return {"labels": FeatureInfo("tokens", vocabulary=functools.partial(_vocabulary, settings["tokenizer"]))}


@step("plan", describe=_describe_tokens)
@fingerprinted(tokenizer=lambda name: "bytes" if name is None else _vocabulary(name).fingerprint)
def tokenize_transcript(
    example: Example,
    *,
    training: bool,
    tokenizer: str | None = None,
    length: int = 448,
    language: str | None = None,
    task: str | None = None,
    multilingual: bool = True,
    allow_empty: bool = False,
) -> Example:
    """Adds `labels`, int64 [length]: the transcript's tokens and the end token, padded with -100.

    With Whisper's tokenizer, the tokens of the language and the task and `<|notimestamps|>` come first. The start token
    is left out, as the model adds it. In evaluation, a row without a transcript gets -100 throughout.

    Args:
        example: A row of `read_transcripts`.
        training: Supplied.
        tokenizer: "hf:NAME" or another name that `build_vocabulary` knows. None gives a token for each byte of UTF-8,
            as `seqio.ByteVocabulary` does.
        length: A transcript that needs more makes the row bad.
        language: For Whisper, the language of the rows that name none: a code, or its English name.
        task: For Whisper, "transcribe", or "translate" if the text is an English translation. By default it is
            "transcribe" where the language is known.
        multilingual: False for a Whisper model that knows only English, and so takes no language or task token.
        allow_empty: Whether an empty transcript means that nothing is said. Otherwise training rejects it.
    """
    check_counts(length=length)
    vocabulary = _vocabulary(tokenizer)
    if prefixes.is_whisper(getattr(vocabulary, "pretrained", None)):
        prefixes.check_task(task, multilingual=multilingual)
        if prefixes.prefix(vocabulary, language or "", task or "", multilingual=multilingual) is None:
            known = "a code such as 'en'" if multilingual else "'en', the only language of this model"
            raise ConfigError(f"{tokenizer} has no token for the language {language!r}. Set LANGUAGE to {known}.")
        if training and multilingual and not language and "spoken_language" not in example:
            message = "The labels name no language, as the rows have none. Add a `language` column, or set LANGUAGE."
            _warn_once(f"language of {tokenizer}", message)
    elif language or task:
        raise ConfigError(
            "Only Whisper's tokenizer has tokens for LANGUAGE and TASK. Leave them out, or set TOKENIZER."
        )
    example, text = _checked_text(example, needed=training and not allow_empty)
    spoken = example.get("spoken_language", "")
    labels, error = _tokenize(
        *(error_of(example), getattr(vocabulary, "description", ""), text),
        *(tf.where(spoken == "", language or "", spoken), task or "", multilingual, allow_empty, length),
        returns=[tf.TensorSpec([length], tf.int64), _ERROR],
    )
    return {**example, "labels": labels, "error": error}


@kernel("spell_transcript")
def _spell(
    error: str, description: str, text: str, normalize: bool, on_unknown: str, frames: int, length: int
) -> tuple[np.ndarray, str]:
    if error:
        return _labels([], length, error)
    alphabet = alphabet_from(description)
    spelled = alphabet.normalize(text) if normalize else text
    if spelled != text:
        message = "Transcripts are written in the alphabet's own case and punctuation: %r becomes %r."
        _warn_once(description, message, shorten(text, 60), shorten(spelled, 60))
    if on_unknown == "reject" and (missing := alphabet.missing(spelled)):
        cause = f"its transcript has {', '.join(map(repr, missing[:8]))}, which the alphabet lacks."
        remedy = (
            "Write it out in the alphabet's letters, set TOKENIZER to one that has it, or set ON_UNKNOWN = 'token'."
        )
        return _labels([], length, Rejection("bad_text", "", cause, remedy).encode())
    ids = alphabet.encode(spelled)
    needed = len(ids) + sum(left == right for left, right in itertools.pairwise(ids))  # A blank parts a double letter.
    if frames < max(needed, 1):
        cause = f"its audio gives the model {max(frames, 0)} frames, but its transcript needs {max(needed, 1)}."
        return _labels([], length, Rejection("too_short", "", cause, "Correct its text or its time range.").encode())
    return _labels(ids, length)


def _describe_characters(_: Features, settings: Settings) -> Features:
    return {"labels": FeatureInfo("tokens", vocabulary=functools.partial(build_alphabet, settings["tokenizer"]))}


@step("plan", describe=_describe_characters)
@fingerprinted(tokenizer=lambda name: repr(build_alphabet(name)))
def spell_transcript(
    example: Example,
    *,
    training: bool,
    tokenizer: str | None = None,
    length: int = 1024,
    normalize: bool = True,
    on_unknown: str = "reject",
    allow_empty: bool = False,
    frame_samples: int = 400,
    hop_samples: int = 320,
    key: str = "audio",
) -> Example:
    """Adds `labels`, int64 [length]: the transcript's characters for a CTC loss, padded with -100.

    A row is bad if its audio has too few frames for its text, as its loss would be infinite.

    Args:
        example: A row of `read_transcripts`, with the plan of its audio.
        training: Supplied.
        tokenizer: "hf:NAME", or a vocab.json that gives each character's id, with `<pad>` or `[PAD]` as the blank and
            `|` as the space. None gives the blank, `<unk>`, the space, the apostrophe, and a to z.
        length: A transcript that needs more makes the row bad.
        normalize: Whether to change a letter to the case that the alphabet has, and to drop punctuation that it lacks.
        on_unknown: For any other character that it lacks, "reject" makes the row bad, and "token" writes `<unk>`.
        allow_empty: Whether an empty transcript means that nothing is said. Otherwise training rejects it.
        frame_samples: How many samples one of the model's frames takes in. The default is wav2vec 2.0's.
        hop_samples: From one of those frames to the next.
        key: The audio.
    """
    check_counts(length=length, frame_samples=frame_samples, hop_samples=hop_samples)
    check_choice("on_unknown", on_unknown, ("reject", "token"))
    alphabet = build_alphabet(tokenizer)
    if on_unknown == "token" and alphabet.unk_id is None:
        raise ConfigError(f"{tokenizer} has no token for unknown characters. Add <unk>, or leave ON_UNKNOWN out.")
    example, text = _checked_text(example, needed=training and not allow_empty)
    frames = (AudioPlan(example, key).unpadded_length - frame_samples) // hop_samples + 1
    labels, error = _spell(
        *(error_of(example), alphabet.description, text, normalize, on_unknown, frames, length),
        returns=[tf.TensorSpec([length], tf.int64), _ERROR],
    )
    return {**example, "labels": labels, "error": error}
