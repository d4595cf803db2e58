import gin
import numpy as np
import pytest
import tensorflow as tf

import mmpre
from mmpre.core.plans import VideoPlan
from mmpre.pipeline import feed
from mmpre.pipeline.building import maps
from tests import toy

traces = []


@mmpre.step("tensor")
def count_traces(example):
    traces.append(1)
    return example


@gin.configurable
def plain_shift(dataset, amount=0.0):
    return dataset.map(lambda example: {**example, "draw": example["draw"] + amount})


def mixture(folder, names, *bindings, bad=(), rows=4, **options):
    manifest = {
        name: toy.write_manifest(folder, rows, name=f"{name}.csv", bad=range(rows) if name in bad else ())
        for name in names
    }
    return mmpre.load(toy.write_recipe(folder), manifest=manifest, bindings=bindings, **options)


def draws(stream):
    return {
        (member, row): draw
        for batch in stream
        for member, row, draw in zip(batch["member"], batch["row"].tolist(), batch["draw"].tolist(), strict=True)
    }


def test_equal_members_are_traced_once_and_others_keep_their_own_settings(tmp_path):
    traces.clear()
    same = draws(mixture(tmp_path, "abcdef", "recipe.tensor = [@count_traces]"))
    assert len(traces) == 1 and len(same) == 24 == len(set(same.values()))

    own = ["b/toy_draw.scale = 2", "c/toy_draw.scale = 4", "e/plain_shift.amount = 1", "f/plain_shift.amount = 2"]
    own += [f"{name}/recipe.tensor = [@plain_shift]" for name in "ef"]
    change = {"b": (2, 0), "c": (4, 0), "e": (1, 1), "f": (1, 2)}
    expected = {key: np.polyval(change.get(key[0], (1, 0)), draw) for key, draw in same.items()}
    assert list(draws(mixture(tmp_path, "abcdef", *own)).items()) == list(expected.items())


@pytest.mark.parametrize(("names", "rows"), [("a", 4), ("abc", 4), ("abc", 30)])
def test_a_member_or_a_small_set_of_nothing_but_bad_rows_stops_the_run(tmp_path, names, rows):
    with pytest.raises(mmpre.DataError, match=r"rows of .*a\.csv were bad"):
        list(mixture(tmp_path, names, bad="a", rows=rows, batch_size=3))


def test_large_plans_take_several_places_of_a_parallel_map(monkeypatch):
    monkeypatch.setenv("MMPRE_MAX_DECODED_BYTES_PER_THREAD", str(3 * 100 * 100))  # Six frames in all.
    started = []

    def plan(row):
        frames = tf.range(tf.where(row < 20, 3, 0))
        size = tf.fill([2], 100)
        return VideoPlan({"row": row}).start("", size, frames=frames, fps=25.0, template="", with_audio=False)

    def note(row):
        started.append(int(row))
        return row

    plans = tf.data.Dataset.range(30).map(plan)
    decode = maps.Traced(
        lambda example: {"row": tf.ensure_shape(tf.numpy_function(note, [example["row"]], tf.int64), [])},
        plans.element_spec,
        maps.scale_for(plans.element_spec),
    )
    rows = []
    for example in feed.with_threads(maps.apply([decode], plans, 12), 5):  # TensorFlow adds no prefetch of its own.
        rows.append(int(example["row"]))
        assert rows[-1] >= 17 or max(started) <= rows[-1] + 2  # Half the budget each, beside the one handed over.
    assert rows == sorted(started) == list(range(30))
