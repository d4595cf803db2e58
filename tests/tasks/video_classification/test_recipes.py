"""The four recipes from end to end, which also covers their steps."""

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.errors import ConfigError, DataError
from mmpre.media.synthetic import write_video

RECIPES = ["ssv2", "ssv2_frames", "kinetics", "kinetics_dense"]
SMALL = ["FRAMES = 4", "SHORT_SIDE = 16", "CROP_SIZE = 12", "MEAN = 0.0", f"STD = {1 / 255}"]
PLAIN = [
    "rand_augment_frames.config = None",
    "erase_rectangles.probability = 0",
    "mix_clips.probability = 0",
]
JITTER = "recipe.plan = [@check_label, @probe_clip, %SAMPLER, @repeat_clip, @jitter_short_side, @flip_repeats]"
REAL = [
    "video/R6llTwEh07w.mp4",
    "video/WUzgd7C1pWA.mp4",
    "video/RATRACE_wave_f_nm_np1_fr_goo_37.avi",
    "video/TrumanShow_wave_f_nm_np1_fr_med_26.avi",
    "video/v_SoccerJuggling_g23_c01.avi",
    "awkward/100427.webm",
]


def marked(count, height, width):
    """Red is the frame's number, green 4 times the row, blue 4 times the column."""
    return (np.moveaxis(np.indices((count, height, width)), 0, -1) * (1, 4, 4)).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name, shape in {"wide": (47, 16, 28), "tall": (47, 40, 24)}.items():
        (folder / name).mkdir()
        for number, frame in enumerate(marked(*shape), 1):
            Image.fromarray(frame).save(folder / name / f"img_{number:05}.png")
    write_video(folder / "many.mp4", marked(30, 32, 48))
    write_video(folder / "one.mp4", marked(1, 48, 32))
    return folder


@pytest.fixture
def load(folder, tmp_path):
    def load(recipe, split, lines, *bindings, **options):
        manifest = tmp_path / "list.csv"
        manifest.write_text("path,label\n" + "\n".join(lines))
        options = {"batch_size": len(lines), "shuffle": False, "root": folder, **options}
        return mmpre.load(recipe, split=split, manifest=manifest, bindings=[*SMALL, *bindings], **options)

    return load


