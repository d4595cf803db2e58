import gin
import numpy as np
import pytest
import seqio
import tensorflow as tf

import mmpre
from mmpre.core import seeds
from tests import toy


@gin.configurable
@seqio.map_over_dataset
def seqio_add(example, amount=0.0):
    return {**example, "draw": example["draw"] + amount, "own": seeds.uniform(mmpre.step_seed(example, "seqio_add"))}


@gin.configurable
def seqio_filter(dataset):
    return dataset.filter(lambda example: example["row"] != 1)


@mmpre.step("tensor")
def toy_double(example):
    return {**example, "draw": example["draw"] * 2}


@mmpre.step("batch", only="training")
def toy_twice(batch, *, seed):
    doubled = {key: tf.repeat(value, 2, axis=0) for key, value in batch.items() if key != "seed"}
    return {**doubled, "seed": batch["seed"], "mix": tf.fill([2 * batch["row"].shape[0]], seeds.uniform(seed))}


@gin.configurable(module="trainer")
def trim_streams(size=0):
    """Named like a built-in step. A trainer's own gin cannot then include the recipes that list that step."""
    return size


def draws(folder, *bindings, split="test", key="draw"):
    return next(toy.load(folder, 4, split, batch_size=4, shuffle=False, bindings=bindings))[key]


def test_steps_can_be_added_and_moved_beside_plain_seqio_preprocessors(tmp_path):
    plain = draws(tmp_path)
    one = draws(tmp_path, "recipe.tensor = [@seqio_add, @toy_double]", "seqio_add.amount = 1.0")
    other = draws(tmp_path, "recipe.tensor = [@toy_double, @seqio_add]", "seqio_add.amount = 1.0")
    np.testing.assert_allclose([one, other], [(plain + 1) * 2, plain * 2 + 1])


def test_each_occurrence_of_a_step_has_its_own_seed_and_settings(tmp_path):
    twice = [
        "recipe.plan = [@toy_draw, @again/toy_draw]",
        "again/toy_draw.key = 'more'",
        "recipe.outputs = ['draw', 'mo*']",
    ]
    np.testing.assert_array_equal(draws(tmp_path, *twice), draws(tmp_path))
    assert not set(draws(tmp_path, *twice, key="more")) & set(draws(tmp_path))


def test_a_splits_scope_holds_for_that_split_only(tmp_path):
    assert not draws(tmp_path, "train/toy_draw.scale = 0", split="train").any()
    assert draws(tmp_path, "train/toy_draw.scale = 0").all()


def test_batch_steps_see_whole_batches_with_a_seed_each(tmp_path):
    bindings = ["recipe.batch = [@toy_twice, @seqio_add]"]
    first, second = toy.load(tmp_path, 4, batch_size=2, bad=(3,), shuffle=False, bindings=bindings)
    assert second["row"].tolist() == [2] * 4 and second["valid"].tolist() == [True, True, False, False]
    assert first["mix"][0] != second["mix"][0]
    assert set(first) == {"id", "row", "valid", "draw", "large", "mix", "own"}


def test_a_plain_preprocessors_settings_are_in_the_fingerprint(tmp_path):
    bindings = ["recipe.tensor = [@seqio_add]", "seqio_add.amount = 1.0"]
    state = toy.load(tmp_path, 8, bindings=bindings).state()
    with pytest.raises(mmpre.ConfigError, match=r"seqio_add\.amount differs"):
        toy.load(tmp_path, 8, bindings=[*bindings, "seqio_add.amount = 2.0"], state=state)


