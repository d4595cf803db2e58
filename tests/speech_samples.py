"""Tiny audio checkpoints, and a test signal. tools/parity_checks/speech_values.py uses them too, without mmpre."""

import json
import string
import wave
from pathlib import Path
from typing import Any

import numpy as np

RATE = 16000
# What the recorded values in tests/reference/speech.npz were made with: model, head, settings, and the signal's length.
RECORDED: dict[str, Any] = {
    "whisper": ("whisper", "WhisperForAudioClassification", {"feature_size": 128, "chunk_length": 1}, 0.63),
    "whisper_full": ("whisper", "WhisperForAudioClassification", {"chunk_length": 1, "return_attention_mask": True}, 1),
    "ast": ("audio-spectrogram-transformer", "ASTForAudioClassification", {"max_length": 80, "mean": -6.0}, 0.63),
    "wavlm": ("wavlm", "WavLMForSequenceClassification", {"return_attention_mask": True}, 0.63),
}
RECORDED_STRIDE = 7


def signal(seconds: float) -> np.ndarray:
    """Returns a swelling chirp over noise and an offset, on the grid of 16-bit samples."""
    time = np.arange(round(seconds * RATE)) / RATE
    chirp = 0.5 * time / seconds * np.sin(2 * np.pi * (100 + 3500 * time / seconds) * time)
    noisy = chirp + np.random.RandomState(0).normal(0.02, 0.01, len(time))
    return np.round(noisy * 32768).astype(np.int16) / np.float32(32768)


def write_wav(path: Path, seconds: float) -> str:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((signal(seconds) * 32768).astype("<i2").tobytes())
    return str(path)


def write_settings(folder: Path, model: str, head: str, settings: Any, **config: Any) -> str:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": model, "architectures": [head], **config}))
    (folder / "preprocessor_config.json").write_text(json.dumps({"sampling_rate": RATE, **settings}))
    return f"hf:{folder}"


def write_whisper(folder: Path, seconds: int = 2) -> str:
    """Saves a processor with a token for each byte, and a random model that takes this many seconds."""
    import tokenizers
    import transformers
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    names = ["startoftranscript", *LANGUAGES, "translate", "transcribe", "startofprev", "notimestamps"]
    tokenizer = transformers.WhisperTokenizer({token: number for number, token in enumerate(tokens)}, [])
    tokenizer.add_special_tokens({"pad_token": tokens[-1], "extra_special_tokens": [f"<|{name}|>" for name in names]})
    extractor = transformers.WhisperFeatureExtractor(chunk_length=seconds)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    config = transformers.WhisperConfig(
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256),
        decoder_start_token_id=257,
        vocab_size=len(tokenizer),
        d_model=8,
        max_source_positions=50 * seconds,
        max_target_positions=64,
        begin_suppress_tokens=None,
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return f"hf:{folder}"


def write_wav2vec2(folder: Path) -> str:
    """Saves a processor for capital letters that takes no mask, and a random model for CTC."""
    import transformers

    folder.mkdir(exist_ok=True)
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Wav2Vec2Config(vocab_size=len(tokens), conv_dim=(4,) * 7, **sizes)
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return f"hf:{folder}"