def frame_numbers(video):
    return video[..., 0, :, 0, 0].round().astype(int)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_files_folders_and_a_single_frame_give_the_documented_features(load, recipe, split):
    (batch,) = load(recipe, split, ["many.mp4,3", "one.mp4,0", "wide,173"], on_error="raise")
    views, classes = (2, 174) if recipe.startswith("ssv2") else (4, 400)
    shapes = {"train": (6, 3, 4, 12, 12), "validation": (3, 3, 4, 12, 12), "test": (3, views * 3, 3, 4, 16, 16)}
    repeats = 2 if split == "train" else 1
    assert (batch["video"].shape, batch["video"].dtype) == (shapes[split], np.float32)
    assert batch["label"].tolist() == np.repeat([3, 0, 173], repeats).tolist()
    assert batch["id"].tolist() == np.repeat(["many.mp4", "one.mp4", "wide"], repeats).tolist()
    assert batch["valid"].tolist() == [True] * 3 * repeats
    assert set(batch) == {"video", "label", "id", "row", "valid", *["target"] * (split == "train")}
    if split == "train":
        assert batch["target"].shape == (6, classes)
        np.testing.assert_allclose(batch["target"].sum(axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(batch["target"].min(axis=1), 0.1 / classes)
        np.testing.assert_allclose(batch["target"][0, [3, 173]].sum(), 0.9 + 0.2 / classes, atol=1e-6)


@pytest.mark.parametrize(
    ("recipe", "frames"),
    [
        ("ssv2", [5, 17, 29, 41]),
        ("ssv2_frames", [5, 16, 27, 38]),
        ("kinetics", [5, 17, 28, 39]),
        ("kinetics_dense", [15, 20, 25, 30]),
    ],
)
def test_validation_takes_each_recipes_frames(load, recipe, frames):
    (batch,) = load(recipe, "validation", ["wide,0"])
    assert frame_numbers(batch["video"][0]).tolist() == frames


def test_test_clips_are_ordered_by_view_then_crop(load):
    (batch,) = load("ssv2", "test", ["wide,"])
    assert frame_numbers(batch["video"][0]).tolist() == [[0, 11, 23, 35]] * 3 + [[5, 17, 29, 41]] * 3
    assert (batch["video"][0, :, 2, 0, 0, 0] / 4).round().tolist() == [0, 6, 12] * 2
    assert batch["label"].tolist() == [-1]


@pytest.mark.parametrize(("split", "shape"), [("validation", (1, 4, 12, 12, 3)), ("test", (1, 6, 4, 16, 16, 3))])
def test_evaluation_can_be_compact(load, split, shape):
    (batch,) = load("ssv2", split, ["tall,0"], compact=True)
    assert (batch["video"].shape, batch["video"].dtype) == (shape, np.uint8)


@pytest.mark.parametrize(
    ("recipe", "first", "last", "flipped"),
    [
        ("ssv2", range(11), range(33, 44), 0),
        ("kinetics", range(13), range(34, 47), 0.5),
        ("kinetics_dense", range(31), range(15, 46), 0.5),
    ],
)
def test_repeats_share_frames_but_draw_their_own_crop_and_flip(load, recipe, first, last, flipped):
    (batch,) = load(recipe, "train", ["wide,0"] * 250, *PLAIN)
    video = batch["video"]
    frames, flips = frame_numbers(video), video[:, 2, 0, 0, 0] > video[:, 2, 0, 0, -1]
    np.testing.assert_array_equal(frames[::2], frames[1::2])
    assert (set(frames[:, 0]), set(frames[:, -1])) == (set(first), set(last))
    assert (flips.mean(), np.mean(flips[::2] != flips[1::2])) == pytest.approx((flipped, flipped), abs=0.08)
    assert np.mean((video[::2] != video[1::2]).any(axis=(1, 2, 3, 4))) > 0.95
    assert not np.diff(video[:, 1:], axis=2).any(), "one crop holds for all frames"


def test_motion_shift_moves_the_crop_in_a_line(load):
    (batch,) = load("ssv2", "train", ["tall,0"] * 10, *PLAIN, "random_resized_crop.motion_shift = True")
    middles = batch["video"][:, 1].mean(axis=(2, 3)) / 4
    assert np.abs(middles[:, -1] - middles[:, 0]).mean() > 2
    np.testing.assert_allclose(middles, np.linspace(middles[:, 0], middles[:, -1], 4, axis=1), atol=1.5)


def test_short_side_jitter_reaches_every_offset(load):
    (batch,) = load("ssv2", "train", ["wide,0"] * 60, *PLAIN, JITTER, "jitter_short_side.short_side = (16, 16)")
    corners = (batch["video"][:, 1:, 0, 0, 0] / 4).round()
    assert (set(corners[:, 0]), set(corners[:, 1])) == (set(range(5)), set(range(17)))


def test_short_side_jitter_scales_and_can_crop_at_a_fixed_place(load):
    settings = ["jitter_short_side.short_side = (12, 15)", "jitter_short_side.position = 2"]
    (batch,) = load("ssv2", "train", ["tall,0"] * 30, *PLAIN, JITTER, *settings)
    pixel_widths = (batch["video"][:, 2, 0, 0, 6] - batch["video"][:, 2, 0, 0, 5]) / 4
    assert set((24 / pixel_widths).round()) == {12, 13, 14, 15}
    assert (batch["video"][:, 1, 0, -1, 0] / 4 > 38).all()


def test_a_seed_repeats_and_another_seed_or_epoch_differs(load):
    def videos(*bindings, seed=0):
        stream = load("kinetics", "train", ["wide,0", "tall,1"] * 4, *bindings, seed=seed, epochs=2)
        return np.array([batch["video"] for batch in stream])

    first = videos()
    np.testing.assert_array_equal(videos("rand_augment_frames.whole_frames = True"), first)
    assert not np.array_equal(first[0], first[1])
    assert not np.array_equal(videos(seed=1), first)


def test_each_augmentation_changes_its_share_of_clips(load):
    def videos(*bindings):
        return next(iter(load("ssv2", "train", ["wide,0"] * 100, *PLAIN, *bindings)))["video"]

    plain = videos()
    inverted = videos("rand_augment_frames.config = 'rand-n1'", "rand_augment_frames.operations = ['Invert']")
    changed = (inverted != plain).any(axis=(1, 2, 3, 4))
    np.testing.assert_allclose(inverted[changed], 255 - plain[changed], atol=1e-3)
    assert (changed.mean(), np.mean(changed[::2] != changed[1::2])) == pytest.approx((0.5, 0.5), abs=0.12)
    erased = videos("erase_rectangles.probability = 0.25")
    assert (erased != plain).any(axis=(1, 2, 3, 4)).mean() == pytest.approx(0.25, abs=0.08)


def test_training_can_stay_uint8_with_the_shared_steps(load):
    (batch,) = load(
        "kinetics",
        "train",
        ["wide,0", "tall,1"],
        "recipe.plan = [@check_label, @probe_clip, %SAMPLER, @resize_short_side, @crop_frames, @flip_frames]",
        "recipe.tensor = [@rand_augment_frames, @finish_video]",
        "recipe.batch = []",
        compact=True,
    )
    assert (batch["video"].shape, batch["video"].dtype) == ((2, 4, 12, 12, 3), np.uint8)


def test_bad_and_padding_slots_hold_copies_and_lend_no_label(load, caplog):
    lines = ["wide,1", "gone.mp4,2", "tall,174", "tall,-1"]
    (batch,) = load("ssv2", "train", lines, "mix_clips.smoothing = 0", batch_size=5, drop_remainder=False)
    assert batch["valid"].tolist() == [True] * 2 + [False] * 8
    assert batch["label"].tolist() == [1] * 10
    np.testing.assert_allclose(batch["target"][:, 1], 1)
    assert "gone.mp4" in caplog.text and "outside 0..173" in caplog.text and "it has no label" in caplog.text


@pytest.mark.parametrize(
    ("line", "binding", "message"),
    [
        ("wide,400", "CROPS = 3", r"its label 400 is outside 0\.\.399.*NUM_CLASSES.*list.csv:2"),
        ("wide,0", "cut_test_crops.size = 17", "28x16 frame .* too small for test crops of 17"),
        ("gone.mp4,0", "CROPS = 3", "gone.mp4"),
    ],
)
def test_evaluation_stops_at_a_bad_row(load, line, binding, message):
    with pytest.raises(DataError, match=message):
        list(load("kinetics", "test", [line], binding))


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("FRAMES = 0", "length must be a whole number from 1"),
        ("random_resized_crop.scale = (0.5, 0.1)", "scale must be a pair"),
        ("flip_repeats.probability = 2", "probability must be a number, from 0 to 1"),
        ("rand_augment_frames.config = 'rand-x3'", "Cannot read the RandAugment config"),
        ("erase_rectangles.mode = 'pixels'", "Did you mean 'pixel'"),
        ("mix_clips.mixup_alpha = -1", "mixup_alpha must be a number, 0 or more"),
        (f"{JITTER}\njitter_short_side.short_side = (8, 20)", "cannot hold a crop of 12"),
        ("recipe.plan = [@probe_clip, %SAMPLER]", "No crop is planned"),
        ("recipe.plan = [@probe_clip, @random_resized_crop, %SAMPLER]", "must come after a step that samples"),
        ("recipe.plan = [@probe_clip, %SAMPLER, @random_resized_crop, @repeat_clip]", "must come before the crop"),
        ("recipe.plan = [@probe_clip, %SAMPLER, @random_resized_crop, @resize_short_side]", "before any crop"),
        ("recipe.plan = [@probe_clip, %SAMPLER, @random_resized_crop, @crop_frames]", "Plan that crop last"),
        ("recipe.plan = [@probe_clip, %SAMPLER, @crop_frames, @flip_repeats]", "use flip_frames"),
        ("recipe.tensor = [@finish_crops, @rand_augment_frames]", "It takes uint8 pixels"),
        ("recipe.tensor = [@erase_rectangles, @finish_crops]", "must come after finish_crops"),
        ("recipe.batch = [@mix_clips, @flatten_repeats]", "after finish_crops and flatten_repeats"),
    ],
)
def test_a_wrong_recipe_fails_when_it_is_built(load, binding, message):
    with pytest.raises(ConfigError, match=message):
        load("ssv2", "train", ["wide,0"], binding)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_real_clips_run_at_the_published_size(shared, tmp_path, recipe, split):
    manifest = tmp_path / "list.txt"
    manifest.write_text("".join(f"{path} {label}\n" for label, path in enumerate(REAL)))
    options = {"manifest": manifest, "root": shared / "media", "batch_size": 1, "on_error": "raise"}
    rows = set()
    for batch in mmpre.load(recipe, split=split, **options):
        assert batch["video"].shape[-4:] == (3, 16, 224, 224)
        assert batch["valid"].all() and 0.1 < batch["video"][..., ::7, ::7].std() < 3
        rows.update(batch["row"].tolist())
    assert rows == set(range(len(REAL)))


