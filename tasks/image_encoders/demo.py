"""The family's part of `mmpre demo`: a class and two captions for each image."""

import functools
from typing import Any

from mmpre.jobs.demo import scenes
from mmpre.jobs.demo.entries import Demo, Files


def _label(number: int) -> dict[str, Any]:
    return {"label": f"{scenes.things_in(number)[1].shape} in the middle"}  # Training flips left and right.


def _captions(number: int) -> dict[str, Any]:
    left, middle, right = (f"a {thing.color} {thing.shape}" for thing in scenes.things_in(number))
    return {"caption": [f"{middle} between {left} and {right}", f"{middle} in the middle"]}


_CLASSES: Files = {**scenes.image_files(), "image_classes.jsonl": functools.partial(scenes.json_lines, _label)}
_PAIRS: Files = {
    **scenes.image_files(),
    "image_captions.jsonl": functools.partial(scenes.json_lines, _captions),
    "clip_merges.txt": scenes.clip_merges,
}

DEMOS = [
    Demo("image_classification", "image_classes.jsonl", _CLASSES),
    Demo("image_text", "image_captions.jsonl", _PAIRS, {"TOKENIZER": "clip-{}/clip_merges.txt"}),
]
