"""Compact batches, finished as the PyTorch loader does it, against the same stream without `compact`."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import mmpre
from mmpre.torch.bridge import devices
from tests import toy
from tools.released import cases

FORMATS = Path(__file__).parents[1] / "formats"
INPUTS = FORMATS / "released" / "inputs"
CASES = {case.name: case for case in cases.cases(small=True)}
HALF_A_LEVEL = 0.501 / 255 / 0.224  # At the least standard deviation of these recipes.
ERASE = ("erase_rectangles.probability = 1.0", "erase_rectangles.count = 2", "mix_clips.mode = 'elem'")


def options(name, *bindings):
    case = dataclasses.replace(CASES[name], bindings=(*CASES[name].bindings, *bindings))
    return {"recipe": case.recipe, "manifest": INPUTS / case.manifest, "bindings": case._bindings(INPUTS), "seed": 1}


def assert_finishes_to(stream, expected, key, tolerance):
    assert stream.element_spec[key].dtype == np.uint8
    delivered = devices.deliver(((next(stream), None) for _ in expected), torch.device("cpu"), stream.finishes)
    for (batch, _), wanted in zip(delivered, expected, strict=True):
        assert batch.keys() == wanted.keys() and wanted["valid"].any()
        for name, values in wanted.items():
            if name == key:
                np.testing.assert_allclose(batch[name].numpy(), values, atol=tolerance, rtol=0, strict=True)
            else:
                np.testing.assert_array_equal(np.asarray(batch[name]), values)


@pytest.mark.parametrize(
    ("name", "key", "bindings"),
    [
        ("kinetics-train", "video", (*ERASE, "finish_video.layout = 'thwc'", "erase_rectangles.mode = 'rand'")),
        ("image_boxes-train", "image", ()),
        ("molmo-train-packed", "images", ()),
    ],
)
def test_pixels_that_are_resized_in_floats_are_only_rounded(name, key, bindings):
    plain, compact = (mmpre.load(**options(name, *bindings), batch_size=3, compact=each) for each in (False, True))
    assert_finishes_to(compact, [next(plain)], key, HALF_A_LEVEL)
    assert compact.state() == plain.state()


@pytest.mark.parametrize(
    ("name", "key", "bindings", "format"),
    [("ssv2-train", "video", ERASE, "tfrecord"), ("molmo-train", "images", (), "tar")],
)
def test_a_compact_export_is_finished_on_the_host_or_the_device(name, key, bindings, format, tmp_path):
    expected = list(mmpre.load(**options(name, *bindings), batch_size=2))
    mmpre.export(**options(name, *bindings), out=tmp_path, compact=True, format=format)
    on_host = list(mmpre.read(tmp_path, 2))
    for batch, wanted in zip(on_host, expected, strict=True):
        np.testing.assert_allclose(batch[key], wanted[key], atol=HALF_A_LEVEL, rtol=0, strict=True)
    assert_finishes_to(mmpre.read(tmp_path, 2, compact=True), on_host, key, 1e-6)  # Blending rounds in float32.


def test_a_stored_export_leaves_its_padding_out():
    folder = FORMATS / "export_v2"
    (batch,) = mmpre.read(folder, 2)
    shown = (batch["images"] != -1).any(axis=(2, 3))
    assert shown.sum(axis=1).tolist() == [2, 0] and shown.shape == (2, 40)
    np.testing.assert_array_equal(np.unique(batch["images"][shown].reshape(-1, 3), axis=0), [[1, 0, 0]])
    features = json.loads((folder / "export.json").read_text())["details"]["features"]
    assert next(folder.glob("*.tfrecord-*")).stat().st_size < np.prod(features["images"]["shape"]) / 2


@mmpre.step("batch")
def compact_test_count(batch, *, key="label"):
    return {**batch, "counted": batch[key] + 1}


def test_a_users_batch_step_may_use_anything_but_the_pixels():
    settings = options("ssv2-train", "recipe.tensor = [@finish_crops]", "recipe.batch = [@compact_test_count]")
    assert {"counted", "video"} <= mmpre.load(**settings, batch_size=2, compact=True).element_spec.keys()
    settings["bindings"].append("compact_test_count.key = 'video'")
    with pytest.raises(mmpre.ConfigError, match="batch step compact_test_count needs `video` normalised"):
        mmpre.load(**settings, batch_size=2, compact=True)


@mmpre.step("tensor")
def compact_test_double(example):
    return {**example, "video": 2 * example["video"]}


def test_a_step_on_normalised_pixels_is_refused():
    settings = options("ssv2-train", "recipe.tensor = [@finish_crops, @compact_test_double, @erase_rectangles]")
    with pytest.raises(mmpre.ConfigError, match="cannot be compact: that needs `video` as uint8"):
        mmpre.load(**settings, batch_size=2, compact=True)


def test_without_pixels_it_changes_nothing(tmp_path):
    plain, compact = (toy.valid_examples(toy.load(tmp_path, 8, compact=each)) for each in (False, True))
    assert plain == compact and len(plain) == 8