def test_finish_videos_settings_hold_in_training(load):
    lines = ["wide,0", "tall,1"]
    always = ["erase_rectangles.probability = 1", "mix_clips.mixup_alpha = 0", "rand_augment_frames.config = None"]
    (usual,) = load("kinetics", "train", lines, *always)
    changed = ["finish_video.layout = 'thwc'", "finish_video.dtype = 'float16'"]
    (batch,) = load("kinetics", "train", lines, *always, *changed)
    np.testing.assert_array_equal(batch["video"], np.moveaxis(usual["video"], 1, -1).astype(np.float16), strict=True)
    np.testing.assert_array_equal(batch["target"], usual["target"])


@pytest.mark.parametrize(
    ("bindings", "variable"),
    [
        (["FRAMES = 200000"], "EXAMPLE_FRAMES"),
        (["FRAMES = 90000", "SHORT_SIDE = 224", "CROP_SIZE = 224"], "EXAMPLE_BYTES"),
        (["FRAMES = 20000", "SHORT_SIDE = 224", "CROP_SIZE = 224"], "EXAMPLE_BYTES"),  # Too large only as floats.
        (["CROP_SIZE = 100000"], "FRAME_PIXELS"),
    ],
)
def test_an_absurd_size_names_its_limit_at_once(load, bindings, variable):
    with pytest.raises(ConfigError, match=f"over the limit of .* raise MMPRE_MAX_{variable}"):
        load("kinetics", "validation", ["wide,0"], *bindings)


@pytest.mark.parametrize(
    ("label_type", "cells", "labels"),
    [("multi", ["a;c", "b"], [[1, 0, 1], [0, 1, 0]]), ("real", ["0.5", "-3"], [0.5, -3])],
)
def test_several_labels_and_real_ones_are_mixed_like_the_pixels(folder, tmp_path, label_type, cells, labels):
    (tmp_path / "list.csv").write_text(f"path,label\nwide,{cells[0]}\ntall,{cells[1]}\n")
    bindings = [*SMALL, "NUM_CLASSES = 3", f"read_clips.label_type = '{label_type}'", "repeat_clip.repeats = 1"]
    options = {"manifest": tmp_path / "list.csv", "root": folder, "batch_size": 2, "shuffle": False}
    batch = next(iter(mmpre.load("kinetics", "train", bindings=bindings, **options)))
    label, target = batch["label"], batch["target"]
    assert label.dtype == target.dtype == np.float32
    np.testing.assert_array_equal(label, labels)
    share = np.ravel(target[0] - label[1])[0] / np.ravel(label[0] - label[1])[0]
    assert 0 < share < 1
    np.testing.assert_allclose(target, share * label + (1 - share) * label[::-1], atol=1e-6)
