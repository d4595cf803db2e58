import concurrent.futures
import threading

import gin
import numpy as np
import pytest
import tensorflow as tf

import mmpre
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.members import import_tasks
from tests import toy

inside, looked = threading.Event(), threading.Event()


@gin.configurable(module="trainer")
def learning_rate(value=0.0):
    return value


@mmpre.step("tensor")
def pause_building(example):
    inside.set()
    assert looked.wait(30)
    return {**example, "draw": example["draw"] * 0 + learning_rate()}


def test_no_other_thread_notices_a_stream_being_built(tmp_path, global_gin):
    gin.parse_config("learning_rate.value = 0.5")
    gin.finalize()
    before = gin.config_str()
    bindings = ["recipe.tensor = [@pause_building]", "learning_rate.value = 7.0"]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        building = pool.submit(toy.load, tmp_path, 8, bindings=bindings)
        assert inside.wait(30)
        try:
            assert (learning_rate(), gin.config_str(), gin.config_is_locked()) == (0.5, before, True)
            with pytest.raises(RuntimeError, match="locked"):
                gin.bind_parameter("learning_rate.value", 1)
            with gin.unlock_config():
                gin.parse_config("learning_rate.value = 0.25")
        finally:
            looked.set()
        assert set(next(building.result())["draw"]) == {7}
    assert learning_rate() == 0.25 and gin.config_is_locked() and "0.25" in gin.operative_config_str()
    assert type(gin.config._CONFIG) is dict


@pytest.fixture
def namesakes():
    """A step and a plain preprocessor of the user's, with the names of built-in steps."""
    import_tasks()

    @mmpre.step("plan")
    def flip_frames(example, *, probability=0.0):
        return {**example, "draw": tf.constant(probability, tf.float64)}

    @gin.configurable
    def do_nothing(dataset):
        return dataset.map(lambda example: {**example, "draw": example["draw"] + 1})

    yield
    for name in ("flip_frames", "do_nothing"):
        gin.config._REGISTRY.pop(f"{__name__}.{name}")


def test_a_users_step_wins_its_name_except_in_built_in_recipes(tmp_path, namesakes):
    own = ["recipe.plan = [@flip_frames]", "flip_frames.probability = 0.25", "recipe.tensor = [@do_nothing]"]
    np.testing.assert_array_equal(next(toy.load(tmp_path, 8, bindings=own))["draw"], 1.25)

    config = Config(["av_sync.gin"], ["recipe.batch = [@flip_frames]"])
    for each in (config, Config((), [config.text])):
        with each.active():
            bound = gin.get_bindings("recipe")
            assert gin.query_parameter("mmpre.flip_frames.probability") == 0.5
        assert {step.__module__.partition(".")[0] for step in bound["plan"]} == {"mmpre"}
        assert bound["batch"][0].__module__ == __name__
