"""The demo's data: clips of shapes that bounce with a knock, and annotated pictures of shapes, all drawn from seeds."""

import functools
import io
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from mmpre.jobs.preview.markup import jpeg_bytes, mp4_bytes

SHAPES = ("ball", "box", "star")
_COLORS = {"red": (232, 62, 70), "blue": (44, 104, 235), "yellow": (252, 200, 40), "purple": (150, 70, 215)}
_SKIES = (((96, 165, 250), (224, 242, 254)), ((99, 102, 200), (254, 200, 170)), ((45, 190, 200), (240, 250, 220)))
_PLACES = ("on the left", "in the middle", "on the right")
_SPLITS = ("train",) * 8 + ("validation",) * 2 + ("test",) * 2
_FIXED_OFFSETS = {"validation": [(0.0, 2.0), (-1.4, 3.0)], "test": [(1.2, 1.0), (-0.6, 2.4)]}
_FPS, _SAMPLE_RATE, _SECONDS = 25, 16000, 10
_CLIP_SIZE = (256, 340)
_PICTURE_SIZES = ((480, 640), (400, 720), (560, 560))
_HORIZON = 0.8


class _Thing(NamedTuple):
    shape: str
    color: str
    outline: np.ndarray


def files() -> dict[str, Callable[[], bytes]]:
    """Returns what makes each file, by its name. Media come before the manifests that list them."""
    made: dict[str, Callable[[], bytes]] = {}
    for number in range(len(_SPLITS)):
        made[_clip_path(number)] = functools.partial(_clip, number)
        made[_picture_path(number)] = functools.partial(_picture, number)
        made[_mask_path(number)] = functools.partial(_mask, number)
    texts = {
        "clips.csv": _clips_manifest,
        "captions.jsonl": lambda: _json_lines(_conversation),
        "instances.json": _instances,
        "referring.jsonl": lambda: _json_lines(_reference),
        "clip_merges.txt": _merges,
    }
    return made | {name: functools.partial(_encoded, text) for name, text in texts.items()}


def _encoded(text: Callable[[], str]) -> bytes:
    return text().encode()


def _clip_path(number: int) -> str:
    return f"videos/{SHAPES[number % len(SHAPES)]}_{number:02}.mp4"


def _picture_path(number: int) -> str:
    return f"images/scene_{number:02}.jpg"


def _mask_path(number: int) -> str:
    return f"masks/scene_{number:02}.png"


def _outline(shape: str, x: float, y: float, radius: float, turn: float = 0.0) -> np.ndarray:
    """Returns a shape's corners, [n, (x, y)]."""
    radii = np.array({"ball": [1.0] * 32, "box": [1.15] * 4, "star": [1.2, 0.55] * 5}[shape]) * radius
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) + turn - np.pi / (4 if shape == "box" else 2)
    return np.stack([x + radii * np.cos(angles), y + radii * np.sin(angles)], axis=1).round(1)


def _fill(canvas: np.ndarray, outline: np.ndarray, color: Any, line: int = cv2.LINE_AA) -> None:
    cv2.fillPoly(canvas, [np.rint(outline * 16).astype(np.int32)], color, line, shift=4)


