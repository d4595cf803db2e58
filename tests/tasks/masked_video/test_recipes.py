import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.media import synthetic
from mmpre.ops.image import pixels
from mmpre.tasks.masked_video import patches

SHAPES = {
    "cwm": {"video": (3, 3, 224, 224), "mask": (2352,), "targets": (705, 192)},
    "videomae": {"video": (3, 16, 224, 224), "mask": (1568,), "targets": (1408, 1536)},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    frames = np.random.default_rng(0).integers(0, 256, (20, 48, 80, 3), np.uint8)
    synthetic.write_video(folder / "long.mp4", frames)
    synthetic.write_video(folder / "single.mp4", frames[:1])
    (folder / "long.txt").write_text("long 3\n")
    (folder / "all.txt").write_text("long 3\nsingle 4\nmissing 5\n")
    return folder


def first_batch(recipe, manifest, split, batch_size=1, **options):
    return next(iter(mmpre.load(recipe, split=split, manifest=manifest, batch_size=batch_size, **options)))


def test_cwm_validation_is_pillows_resize_and_crop_with_the_last_frames_patches_as_targets(folder):
    batch = first_batch("cwm", folder / "long.txt", "validation")
    assert {key: batch[key].shape[1:] for key in SHAPES["cwm"]} == SHAPES["cwm"]
    frames = map(Image.fromarray, mmpre.media.read_frames(folder / "long.mp4", [0, 4, 8]))
    clip = np.stack([frame.resize((373, 224), Image.BILINEAR) for frame in frames])[:, :, 74:298] / 255
    normalized = (clip - pixels.IMAGENET_MEAN) / pixels.IMAGENET_STD
    np.testing.assert_allclose(batch["video"][0], normalized.transpose(3, 0, 1, 2), atol=1e-6)
    assert batch["mask"].reshape(3, -1).sum(1).tolist() == [0, 0, 705]
    tokens = patches.patchify(clip.transpose(3, 0, 1, 2)[None], tubelet=1, patch=8).numpy()
    np.testing.assert_allclose(batch["targets"][0], tokens[batch["mask"]], atol=1e-7)


def test_videomae_training_repeats_with_its_seed_and_its_targets_belong_to_its_crop(folder):
    options = {"bindings": ["CROP_SIZE=64"], "split": "train", "manifest": folder / "long.txt", "batch_size": 1}
    batch, next_epoch = mmpre.load("videomae", epochs=2, **options)
    (compact,) = mmpre.load("videomae", compact=True, **options)
    assert compact["video"].dtype == np.uint8
    np.testing.assert_array_equal(compact["targets"], batch["targets"])
    assert (next_epoch["video"] != batch["video"]).any()
    assert (next_epoch["mask"] != batch["mask"]).any()
    # Standardising a channel undoes its normalisation, up to the 1e-6 in the divisor.
    tokens = patches.patchify(batch["video"], tubelet=2, patch=16).numpy()[batch["mask"]].reshape(-1, 512, 3)
    expected = (tokens - tokens.mean(1, keepdims=True)) / tokens.std(1, ddof=1, keepdims=True)
    np.testing.assert_allclose(batch["targets"].reshape(expected.shape), expected, atol=1e-3)


@pytest.mark.parametrize(("recipe", "valid"), [("videomae", [True, True, False]), ("cwm", [True, False, False])])
def test_one_frame_is_enough_for_videomae_but_a_bad_row_for_cwm(folder, recipe, valid):
    batch = first_batch(recipe, folder / "all.txt", "test", batch_size=3, on_error="skip")
    assert batch["valid"].tolist() == valid
    assert {key: batch[key].shape[1:] for key in SHAPES[recipe]} == SHAPES[recipe]


def test_a_short_video_stops_an_evaluation_with_its_name(folder):
    with pytest.raises(mmpre.DataError, match=r"single.*need 12 frames, but it has 1\."):
        first_batch("cwm", folder / "all.txt", "validation", batch_size=2)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("recipe", SHAPES)
def test_real_clips(shared, tmp_path, recipe, split):
    names = ["R6llTwEh07w.mp4", "RATRACE_wave_f_nm_np1_fr_goo_37.avi", "v_SoccerJuggling_g23_c01.avi"]
    paths = [*(f"video/{name}" for name in names), "awkward/100427.webm"]
    (tmp_path / "clips.csv").write_text("\n".join(["path", *paths]))
    batch = first_batch(recipe, tmp_path / "clips.csv", split, batch_size=4, root=shared / "media", on_error="raise")
    assert batch["valid"].all()
    assert np.isfinite(batch["targets"]).all()
    assert (batch["mask"].sum(1) == SHAPES[recipe]["targets"][0]).all()
