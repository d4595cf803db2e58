"""The steps and helpers of `mmpre.preprocessors`, in ordinary seqio Tasks and under gin's dynamic registration."""

import functools
import io

import gin
import numpy as np
import pytest
import seqio
import tensorflow as tf
from PIL import Image

import mmpre
from mmpre import preprocessors as steps
from mmpre.media.synthetic import write_video
from tests import toy
from tests.clips import assert_same_batches

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 32, 48, 3), np.uint8)
DYNAMIC = "from __gin__ import dynamic_registration\nimport mmpre\nfrom mmpre import preprocessors as steps\n"


def examples(rows, *preprocessors):
    dataset = tf.data.Dataset.from_tensor_slices(rows)
    source = seqio.FunctionDataSource(lambda split, shuffle_files, seed=None: dataset, ["train"])
    task = seqio.Task("ordinary", source, {}, preprocessors)
    return list(task.get_dataset(None, shuffle=False, seed=0).as_numpy_iterator())


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


def test_every_step_is_there_by_its_gin_name():
    assert steps.flip_frames is gin.get_configurable("mmpre.flip_frames")
    assert {"mix_clips", "read_av_clips", "remove_bars", "flatten_parts", "crop_layout"} <= set(dir(steps))
    assert all(callable(getattr(steps, name)) for name in dir(steps))
    with pytest.raises(AttributeError, match="flip_frame"):
        steps.flip_frame  # noqa: B018


def test_encoded_video_and_a_bad_one(tmp_path, caplog):
    write_video(path := tmp_path / "clip.mp4", PIXELS)
    flip = functools.partial(steps.flip_frames, probability=1)
    listed = steps.probe_clip, flip, steps.decode_clip, steps.drop_bad_rows
    (example,) = examples({"video": [path.read_bytes()[:200], path.read_bytes()]}, *listed)
    np.testing.assert_array_equal(example["video"], mmpre.media.read_frames(path, range(6))[:, :, ::-1])
    assert "Skipped <200 bytes>" in caplog.text


def test_encoded_images_and_frames():
    (example,) = examples({"image": [png(PIXELS[0])]}, steps.probe_image, steps.decode_image)
    np.testing.assert_array_equal(example["image"], PIXELS[0])
    sample = functools.partial(steps.sample_sparse, length=2, split="validation")
    (example,) = examples({"video": [list(map(png, PIXELS))]}, steps.probe_clip, sample, steps.decode_clip)
    np.testing.assert_array_equal(example["video"], PIXELS[example["frames"]])


def test_plan_steps_work_on_pixels_at_once():
    flip = functools.partial(steps.flip_frames, probability=1)
    crop = functools.partial(steps.crop_frames, size=16, random=False)
    finish = functools.partial(steps.finish_video, mean=0, std=1, layout="thwc")
    (example,) = examples({"video": PIXELS[None]}, flip, crop, finish)
    np.testing.assert_array_equal(example["video"], PIXELS[:, 8:24, 16:32][:, :, ::-1] / np.float32(255))
    flipped = [each["image"][0, 0, 0] for each in examples({"image": PIXELS[[0] * 12]}, keyed(steps.flip_frames))]
    assert set(flipped) == {PIXELS[0, 0, 0, 0], PIXELS[0, 0, -1, 0]}


def keyed(step):
    return functools.partial(step, key="image")


def test_bars_are_removed():
    framed = np.pad(PIXELS | 64, [(0, 0), (4, 4), (0, 6), (0, 0)])
    np.testing.assert_array_equal(examples({"video": framed[None]}, steps.remove_bars)[0]["video"], PIXELS | 64)
    np.testing.assert_array_equal(examples({"image": framed[:1]}, keyed(steps.remove_bars))[0]["image"], PIXELS[0] | 64)


def test_molmos_helpers_have_their_original_names(tmp_path):
    assert steps._shift_right_by_one([4, 5]).numpy().tolist() == [0, 4]
    assert steps.get_non_empty_box_indices([[0.0, 0, 0, 1], [0, 0, 1, 1]]).numpy().tolist() == [1]
    tokens = tf.ragged.constant([[[7, 7], [7], [7]], [[7], [7]]])
    assert steps.get_3d_subsegments(tokens).numpy().tolist() == [200, 200, 101, 102, 403, 304]
    restored = steps.unnormalize_image(steps.normalize_image(PIXELS[0]))
    np.testing.assert_allclose(restored, PIXELS[0] / 255, atol=1e-6)  # float32's rounding.
    name = mmpre.ops.write_byte_tokenizer(str(tmp_path / "bytes.json"))
    usual, spaced = steps.build_tokenizer(name), steps.build_tokenizer(name, adds_space=True)
    assert (usual.adds_space, spaced.adds_space) == (False, True) and usual.fingerprint != spaced.fingerprint
    assert steps.get_special_token_ids(usual)["<|image|>"] == usual.image_token_ids.placeholder


def test_a_recipe_under_dynamic_registration(tmp_path):
    (tmp_path / "dynamic.gin").write_text(
        f"{DYNAMIC}from tests import toy\nmmpre.recipe.source = @steps.read_clips\n"
        "mmpre.recipe.plan = [@toy.toy_draw]\n"
        "mmpre.recipe.decode = @toy.toy_decode\nmmpre.recipe.outputs = ['draw', 'large']\n"
        f"toy.toy_draw.scale = 2\nmmpre.export.out = '{tmp_path / 'out'}'\n"
        f"MANIFEST = '{toy.write_manifest(tmp_path, 4)}'"
    )
    expected = list(toy.load(tmp_path, 4, batch_size=2, bindings="toy_draw.scale = 2"))
    assert_same_batches(mmpre.read(mmpre.export(tmp_path / "dynamic.gin"), 2), expected)
    assert_same_batches(mmpre.load(tmp_path / "out/config.gin", manifest=tmp_path / "toy.csv", batch_size=2), expected)
    with pytest.raises(mmpre.ConfigError, match="no attribute flip_frame"):
        mmpre.load(tmp_path / "dynamic.gin", bindings=f"{DYNAMIC}steps.flip_frame.probability = 0")


def test_a_trainers_file_includes_a_recipe(tmp_path, global_gin):
    (tmp_path / "text.jsonl").write_text('{"text": "some words"}\n')
    (tmp_path / "trainer.gin").write_text(
        f"{DYNAMIC}import mmpre.tasks\ninclude 'molmo.gin'\nsteps.fit_sequence.length = 32\n"
        f"TOKENIZER = '{mmpre.ops.write_byte_tokenizer(str(tmp_path / 'bytes.json'))}'\n"
        f"MANIFEST = '{tmp_path / 'text.jsonl'}'\nsteps.crop_layout.max_crops = 1"
    )
    gin.parse_config_files_and_bindings([str(tmp_path / "trainer.gin")], [])
    task = seqio.get_mixture_or_task("molmo")
    (example,) = task.get_dataset().as_numpy_iterator()
    assert task.output_features["target_tokens"].vocabulary.decode(example["target_tokens"]).strip() == "some words"
    assert example["target_tokens"].shape == (32,)
    logged = gin.config_str()  # As T5X does.
    gin.clear_config()
    gin.parse_config(logged)
    assert gin.query_parameter("mmpre.fit_sequence.length") == 32 and gin.query_parameter("mmpre.recipe.source")