def test_a_preprocessor_that_drops_rows_is_caught(tmp_path):
    with pytest.raises(mmpre.ConfigError, match="each row must keep its slot"):
        list(toy.load(tmp_path, 8, "test", batch_size=2, bindings="recipe.tensor = [@seqio_filter]"))


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("recipe.plan = [@toy_draw, @toy_double]", "toy_double is a tensor step, but stands in recipe.plan"),
        ("recipe.plan = [@crop_frames, @probe_clip]", "crop_frames cannot be built: It needs a plan for `video`"),
        ("recipe.plan = [@trim_streams, @probe_clip]", "trim_streams cannot be built: It needs audio"),
        ("recipe.plan = [@probe_clip, @crop_frames, @resize_short_side]", "must come before any crop"),
        ("recipe.plan = ['toy_draw']", "List steps as references"),
        ("recipe.outputs = ['drew']", "Did you mean 'draw'"),
        ("recipe.plan = [@toy_drew]", "Did you mean 'toy_draw'"),
        ("toy_drew.scale = 1", "Did you mean 'toy_draw'"),
        ("toy_draw.scael = 1", "Did you mean 'scale'"),
        ("toy_draw.key = text", "with text in quotes"),
        ("toy_draw.scale = [1", "A binding reads"),
        ("toy_draw.scale = %SCALE", "%SCALE is used but never set"),
        ("MANIFETS = 'a.csv'", "Did you mean 'MANIFEST'"),
        ("valdation/toy_draw.scale = 2", "Did you mean 'validation'"),
        ("recipe.outputs = 'drew'", "names 'drew'"),
        ("recipe.outputs = 3", "recipe.outputs must list names"),
        ("recipe.source = 'read_clips'", "Write a reference"),
        ("recipe.recent_rows = 2.5e2", "must be whole numbers"),
        ("recipe.max_bad_share = 'x'", "must be a number in 0..1, not 'x'"),
        *((f"recipe.pack_window = {value}", "whole number of at least 1") for value in (0, 2.5, None)),
        ("mixture.tasks = 'absent'", "Unknown recipe 'absent'"),
        ("mixture.rates = [1, 2]", "must give a rate by member"),
        ("include 'absent.gin'", "absent.gin does not exist"),
        ("recipe.plan = [@probe_clip]\nrecipe.outputs = ['frames']", "'frames' has the shape .* need a fixed one"),
    ],
)
def test_mistakes_fail_when_the_pipeline_is_built(tmp_path, binding, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        toy.load(tmp_path, 8, bindings=binding)


def test_a_mistyped_recipe_gets_a_suggestion():
    with pytest.raises(mmpre.ConfigError, match="Did you mean 'av_sync'"):
        mmpre.load("avsync", manifest="never read")


def test_a_binding_for_an_unlisted_step_is_warned_of(tmp_path, caplog):
    toy.load(tmp_path, 8, bindings="flip_frames.probability = 0")
    assert "flip_frames.probability has no effect" in caplog.text


def test_a_file_includes_its_neighbours_and_names_its_data(tmp_path):
    toy.write_recipe(tmp_path)
    own = tmp_path / "own.gin"
    own.write_text(f"include 'toy.gin'\r\nMANIFEST = '{toy.write_manifest(tmp_path, 8)}'\r\n", encoding="utf-8-sig")
    assert len(next(mmpre.load(own))["row"]) == 8


def test_streams_and_a_trainers_locked_config_do_not_touch_each_other(tmp_path, global_gin):
    gin.parse_config(["trainer.trim_streams.size = 5", "toy_draw.scale = 0"])
    gin.finalize()
    before = gin.config_str(), gin.operative_config_str()
    with gin.config_scope("train"):
        small, large = (toy.load(tmp_path, 8, "test", bindings=f"toy_draw.scale = {scale}") for scale in (1, 10))
    np.testing.assert_allclose(next(small)["draw"] * 10, next(large)["draw"])
    assert draws(tmp_path).all()
    assert (gin.config_str(), gin.operative_config_str()) == before
    assert gin.config_is_locked() and trim_streams() == 5


def test_an_error_inside_a_configurable_is_only_its_own_message():
    with pytest.raises(mmpre.ConfigError, match=r"must be multiples of pooling 3[^\n]*$"):
        mmpre.load("molmo", manifest="absent.jsonl", bindings=["crop_layout.pooling = 3"])
