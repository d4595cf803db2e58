"""The peer's side of the speech benchmark: torchcodec decodes and resamples, and transformers does the rest."""

import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchcodec.decoders import AudioDecoder
from transformers import WhisperFeatureExtractor, WhisperTokenizer

_RATE, _BATCH_SIZE = 16000, 8


def _samples(path: str) -> np.ndarray:
    """Its own mix to mono is quickest, but is louder than the mean by the root of the number of channels."""
    decoder = AudioDecoder(path, sample_rate=_RATE, num_channels=1)
    samples, channels = decoder.get_all_samples().data[0], decoder.metadata.num_channels
    return (samples if channels == 1 else samples.mul_(channels**-0.5)).numpy()


def _load(checkpoint: str, manifest: str) -> Iterator[dict[str, torch.Tensor]]:
    extractor = WhisperFeatureExtractor.from_pretrained(checkpoint)
    tokenizer = WhisperTokenizer.from_pretrained(checkpoint, language="en", task="transcribe")
    rows: Any = [json.loads(line) for line in Path(manifest).read_text().splitlines()]

    def collate(batch: Sequence[dict[str, str]]) -> dict[str, torch.Tensor]:
        # One at a time is quicker than a batch, whose spectra leave the processor's cache.
        features = [extractor(_samples(row["path"]), sampling_rate=_RATE).input_features[0] for row in batch]
        text = tokenizer([row["text"] for row in batch], padding=True, return_tensors="pt")
        labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:]
        return {"input_features": torch.from_numpy(np.stack(features)), "labels": labels}

    return iter(DataLoader(rows, _BATCH_SIZE, sampler=itertools.cycle(range(len(rows))), collate_fn=collate))


def batches(job: tuple[str, str]) -> Iterator[int]:
    for _ in _load(*job):
        yield _BATCH_SIZE


def first_batch(job: tuple[str, str]) -> dict[str, np.ndarray]:
    return {key: value.numpy() for key, value in next(_load(*job)).items()}


def read(path: str) -> dict[str, np.ndarray]:
    return {"samples": _samples(path)}


def read_all(paths: Sequence[str]) -> None:
    for path in paths:
        _samples(path)
