"""The family's part of `mmpre demo`: text about each image, and its boxes and polygons."""

import functools
import json
import pathlib
import tempfile
from typing import Any

import numpy as np

from mmpre.jobs.demo import scenes
from mmpre.jobs.demo.entries import Demo, Files
from mmpre.jobs.demo.scenes import PLACES, SHAPES, SPLITS, image_path, image_size, things_in
from mmpre.ops.text.vocabularies import write_byte_tokenizer


def _conversation(number: int) -> dict[str, Any]:
    """Goes through the usual kinds of text: a caption, several questions, and a conversation."""
    left, middle, right = (f"{thing.color} {thing.shape}" for thing in things_in(number))
    kinds: list[dict[str, Any]] = [
        {"caption": f"A {left}, a {middle} and a {right} float over green hills."},
        {"question": [f"What is {place}?" for place in PLACES], "answer": [f"A {x}." for x in (left, middle, right)]},
        {"messages": ["How many shapes are there?", "Three.", "Which is in the middle?", f"The {middle}."]},
    ]
    return kinds[number % len(kinds)]


def _instances() -> str:
    images, annotations = [], list[dict[str, Any]]()
    for number in range(len(SPLITS)):
        height, width = image_size(number)
        images.append({"id": number, "file_name": image_path(number), "height": height, "width": width})
        for thing in things_in(number):
            corner, sides = thing.outline.min(axis=0), np.ptp(thing.outline, axis=0).round(1)
            names = {"id": len(annotations), "image_id": number, "category_id": SHAPES.index(thing.shape) + 1}
            where = {"bbox": [*corner, *sides], "segmentation": [thing.outline.ravel().tolist()]}
            annotations.append({**names, "iscrowd": 0, **where})
    categories = [{"id": number, "name": shape} for number, shape in enumerate(SHAPES, 1)]
    parts = {"categories": categories, "images": images, "annotations": annotations}
    lists = (f'"{name}": [\n  ' + ",\n  ".join(map(json.dumps, items)) + "\n]" for name, items in parts.items())
    return "{" + ",\n".join(lists) + "}\n"


def _tokenizer() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "tokenizer.json")
        write_byte_tokenizer(str(path))
        return path.read_bytes()


_TEXTS: Files = {
    "captions.jsonl": functools.partial(scenes.json_lines, _conversation),
    "byte_tokenizer.json": _tokenizer,
}
_PACKED = ["preview", "molmo", "--gin", "recipe.pack=@pack_sequences", "--out", "{}/packed.html"]

DEMOS = [
    Demo(
        "molmo",
        "captions.jsonl",
        {**scenes.image_files(), **_TEXTS},
        {"TOKENIZER": "{}/byte_tokenizer.json"},
        [_PACKED],
    ),
    Demo("image_boxes", "instances.json", {**scenes.image_files(), "instances.json": _instances}),
]
