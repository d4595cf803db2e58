"""Conversations by a checkpoint's own processor, which decodes with torchcodec and torchvision."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import transformers

from tools.bench.recipes import draws
from tools.bench.recipes.cases import Job


def _load(job: Job) -> Iterator[Any]:
    transformers.logging.set_verbosity_error()
    processor = transformers.AutoProcessor.from_pretrained(job.recipe.removeprefix("hf:"))
    for row in itertools.cycle(draws.read_rows(job)):
        yield processor.apply_chat_template(row["messages"], tokenize=True, return_dict=True, return_tensors="pt")


def batches(job: Job) -> Iterator[int]:
    for _ in _load(job):
        yield 1


def first_row(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Returns its ids, and a sample of its pixels."""
    made = next(_load(job))
    (pixels,) = (value for key, value in made.items() if key.startswith("pixel_values"))
    return made["input_ids"][0].numpy(), pixels.reshape(-1)[::101].numpy()
