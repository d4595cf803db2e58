"""Whisper, wav2vec 2.0 and AST, on real audio: short and long, mono and stereo, and time ranges.

The tolerance is for 16 kHz input, as resamplers differ, so FFmpeg converts most files first. One case has other rates,
which torchcodec resamples. Its files start and end in silence, since only mmpre takes what lies outside for silence.
"""

import functools
import json
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from torchcodec.decoders import AudioDecoder

from tools.parity_checks import Case, write_checkpoint

_RATE = 16000
_FILES = (
    "audio/stereo_16k.wav",
    "audio/sine_mono_s24.wav",
    "audio/nasa_13013.mp4.audio.mp3",
    "av_sync/lrs3_C8zY0oAdQrs_00018.mp4",
    "av_sync/vggsound_3qesirWAGt4_20000_30000.mp4",
    "video/R6llTwEh07w.mp4",
    "video/flipping_a_pancake.mkv",
)
_TEXTS = ("So it's a <b> test, no? 3.5%", "Grüß Gott!", "夜の東京 🌃", "x", "All well.  Too good")
_LANGUAGES = ("en", "German", "ja", "", "french")
_LETTERS = ("IT'S A TEST", "A", "ALL  WELL", "ÉTÉ 3, oh")
_AS_THE_PROCESSOR = ("spell_transcript.normalize = False", "ON_UNKNOWN = 'token'")


def _converted(source: Path, target: Path, *options: str) -> Path:
    subprocess.run(["ffmpeg", "-v", "error", "-stream_loop", "9", "-i", source, "-vn", *options, target], check=True)
    return target


def _rows(folder: Path, media: Path) -> list[dict[str, Any]]:
    """Returns each real file as 16 kHz PCM with its own channels, and speech of awkward lengths and time ranges."""
    rows: list[dict[str, Any]] = []
    for number, name in enumerate(_FILES):
        path = _converted(media / name, folder / f"{number}.wav", "-ar", str(_RATE), "-t", str(1.7 + 3.1 * number))
        rows.append({"path": str(path)})
    for seconds in ("0.31", "10.255", "29.99", "30"):
        path = _converted(media / _FILES[3], folder / f"{seconds}.flac", "-ar", str(_RATE), "-t", seconds)
        rows.append({"path": str(path)})
    return [*rows, {"path": str(media / _FILES[0])}, {**rows[-1], "offset": 3.25, "duration": 4.5}]


def _other_rates(folder: Path, media: Path) -> list[dict[str, Any]]:
    silence = ("-af", "atrim=0:4,adelay=200:all=1,apad=pad_dur=0.2")
    kinds = ((8000, "wav"), (22050, "flac"), (44100, "mp3"), (48000, "wav"), (96000, "flac"))
    paths = (
        _converted(media / name, folder / f"{rate}.{suffix}", *silence, "-ar", str(rate))
        for name, (rate, suffix) in zip(_FILES[2:], kinds, strict=True)
    )
    return [{"path": str(path)} for path in paths]


def _samples(row: Mapping[str, Any]) -> np.ndarray:
    samples = AudioDecoder(row["path"], sample_rate=_RATE).get_all_samples().data.mean(0).numpy()
    first = round(row.get("offset", 0) * _RATE)
    return samples[first:][: round(row.get("duration", 30) * _RATE)]


def features(extractor: Any, samples: np.ndarray) -> dict[str, Any]:
    """Unless the call asks for it, Whisper's mask counts samples, and its model takes frames."""
    batch = extractor(samples, sampling_rate=_RATE, return_attention_mask=extractor.return_attention_mask)
    return {key: value[0] for key, value in batch.items()}


def _case(
    name: str, source: str | Path, rows: list[dict[str, Any]], bindings: tuple[str, ...] = (), **text: Any
) -> Case:
    """`text` holds the tokenizer's settings, beside each row's language."""
    extractor = functools.cache(lambda: transformers.AutoFeatureExtractor.from_pretrained(source))
    tokenizer = functools.cache(functools.partial(transformers.AutoTokenizer.from_pretrained, source))

    def expected(row: Mapping[str, Any]) -> dict[str, Any]:
        made = features(extractor(), _samples(row))
        if "text" in row:
            language = {"language": row["language"], "task": "transcribe"} if row.get("language") else {}
            has_start = "input_features" in made
            made["labels"] = tokenizer(**language | text)(row["text"]).input_ids[has_start:]
        return made

    return Case(name, f"hf:{source}", rows, expected, bindings)


def _with(rows: list[dict[str, Any]], **columns: tuple[str, ...]) -> list[dict[str, Any]]:
    return [row | {key: each[at % len(each)] for key, each in columns.items()} for at, row in enumerate(rows)]


def _built(folder: Path, model: str, head: str, **settings: Any) -> Path:
    return write_checkpoint(folder, config={"model_type": model, "architectures": [head]}, preprocessor_config=settings)


def cases(folder: Path, media: Path) -> Iterator[Case]:
    rows = _rows(folder, media)
    whole = [row for row in rows if "offset" not in row]
    spoken = _with(rows, text=_TEXTS, language=_LANGUAGES)
    for name in ("openai/whisper-tiny", "openai/whisper-large-v3-turbo"):
        yield _case(name, name, spoken)
    yield _case("Whisper, from 8 to 96 kHz", "openai/whisper-tiny", _other_rates(folder, media))
    yield _case("Whisper, translating", "openai/whisper-tiny", spoken, ("TASK = 'translate'",), task="translate")
    yield _case("openai/whisper-tiny.en", "openai/whisper-tiny.en", _with(rows, text=_TEXTS))
    classifier = _built(folder / "whisper", "whisper", "WhisperForAudioClassification", return_attention_mask=True)
    yield _case("Whisper for classes, with a mask", classifier, whole)

    name = "facebook/wav2vec2-base-960h"
    yield _case(name, name, _with(rows, text=_LETTERS), _AS_THE_PROCESSOR)
    own = _built(folder / "hubert", "hubert", "HubertForCTC", return_attention_mask=True, do_normalize=False)
    letters = ["|", *"AEILSTW'", "LL", "[UNK]", "[PAD]"]
    (own / "vocab.json").write_text(json.dumps({letter: number for number, letter in enumerate(letters)}))
    special = {"unk_token": "[UNK]", "pad_token": "[PAD]", "do_lower_case": True}
    transformers.Wav2Vec2CTCTokenizer(own / "vocab.json", **special).save_pretrained(own)
    texts = ("it's a test", "all well", "été 3")
    yield _case("HuBERT with its own alphabet, not normalised", own, _with(rows, text=texts), _AS_THE_PROCESSOR)
    classifier = _built(folder / "wavlm", "wavlm", "WavLMForSequenceClassification", return_attention_mask=True)
    yield _case("WavLM for classes", classifier, whole)

    kinds: list[dict[str, Any]] = [{"max_length": 1024}, {"max_length": 128, "num_mel_bins": 64, "mean": -6.8}]
    for number, settings in enumerate(kinds):
        model = _built(
            folder / f"ast{number}", "audio-spectrogram-transformer", "ASTForAudioClassification", **settings
        )
        yield _case(f"AST with {settings}", model, whole)