def _landscape(number: int, height: int, width: int) -> np.ndarray:
    random = np.random.RandomState(number)
    zenith, horizon = _SKIES[number // 2 % len(_SKIES)]
    shades = np.linspace(zenith, horizon, height).astype(np.uint8)
    canvas = shades[:, None].repeat(width, axis=1)
    _fill(canvas, _outline("ball", width * random.uniform(0.2, 0.8), height * 0.18, height * 0.07), (255, 252, 235))
    xs = np.linspace(0, width, 60)
    for top, swell, color in [
        (0.55, 0.08, (132, 190, 178)),
        (0.68, 0.05, (84, 166, 128)),
        (_HORIZON, 0, (44, 116, 86)),
    ]:
        ys = height * (top + swell * np.sin(xs / width * random.uniform(5, 10) + random.uniform(0, 6)))
        _fill(canvas, np.array([*zip(xs, ys, strict=True), (width, height), (0, height)]), color)
    return canvas


def _clip(number: int) -> bytes:
    """Each landing is a flash and a knock at the same instant. Their spacing is uneven, so only one offset fits."""
    gaps = np.random.RandomState(number).randint(12, 30, _SECONDS * _FPS // 12 + 1)
    landings = np.cumsum([-6, *gaps])
    time = np.arange(_SECONDS * _SAMPLE_RATE) / _SAMPLE_RATE
    since = time - landings[np.searchsorted(landings / _FPS, time, "right") - 1] / _FPS
    pitch = 330 * (1 + number % len(SHAPES))
    knocks = sum(np.sin(2 * np.pi * pitch * k * since) * np.exp(-since * (10 + 5 * k)) / k for k in (1, 2, 3, 5))
    noise = np.random.RandomState(number).normal(size=len(time)) * (0.002 + 0.2 * np.exp(-since * 120))
    return mp4_bytes(_bounces(number, landings), fps=_FPS, audio=0.35 * knocks + noise, sample_rate=_SAMPLE_RATE)


def _bounces(number: int, landings: np.ndarray) -> Iterator[np.ndarray]:
    (height, width), radius = _CLIP_SIZE, 26
    scene, color = _landscape(number, height, width), list(_COLORS.values())[number % len(_COLORS)]
    for frame in range(_SECONDS * _FPS):
        last = np.searchsorted(landings, frame, "right") - 1
        since, flight = frame - landings[last], landings[last + 1] - landings[last]
        x = width / 2 + 45 * np.sin(frame / 30 + number)
        y = height * _HORIZON - radius - 20 * since * (flight - since) / flight
        canvas = scene.copy()
        if since < 4:
            _fill(canvas, _outline("ball", x, height * _HORIZON - radius, radius + 26 - 5 * since), (255, 255, 255))
        _fill(canvas, _outline(SHAPES[number % len(SHAPES)], x, y, radius, frame / 12), color)
        yield canvas


def _clips_manifest() -> str:
    lines, offsets = ["path,label,split,offset_sec,vstart_sec"], {key: iter(x) for key, x in _FIXED_OFFSETS.items()}
    for number, split in enumerate(_SPLITS):
        offset, start = next(offsets[split]) if split in offsets else ("", "")
        lines.append(f"{_clip_path(number)},{SHAPES[number % len(SHAPES)]},{split},{offset},{start}")
    return "\n".join(lines) + "\n"


def _size(number: int) -> tuple[int, int]:
    return _PICTURE_SIZES[number % len(_PICTURE_SIZES)]


def _things(number: int) -> list[_Thing]:
    """Returns a picture's things, from left to right. They never overlap."""
    random, (height, width) = np.random.RandomState(number), _size(number)
    things = []
    for place, color in enumerate(random.permutation(list(_COLORS))[: len(_PLACES)].tolist()):
        shape, radius = SHAPES[random.randint(len(SHAPES))], width * random.uniform(0.08, 0.125)
        x, y = width * (place + 0.5) / len(_PLACES), height * random.uniform(0.45, 0.7)
        things.append(_Thing(shape, color, _outline(shape, x, y, radius, random.uniform(-0.4, 0.4))))
    return things


def _picture(number: int) -> bytes:
    canvas = _landscape(number, *_size(number))
    for thing in _things(number):
        _fill(canvas, thing.outline, _COLORS[thing.color])
    return jpeg_bytes(canvas)


def _mask(number: int) -> bytes:
    canvas, file = np.zeros(_size(number), np.uint8), io.BytesIO()
    _fill(canvas, _things(number)[number % len(_PLACES)].outline, 255, cv2.LINE_8)
    Image.fromarray(canvas).save(file, "PNG")
    return file.getvalue()


def _json_lines(fields: Callable[[int], dict[str, Any]]) -> str:
    rows = ({"path": _picture_path(number), "split": split, **fields(number)} for number, split in enumerate(_SPLITS))
    return "".join(json.dumps(row) + "\n" for row in rows)


def _conversation(number: int) -> dict[str, Any]:
    """Goes through the usual kinds of text: a caption, several questions, and a conversation."""
    left, middle, right = (f"{thing.color} {thing.shape}" for thing in _things(number))
    kinds: list[dict[str, Any]] = [
        {"caption": f"A {left}, a {middle} and a {right} float over green hills."},
        {"question": [f"What is {place}?" for place in _PLACES], "answer": [f"A {x}." for x in (left, middle, right)]},
        {"messages": ["How many shapes are there?", "Three.", "Which is in the middle?", f"The {middle}."]},
    ]
    return kinds[number % len(kinds)]


def _reference(number: int) -> dict[str, Any]:
    thing, place = _things(number)[number % len(_PLACES)], _PLACES[number % len(_PLACES)]
    return {"mask": _mask_path(number), "sentence": [f"the {thing.color} {thing.shape}", f"the {thing.shape} {place}"]}


def _instances() -> str:
    images, annotations = [], list[dict[str, Any]]()
    for number in range(len(_SPLITS)):
        height, width = _size(number)
        images.append({"id": number, "file_name": _picture_path(number), "height": height, "width": width})
        for thing in _things(number):
            corner, sides = thing.outline.min(axis=0), np.ptp(thing.outline, axis=0).round(1)
            names = {"id": len(annotations), "image_id": number, "category_id": SHAPES.index(thing.shape) + 1}
            where = {"bbox": [*corner, *sides], "segmentation": [thing.outline.ravel().tolist()]}
            annotations.append({**names, "iscrowd": 0, **where})
    categories = [{"id": number, "name": shape} for number, shape in enumerate(SHAPES, 1)]
    parts = {"categories": categories, "images": images, "annotations": annotations}
    lists = (f'"{name}": [\n  ' + ",\n  ".join(map(json.dumps, items)) + "\n]" for name, items in parts.items())
    return "{" + ",\n".join(lists) + "}\n"


def _merges() -> str:
    """Returns merges in CLIP's form that build each of the sentences' words from its end, into one token."""
    words = sorted({*SHAPES, *_COLORS, *" ".join(_PLACES).split()})
    pairs = (f"{word[start]} {word[start + 1 :]}</w>\n" for word in words for start in reversed(range(len(word) - 1)))
    return "".join(dict.fromkeys(pairs))
