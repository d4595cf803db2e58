import numpy as np
import pytest
import tensorflow as tf

import mmpre
from tests import toy


@mmpre.host_step("tensor", outputs={"noise": (("count",), "float32"), "name": ((), str), "large": None})
def host_noise(example, *, rng, split, count=2, fail_at=-1):
    assert isinstance(example["row"], np.int64) and "seed" not in example
    if example["row"] == fail_at:
        raise mmpre.DataError("it is too dull. Remove the row.")
    example["large"] += 1
    return {**example, "noise": rng.random(count), "name": f"{split} {example['id']} é"}


@mmpre.host_step("tensor", outputs={"value": ((2,), "uint8")})
def host_call(example, *, function=None):
    return function(example)


@mmpre.host_step("batch")
def host_watch(batch, *, most=0):
    if batch["row"].max() > most:
        raise ValueError("too far")


NOISE = ["recipe.tensor = [@host_noise]", "recipe.outputs = ['noise', 'name', 'large']", "host_noise.count = 3"]


def test_it_gets_numpy_and_draws_by_seed_epoch_and_row_alone(tmp_path):
    first, second = toy.load(tmp_path, 4, bindings=NOISE, batch_size=4, shuffle=False, epochs=2)
    assert first["name"].tolist() == [f"train good{row}.mp4 é" for row in range(4)]
    assert first["large"][:, -1].tolist() == [2, 3, 4, 5]
    assert first["noise"].shape == (4, 3) and len({*first["noise"].flat, *second["noise"].flat}) == 24
    other = next(toy.load(tmp_path, 4, bindings=NOISE, batch_size=2, shard=(1, 2)))
    np.testing.assert_array_equal(other["noise"], first["noise"][other["row"]])


def test_raising_rejects_the_row_and_bad_rows_are_passed_over(tmp_path, caplog):
    bindings = [*NOISE, "host_noise.fail_at = 2"]
    batch = next(toy.load(tmp_path, 4, "test", bad=[0], bindings=bindings, batch_size=5, on_error="skip"))
    assert batch["valid"].tolist() == [False, True, False, True, False]
    assert "it is row 0" in caplog.text and "good2.mp4: it is too dull. Remove the row." in caplog.text


def call(function):
    return host_call({"pixels": tf.ones([3])}, function=function)


def test_any_other_error_names_the_step_and_its_line():
    error = call(lambda example: 1 / 0)["error"].numpy().decode()
    assert "step_failed" in error and "host_call raised ZeroDivisionError at " in error and __file__ in error
    assert "list it in `outputs`" in call(lambda example: example["pixels"].fill(0))["error"].numpy().decode()
    assert call(lambda example: {"value": [1, 255]})["value"].numpy().tolist() == [1, 255]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({}, "did not return 'value'"),
        ([1, 2], "returned a list"),
        ({"value": [1, 2], "pixels": 0}, "returned 'pixels'. Add its shape"),
        ({"value": [1, 2, 3]}, r"int64 \[3\] for 'value', which does not fit the uint8 \[2\]"),
        ({"value": [0.5, 1]}, "does not fit"),
        ({"value": [1, 256]}, "does not fit"),
        ({"value": "no"}, "does not fit"),
    ],
)
def test_a_result_that_differs_from_the_outputs_stops_the_run(result, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        call(lambda example: result)


def test_an_error_on_a_batch_stops_the_run(tmp_path):
    stream = toy.load(
        tmp_path, 4, "test", batch_size=2, bindings=["recipe.batch = [@host_watch]", "host_watch.most = 1"]
    )
    assert next(stream)["valid"].all()
    with pytest.raises(mmpre.DataError, match=r"host_watch raised ValueError.*too far"):
        next(stream)
