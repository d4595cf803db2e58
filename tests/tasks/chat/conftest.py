import functools
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from mmpre.media.synthetic import write_video
from mmpre.pipeline import feed
from mmpre.pipeline.members import select
from mmpre.pipeline.order import Slots
from tools.parity_checks import tiny_chat


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Media in which frame i has the level 2 * i."""
    folder, random = tmp_path_factory.mktemp("chat"), np.random.default_rng(0)
    frames = [np.full((64, 96, 3), 2 * number, np.uint8) for number in range(100)]
    write_video(folder / "clip.mp4", frames, fps=10)
    write_video(folder / "varying.mp4", frames[:44], frame_seconds=[*np.arange(40) / 20, 2, 4, 6, 8])
    for number in range(3):
        Image.fromarray(frames[10 * number]).save(folder / f"frame{number}.png")
    for name, size in {"wide": (90, 200), "tall": (150, 70), "other": (90, 200)}.items():
        coarse = Image.fromarray(random.integers(0, 256, (9, 9, 3), np.uint8))
        coarse.resize(size[::-1], Image.BILINEAR).save(folder / f"{name}.png")
    (folder / "cut.png").write_bytes((folder / "wide.png").read_bytes()[:2000])
    return folder


@pytest.fixture(scope="session")
def checkpoint(folder):
    return functools.cache(lambda model_type: tiny_chat.write(folder / model_type, model_type))


@pytest.fixture(scope="session")
def manifest(folder):
    def write(rows):
        path = folder / f"rows{len(list(folder.glob('*.json')))}.json"
        path.write_text(json.dumps(rows))
        return path

    return write


@pytest.fixture(scope="session")
def examples(checkpoint, manifest):
    """Runs the steps eagerly, which spares tracing a pipeline."""

    def run(model_type, rows, *bindings, split="validation", seed=0):
        name = checkpoint(model_type) if model_type in tiny_chat.CLASSES else model_type
        recipe = select(name, split, bindings=["SEQUENCE_LENGTH = 1024", *bindings]).recipes[""]
        member = feed.Member(recipe.read_rows(manifest(rows)), recipe)
        numbers, made = np.arange(len(member.rows)), []
        columns = member.columns(Slots(numbers, 0 * numbers, numbers, 0 * numbers), seed)
        for row in numbers:
            example = {key: tf.constant(values[row]) for key, values in columns.items()}
            for step in (step for stage in ("plan", "decode", "tensor") for step in recipe.steps[stage]):
                example = step.apply(example, split)
            made.append({key: value.numpy() for key, value in example.items()})
        return made

    return run
