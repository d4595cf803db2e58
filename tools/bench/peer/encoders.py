"""ViT and SigLIP by transformers' own processors, in each of the ways that a user would feed them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torchvision.io
import transformers
from PIL import Image

from tools.bench.recipes import draws
from tools.bench.recipes.cases import Job

_DECODERS = {
    "Pillow": lambda path: Image.open(path).convert("RGB"),
    "torchvision": lambda path: torchvision.io.decode_image(path, mode="RGB"),
}

# The job, its batch size, the decoder, and the processor's backend.
Order = tuple[Job, int, str, str]


def _load(order: Order) -> Iterator[Any]:
    job, size, decoder, backend = order
    name, rows = job.recipe.removeprefix("hf:"), itertools.cycle(draws.read_rows(job))
    processor = transformers.AutoProcessor.from_pretrained(name, backend=backend)
    while batch := list(itertools.islice(rows, size)):
        text = {"text": [row["caption"] for row in batch], "padding": "max_length"} if "caption" in batch[0] else {}
        yield processor(images=[_DECODERS[decoder](row["path"]) for row in batch], return_tensors="pt", **text)


def batches(order: Order) -> Iterator[int]:
    for batch in _load(order):
        yield len(batch["pixel_values"])


def first_batch(order: Order) -> dict[str, np.ndarray]:
    return {key: value.numpy() for key, value in next(_load(order)).items()}
