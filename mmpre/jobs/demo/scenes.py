"""Demo media that families share: clips of shapes that bounce with a knock, and images of shapes, all from seeds."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmpre.jobs.demo.entries import Files
from mmpre.jobs.preview.markup import jpeg_bytes, mp4_bytes

SHAPES = ("ball", "box", "star")
COLORS = {"red": (232, 62, 70), "blue": (44, 104, 235), "yellow": (252, 200, 40), "purple": (150, 70, 215)}
_SKIES = (((96, 165, 250), (224, 242, 254)), ((99, 102, 200), (254, 200, 170)), ((45, 190, 200), (240, 250, 220)))
PLACES = ("on the left", "in the middle", "on the right")
SPLITS = ("train",) * 8 + ("validation",) * 2 + ("test",) * 2
_FIXED_OFFSETS = {"validation": [(0.0, 2.0), (-1.4, 3.0)], "test": [(1.2, 1.0), (-0.6, 2.4)]}
_FPS, _SAMPLE_RATE, _SECONDS = 25, 16000, 10
_CLIP_SIZE = (256, 340)
_IMAGE_SIZES = ((480, 640), (400, 720), (560, 560))
_HORIZON = 0.8


class Thing(NamedTuple):
    shape: str
    color: str
    outline: np.ndarray


def clip_files() -> Files:
    """Returns the clips, and `clips.csv`, which gives each a label and those of evaluation a fixed offset."""
    clips = {_clip_path(number): functools.partial(_clip, number) for number in range(len(SPLITS))}
    return {**clips, "clips.csv": _clips_manifest}


def image_files() -> Files:
    return {image_path(number): functools.partial(_image, number) for number in range(len(SPLITS))}


def _clip_path(number: int) -> str:
    return f"videos/{SHAPES[number % len(SHAPES)]}_{number:02}.mp4"


def image_path(number: int) -> str:
    return f"images/scene_{number:02}.jpg"


def _outline(shape: str, x: float, y: float, radius: float, turn: float = 0.0) -> np.ndarray:
    """Returns a shape's corners, [n, (x, y)]."""
    radii = np.array({"ball": [1.0] * 32, "box": [1.15] * 4, "star": [1.2, 0.55] * 5}[shape]) * radius
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) + turn - np.pi / (4 if shape == "box" else 2)
    return np.stack([x + radii * np.cos(angles), y + radii * np.sin(angles)], axis=1).round(1)


def fill(canvas: np.ndarray, outline: np.ndarray, color: Any, line: int = cv2.LINE_AA) -> None:
    cv2.fillPoly(canvas, [np.rint(outline * 16).astype(np.int32)], color, line, shift=4)


def _landscape(number: int, height: int, width: int) -> np.ndarray:
    random = np.random.RandomState(number)
    zenith, horizon = _SKIES[number // 2 % len(_SKIES)]
    shades = np.linspace(zenith, horizon, height).astype(np.uint8)
    canvas = shades[:, None].repeat(width, axis=1)
    fill(canvas, _outline("ball", width * random.uniform(0.2, 0.8), height * 0.18, height * 0.07), (255, 252, 235))
    xs = np.linspace(0, width, 60)
    for top, swell, color in [
        (0.55, 0.08, (132, 190, 178)),
        (0.68, 0.05, (84, 166, 128)),
        (_HORIZON, 0, (44, 116, 86)),
    ]:
        ys = height * (top + swell * np.sin(xs / width * random.uniform(5, 10) + random.uniform(0, 6)))
        fill(canvas, np.array([*zip(xs, ys, strict=True), (width, height), (0, height)]), color)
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
    scene, color = _landscape(number, height, width), list(COLORS.values())[number % len(COLORS)]
    for frame in range(_SECONDS * _FPS):
        last = np.searchsorted(landings, frame, "right") - 1
        since, flight = frame - landings[last], landings[last + 1] - landings[last]
        x = width / 2 + 45 * np.sin(frame / 30 + number)
        y = height * _HORIZON - radius - 20 * since * (flight - since) / flight
        canvas = scene.copy()
        if since < 4:
            fill(canvas, _outline("ball", x, height * _HORIZON - radius, radius + 26 - 5 * since), (255, 255, 255))
        fill(canvas, _outline(SHAPES[number % len(SHAPES)], x, y, radius, frame / 12), color)
        yield canvas


def _clips_manifest() -> str:
    lines, offsets = ["path,label,split,offset_sec,vstart_sec"], {key: iter(x) for key, x in _FIXED_OFFSETS.items()}
    for number, split in enumerate(SPLITS):
        offset, start = next(offsets[split]) if split in offsets else ("", "")
        lines.append(f"{_clip_path(number)},{SHAPES[number % len(SHAPES)]},{split},{offset},{start}")
    return "\n".join(lines) + "\n"


def image_size(number: int) -> tuple[int, int]:
    return _IMAGE_SIZES[number % len(_IMAGE_SIZES)]


def things_in(number: int) -> list[Thing]:
    """Returns an image's things, from left to right. They never overlap."""
    random, (height, width) = np.random.RandomState(number), image_size(number)
    things = []
    for place, color in enumerate(random.permutation(list(COLORS))[: len(PLACES)].tolist()):
        shape, radius = SHAPES[random.randint(len(SHAPES))], width * random.uniform(0.08, 0.125)
        x, y = width * (place + 0.5) / len(PLACES), height * random.uniform(0.45, 0.7)
        things.append(Thing(shape, color, _outline(shape, x, y, radius, random.uniform(-0.4, 0.4))))
    return things


def _image(number: int) -> bytes:
    canvas = _landscape(number, *image_size(number))
    for thing in things_in(number):
        fill(canvas, thing.outline, COLORS[thing.color])
    return jpeg_bytes(canvas)


def json_lines(fields: Callable[[int], dict[str, Any]]) -> str:
    """Returns a manifest of the images, with these further fields for each by its number."""
    rows = ({"path": image_path(number), "split": split, **fields(number)} for number, split in enumerate(SPLITS))
    return "".join(json.dumps(row) + "\n" for row in rows)


def clip_merges() -> str:
    """Returns merges in CLIP's format that build each word for a shape, colour or place into one token."""
    words = sorted({*SHAPES, *COLORS, *" ".join(PLACES).split()})
    pairs = (f"{word[start]} {word[start + 1 :]}</w>\n" for word in words for start in reversed(range(len(word) - 1)))
    return "".join(dict.fromkeys(pairs))
