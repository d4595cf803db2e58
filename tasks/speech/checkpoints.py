"""Checkpoints of Whisper, wav2vec 2.0 and the Audio Spectrogram Transformer, as settings of the family's recipes."""

import math
from typing import Any

import numpy as np

from mmpre.checkpoints.checkpoint import Checkpoint, Settings
from mmpre.checkpoints.processors import ParityRow, Processor, Reference, gin_text
from mmpre.errors import ConfigError
from mmpre.media.opener import open_clip

from . import prefixes
from .alphabets import build_alphabet

Macros = dict[str, Any]

_WHISPER, _WAV2VEC2, _AST = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor", "ASTFeatureExtractor"
_WHOLE = {"WhisperProcessor": _WHISPER, "Wav2Vec2Processor": _WAV2VEC2, "Wav2Vec2ProcessorWithLM": _WAV2VEC2}
_LIKE_WAV2VEC2 = "data2vec-audio hubert sew sew-d unispeech unispeech-sat wav2vec2 wav2vec2-conformer wavlm"
_EXTRACTORS = {"whisper": _WHISPER, "audio-spectrogram-transformer": _AST}
_EXTRACTORS |= dict.fromkeys(_LIKE_WAV2VEC2.split(), _WAV2VEC2)
_ENGLISH_ONLY_VOCABULARY = 51864


def _extractor_of(checkpoint: Checkpoint) -> str:
    model_type = checkpoint.config.get("model_type")
    usual = _EXTRACTORS.get(model_type) if model_type else _WHOLE.get(checkpoint.processor_class)
    name = checkpoint.part_class("feature_extractor") or usual
    if name not in _EXTRACTORS.values() or (model_type and name != usual):
        raise ConfigError(
            f"{checkpoint.name} is a {model_type} model with a {name}, which mmpre does not support. Of the models for "
            f"audio it supports {', '.join(_EXTRACTORS)}, each with its usual feature extractor."
        )
    return str(name)


def _transcribes(checkpoint: Checkpoint) -> bool:
    """Goes by the model's head, and without one by whether it has a vocabulary."""
    extractor, heads = _extractor_of(checkpoint), " ".join(checkpoint.config.get("architectures") or ())
    if "FrameClassification" in heads:
        raise ConfigError(f"{checkpoint.name} takes a label for each frame, which mmpre does not support.")
    if extractor == _AST or "Classification" in heads or "XVector" in heads:
        return False
    return extractor == _WHISPER or "ForCTC" in heads or checkpoint.path("vocab.json") is not None


def _whisper(settings: Settings) -> Macros:
    settings.ignore("mel_filters", "n_samples", "nb_max_frames")  # The extractor works these out anew.
    settings.require("dither", 0)
    return {
        "SECONDS": settings.get("chunk_length", 30),
        "NUM_BANDS": settings.get("feature_size", 80),
        "mel_spectrogram.fft_samples": settings.get("n_fft", 400),
        "mel_spectrogram.hop_samples": settings.get("hop_length", 160),
    }


def _ast(settings: Settings) -> Macros:
    settings.ignore("feature_size", "return_attention_mask", "mel_filters", "window")
    rate, frames = settings.require("sampling_rate", 16000), settings.get("max_length", 1024)
    mean, std = settings.get("mean", -4.2677393), settings.get("std", 4.5689974)
    mean, std = (mean, std) if settings.get("do_normalize", True) else (0.0, 0.5)
    seconds = (400 + (frames - 1) * 160) / rate
    return {"SECONDS": seconds, "NUM_BANDS": settings.get("num_mel_bins", 128), "MEAN": mean, "STD": std}


def _is_multilingual(checkpoint: Checkpoint) -> bool:
    by_size = checkpoint.config.get("vocab_size") != _ENGLISH_ONLY_VOCABULARY
    return bool(checkpoint.json("generation_config.json").get("is_multilingual", by_size))


def _whisper_text(checkpoint: Checkpoint) -> Macros:
    saved = Settings(checkpoint.name, "tokenizer_config.json", checkpoint.json("tokenizer_config.json"))
    saved.require("predict_timestamps", False)
    multilingual = _is_multilingual(checkpoint)
    return {
        "TOKENIZER": checkpoint.name,
        "SEQUENCE_LENGTH": checkpoint.config.get("max_target_positions", 448),
        "LANGUAGE": saved.get("language") if multilingual else None,
        "TASK": saved.get("task") if multilingual else None,
        "tokenize_transcript.multilingual": multilingual,
    }


