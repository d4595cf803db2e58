"""Every image and video processor class, against what tools/parity_checks/recorded_encoders.py recorded of it."""

import json
from pathlib import Path

import numpy as np
import pytest

import mmpre
from mmpre.pipeline.members import select
from tools.parity_checks import write_checkpoint

FOLDER = Path(__file__).parents[1] / "reference" / "encoders"
CASES = json.loads((FOLDER / "cases.json").read_text())
VALUES = dict(np.load(FOLDER / "values.npz"))
CLIP = VALUES["pixels"].repeat(CASES["enlargement"], 1).repeat(CASES["enlargement"], 2)
INPUTS = {"clip": CLIP, "wide": CLIP[0], "tall": CLIP[0].swapaxes(0, 1), "tiny_grey": VALUES["pixels"][0, :, :, 0]}


@pytest.mark.parametrize("name", CASES["checkpoints"])
def test_evaluation_is_the_processor(name, tmp_path):
    recipe = f"hf:{write_checkpoint(tmp_path, **CASES['checkpoints'][name])}"
    prepare, level = mmpre.transform(recipe), 1 / 255 / np.mean(select(recipe, "test").recipes[""].config.macro("STD"))
    recorded = [entry for entry in CASES["shapes"] if entry.startswith(f"{name}/")]
    assert recorded
    for entry in recorded:
        _, kind, key = entry.split("/")
        made, expected = prepare(INPUTS[kind])[key], VALUES[entry]
        assert (list(made.shape), made.dtype) == (CASES["shapes"][entry], expected.dtype), entry
        samples = made.ravel()[np.linspace(0, made.size - 1, len(expected)).astype(int)]
        assert np.abs(samples - expected).mean() <= (level if key.startswith("pixel_values") else 0), entry
