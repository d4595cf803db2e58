"""What earlier releases stored must open. Never rewrite a folder of samples: add one for a new version."""

import json
import random
import types
from pathlib import Path

import numpy as np
import pytest
import torch

import mmpre
from mmpre.pipeline.members import select
from mmpre.torch import Checkpoints
from tests import toy
from tests.manifest_samples import contents

HERE = Path(__file__).parent
VERSIONS = sorted(HERE.glob("v[0-9]*"))
STATES = [(path.parent, name) for path in sorted(HERE.glob("*/states.json")) for name in json.loads(path.read_text())]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
@pytest.mark.parametrize(
    "sample", ["export", "export_tar_compact", "export_batch_steps", "cache_original", "cache_frames"]
)
def test_a_stored_sample_gives_its_batch(folder, sample):
    if sample.startswith("export"):
        stream = mmpre.read(folder / sample, batch_size=3)
    else:
        stream = mmpre.load(HERE / "recipe.gin", cache_dir=folder / sample, batch_size=3)
    (batch,) = stream
    assert stream.class_names == ("left", "right") and stream.skipped == 1
    with np.load(folder / "batches.npz") as expected:
        for key in ("row", "valid", "label"):
            np.testing.assert_array_equal(batch[key], expected[f"{sample}/{key}"], strict=True)
        # A cache is decoded as it is read, and other processors may round differently: by a level, or by 0.018.
        decoded = sample.startswith("cache")
        np.testing.assert_allclose(batch["video"], expected[f"{sample}/video"], atol=0.036 * decoded, rtol=0)
        np.testing.assert_allclose(batch["audio"], expected[f"{sample}/audio"], atol=1e-4 * decoded, rtol=0)
        if "target" in batch:  # It is computed as it is read, in float32.
            np.testing.assert_allclose(batch["target"], expected[f"{sample}/target"], rtol=1e-6)


@pytest.mark.parametrize(("folder", "recipe"), STATES, ids=[f"{folder.name}-{name}" for folder, name in STATES])
def test_a_stored_state_resumes_at_its_row(folder, recipe, caplog):
    saved = json.loads((folder / "states.json").read_text())[recipe]
    stream = mmpre.load(recipe, manifest=folder / "absent_clips.csv", batch_size=1, seed=5, state=saved["state"])
    next(stream)
    assert f"/{saved['next']}: is missing" in caplog.text


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_checkpoint_resumes(folder):
    model, states = torch.nn.Linear(2, 1), []
    optimizer, loader = torch.optim.SGD(model.parameters()), types.SimpleNamespace(load_state_dict=states.append)
    assert Checkpoints(folder / "checkpoints", model=model, optimizer=optimizer, loader=loader).resume() == 7
    assert (model.weight.tolist(), model.bias.tolist()) == ([[1, 2]], [3])
    assert optimizer.param_groups[0]["lr"] == 0.25 and states == [{"position": 2}]
    # It was saved just after every generator was seeded with 0.
    assert random.random() == random.Random(0).random()
    assert np.random.random() == np.random.RandomState(0).random()
    assert torch.rand([]) == torch.rand([], generator=torch.Generator().manual_seed(0))


def test_a_cache_of_version_2_gives_its_lists(tmp_path):
    recipe = toy.write_recipe(tmp_path, "recipe.source = @read_conversations")
    (member,) = select(recipe, "train", keep="tags").read(cache_dir=HERE / "cache_v2")
    assert member.rows.take([0, 1])["tags"].tolist() == [[1, 2], [0, 0]]
    assert contents(member.rows) == [b"A+B", b""]


def test_a_cache_of_version_3_gives_its_sampled_frames_and_audio():
    (batch,) = mmpre.load(HERE / "recipe.gin", "validation", cache_dir=HERE / "cache_v3", batch_size=1, compact=True)
    # Frame i was filled with (20 * i, 100, 200). Both the file and the cache are lossy.
    np.testing.assert_allclose(batch["video"][0].mean(axis=(1, 2)), [[40, 100, 200], [140, 100, 200]], atol=4)
    assert np.abs(batch["audio"][0] - 0.5 * np.sin(2 * np.pi * 440 * np.arange(800) / 8000)).mean() < 0.03
