"""The family's part of `mmpre demo`: a mask and two sentences for each image."""

import functools
import io
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmpre.jobs.demo import scenes
from mmpre.jobs.demo.entries import Demo, Files
from mmpre.jobs.demo.scenes import PLACES, SPLITS, fill, image_size, things_in


def _mask_path(number: int) -> str:
    return f"masks/scene_{number:02}.png"


def _mask(number: int) -> bytes:
    canvas, file = np.zeros(image_size(number), np.uint8), io.BytesIO()
    fill(canvas, things_in(number)[number % len(PLACES)].outline, 255, cv2.LINE_8)
    Image.fromarray(canvas).save(file, "PNG")
    return file.getvalue()


def _reference(number: int) -> dict[str, Any]:
    thing, place = things_in(number)[number % len(PLACES)], PLACES[number % len(PLACES)]
    return {"mask": _mask_path(number), "sentence": [f"the {thing.color} {thing.shape}", f"the {thing.shape} {place}"]}


_FILES: Files = {
    **scenes.image_files(),
    **{_mask_path(number): functools.partial(_mask, number) for number in range(len(SPLITS))},
    "referring.jsonl": functools.partial(scenes.json_lines, _reference),
    "clip_merges.txt": scenes.clip_merges,
}

DEMOS = [Demo("refcoco", "referring.jsonl", _FILES, {"TOKENIZER": "clip-{}/clip_merges.txt"})]
