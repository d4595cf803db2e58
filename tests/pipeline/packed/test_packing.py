import itertools

import pytest
import tensorflow as tf

import mmpre
from tests import toy

PACKED = ["recipe.pack = @toy_pairs", "recipe.pack_window = 6", "recipe.plan = [@toy_draw, @toy_refuse]"]
PACKED += ["train/recipe.outputs = ['draw', 'rows']"]


@mmpre.step("plan")
def toy_refuse(example):
    return mmpre.reject(example, example["row"] == 5, "it is too long.")


@mmpre.step("pack")
def toy_pairs(window):
    def merge(pair):
        rows = tf.ensure_shape(tf.concat([pair["row"], [-1]], axis=0)[:2], [2])
        return {**{key: value[0] for key, value in pair.items()}, "rows": rows}

    return window.batch(2).map(merge)


def packed(folder, **options):
    return toy.load(folder, 20, batch_size=2, bindings=PACKED, **options)


def rows(stream, batches):
    return [batch["rows"].tolist() for batch in itertools.islice(stream, batches)]


def test_it_is_endless_loses_only_bad_rows_and_resumes_anywhere(tmp_path):
    stream = packed(tmp_path)
    states, batches = zip(*((stream.state(), rows(stream, 1)[0]) for _ in range(12)), strict=True)
    found = [row for batch in batches for pair in batch for row in pair if row >= 0]
    assert sorted(found[:19]) == sorted(found[19:38]) == [row for row in range(20) if row != 5]
    assert stream.skipped >= 2 and stream.batches_per_epoch is None
    for position in (1, 2, 3, 7):
        stream.seek(states[position])
        assert rows(stream, 4) == list(batches[position : position + 4])


def test_a_state_belongs_to_its_rank(tmp_path):
    with pytest.raises(mmpre.ConfigError, match="rank was 0 and is now 1"):
        packed(tmp_path, shard=(1, 2), state=packed(tmp_path, shard=(0, 2)).state())


def test_raising_stops_at_a_row_that_cannot_be_planned(tmp_path):
    with pytest.raises(mmpre.MediaError, match=r"good5\.mp4: it is too long"):
        rows(packed(tmp_path, on_error="raise"), 20)


def test_evaluation_is_never_packed(tmp_path):
    assert len(toy.valid_examples(packed(tmp_path, split="test", on_error="skip"))) == 19