def _ctc_text(checkpoint: Checkpoint) -> Macros:
    config, frame, hop = checkpoint.config, 1, 1
    kernels, strides = config.get("conv_kernel", (10, 3, 3, 3, 3, 2, 2)), config.get("conv_stride", (5, *[2] * 6))
    for size, stride in zip(kernels, strides, strict=False):
        frame, hop = frame + (size - 1) * hop, hop * stride
    if config.get("add_adapter"):
        hop *= config.get("adapter_stride", 2) ** config.get("num_adapter_layers", 3)
    return {"TOKENIZER": checkpoint.name, "spell_transcript.frame_samples": frame, "spell_transcript.hop_samples": hop}


def _recipe(checkpoint: Checkpoint) -> str:
    extractor, transcribes = _extractor_of(checkpoint), _transcribes(checkpoint)
    settings = checkpoint.settings("feature_extractor")
    checkpoint.settings("processor")  # It has none that are implemented.
    settings.require("padding_side", "right")
    settings.require("padding_value", 0)
    macros, statements = {"SAMPLE_RATE": settings.get("sampling_rate", 16000)}, []
    takes_mask = extractor != _AST and settings.get("return_attention_mask", False)
    if extractor == _AST:
        includes, outputs = ["audio_classification"], ["input_values"]
        macros |= _ast(settings)
    elif extractor == _WHISPER:
        includes = ["speech_recognition"] if transcribes else ["include/whisper_audio", "include/audio_classes"]
        outputs = ["input_features", *(["attention_mask"] if takes_mask else [])]
        macros |= _whisper(settings) | (_whisper_text(checkpoint) if transcribes else {})
    else:
        includes = ["speech_ctc"] if transcribes else ["include/waveform_audio", "include/audio_classes"]
        outputs = ["input_values", "attention_mask" if takes_mask else "input_values_mask"]
        settings.require("feature_size", 1)
        macros |= _ctc_text(checkpoint) if transcribes else {}
        statements += [] if settings.get("do_normalize", True) else ["recipe.tensor = [@as_attention_mask]"]
    problem = checkpoint.config.get("problem_type")
    if not transcribes and problem == "multi_label_classification":
        macros |= {"LABEL_TYPE": "multi", "NUM_CLASSES": len(checkpoint.config.get("id2label") or ()) or None}
    elif not transcribes and problem == "regression":
        macros["LABEL_TYPE"] = "real"
    return gin_text(includes, {**macros, "recipe.outputs": [*outputs, "labels"]}, *statements)


def _samples(row: ParityRow, rate: int) -> np.ndarray:
    """Returns the start of the row's time range, as far as the recipe's window reaches."""
    clip, (start, end) = open_clip(row.files["path"][0]), (row.cells[key] for key in ("start_seconds", "end_seconds"))
    first = 0 if start is None or math.isnan(start) else round(start * rate)
    stop = clip.audio_length(rate) if end is None or math.isnan(end) else round(end * rate)
    return clip.audio(
        rate, first, min(stop, clip.audio_length(rate), first + round(row.macro("SECONDS") * rate)) - first
    )


def _reference(checkpoint: Checkpoint) -> Reference:
    import transformers

    options = {"trust_remote_code": False}
    extractor = getattr(transformers, _extractor_of(checkpoint)).from_pretrained(checkpoint.folder)
    tokenizers: dict[tuple[Any, ...], Any] = {}

    def tokenizer(**settings: Any) -> Any:
        if (key := tuple(settings.values())) not in tokenizers:
            tokenizers[key] = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, **options, **settings)
        return tokenizers[key]

    def labels(row: ParityRow, text: str) -> list[int]:
        if _extractor_of(checkpoint) == _WAV2VEC2:
            return tokenizer()(build_alphabet(checkpoint.name).normalize(text)).input_ids
        language, task = row.cells.get("spoken_language") or row.macro("LANGUAGE"), row.macro("TASK")
        if language and _is_multilingual(checkpoint):
            return tokenizer(language=prefixes.language_code(language), task=task or "transcribe")(text).input_ids[1:]
        return tokenizer(language=None, task=task if _is_multilingual(checkpoint) else None)(text).input_ids[1:]

    def run(row: ParityRow) -> dict[str, Any]:
        rate = extractor.sampling_rate
        # Unless the call asks for it, Whisper's mask counts samples, and its model takes frames.
        masked = extractor.return_attention_mask
        batch = extractor(_samples(row, rate), sampling_rate=rate, return_attention_mask=masked)
        made = {key: values[0] for key, values in batch.items()}
        text = row.cells.get("transcript_text")
        return made | ({"labels": labels(row, text)} if text and row.macro("TOKENIZER") == checkpoint.name else {})

    return run


PROCESSORS = [Processor((*_WHOLE, _WHISPER, _WAV2VEC2, _AST), _recipe, _reference, tuple(_EXTRACTORS))]
