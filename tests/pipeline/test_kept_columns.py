import numpy as np
import pytest
import tensorflow as tf

import mmpre
from mmpre.cli.main import main
from tests import toy
from tests.manifest_samples import json_lines, write

RECORDS = [
    {"path": "a.mp4", "caption": "Café", "score": 1, "tags": ["x", "y"], "boxes": [[1, 2]]},
    {"path": "b.mp4", "score": 2, "tags": [], "boxes": [[3, 4], [5, 6]]},
]
KEEP = ["caption", "score", "tags", "boxes"]


@mmpre.step("tensor")
def double_score(example):
    return {**example, "score": 2 * example["score"]}


@mmpre.step("pack")
def pack_pairs(window):
    def merge(plans):
        rows = tf.pad(plans["row"], [[0, 1]])
        first = {key: plans[key][0] for key in ("id", "row", "seed", "error", "draw")}
        return first | {"packed_row": rows, "packed_valid": tf.constant([True, True, False])}

    return window.batch(2, drop_remainder=True).map(merge)


def load(folder, records=RECORDS, split="test", **options):
    options.setdefault("manifest", write(folder, "m.jsonl", json_lines(*records)))
    return mmpre.load(toy.write_recipe(folder), split, **{"batch_size": 2, **options})


def check(batch, scores=(1, 2)):
    assert batch["caption"].tolist() == ["Café", ""]
    np.testing.assert_array_equal(batch["score"], np.array(scores, np.int64), strict=True)
    assert batch["tags"].tolist() == [["x", "y"], ["", ""]]
    assert batch["tags_mask"].tolist() == [[True, True], [False, False]]
    assert batch["boxes"].tolist() == [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert batch["boxes_mask"][..., 0].tolist() == [[True, False], [True, True]]


def test_columns_reach_steps_and_batches_and_the_state(tmp_path):
    stream = load(tmp_path, keep=KEEP, bindings="recipe.tensor = [@double_score]")
    state = stream.state()
    check(next(stream), (2, 4))
    with pytest.raises(mmpre.ConfigError, match="manifest rows"):
        changed = [RECORDS[0] | {"caption": "Tea"}, RECORDS[1]]
        load(tmp_path, changed, keep=KEEP, bindings="recipe.tensor = [@double_score]", state=state)


def test_columns_are_in_caches_and_exports(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        write(tmp_path, name, "data")
    whole, part = load(tmp_path, keep=KEEP).state(), load(tmp_path, keep="tags").state()
    data = [str(tmp_path / "toy.gin"), "--manifest", str(tmp_path / "m.jsonl"), "--split", "test"]
    for job in ("cache", "export"):
        assert main([job, *data, "--keep", "caption,score", "--keep=tags,boxes", "--out", str(tmp_path / job)]) == 0
    check(next(mmpre.read(tmp_path / "export", 2)))
    check(next(load(tmp_path, manifest=None, cache_dir=tmp_path / "cache", keep=KEEP, state=whole)))
    assert "score" not in next(load(tmp_path, cache_dir=tmp_path / "cache", keep="tags", state=part))
    with pytest.raises(mmpre.ConfigError, match=r"the cache has no column 'other'.*--keep other"):
        load(tmp_path, manifest=None, cache_dir=tmp_path / "cache", keep="other")
    with pytest.raises(mmpre.DataError, match=r"stale.*'tags'"):
        load(tmp_path, [RECORDS[0] | {"tags": ["z"]}, RECORDS[1]], cache_dir=tmp_path / "cache", keep="tags")


def test_a_mixture_gets_one_shape_and_type(tmp_path):
    one = write(tmp_path, "one.csv", 'path,score,tags\na.mp4,0.5,"[1, 2, 3]"\n')
    other = write(tmp_path, "other.jsonl", {"path": "b.mp4", "score": 2, "tags": [4]})
    batch = next(load(tmp_path, manifest={"one": one, "other": other}, bindings="KEEP = ['score', 'tags']"))
    assert (batch["score"].tolist(), batch["tags"].tolist()) == ([0.5, 2], [[1, 2, 3], [4, 0, 0]])


def test_a_packed_sequence_lists_the_columns_of_its_examples(tmp_path):
    records = [{"path": f"{row}.mp4", "caption": f"c{row}", "tags": [row, row]} for row in range(4)]
    bindings = ["recipe.pack = @pack_pairs", "recipe.pack_window = 4", "recipe.outputs = ['packed_row']"]
    batch = next(load(tmp_path, records, "train", keep=["caption", "tags"], bindings=bindings))
    rows = batch["packed_row"][:, :2].tolist()
    assert sorted(rows[0] + rows[1]) == [0, 1, 2, 3]
    assert batch["caption"].tolist() == [f"c{first}" for first, _ in rows]
    assert batch["packed_caption"].tolist() == [[f"c{first}", f"c{second}", ""] for first, second in rows]
    assert batch["packed_tags"][..., 1].tolist() == [[*pair, 0] for pair in rows]
    assert batch["packed_tags_mask"][0, :, 0].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("captoin", "has no column 'captoin' to keep. Did you mean 'caption'"),
        ("valid", "mmpre uses that key itself"),
        ("path", "the files that the recipe reads"),
        ("label", "among the recipe's outputs already"),
        ("video", "makes a feature of that name"),
    ],
)
def test_a_name_that_cannot_be_kept_is_refused(tmp_path, name, message):
    manifest = write(tmp_path, "m.csv", "path,label,caption,video\na.mp4,1,b,c\n")
    with pytest.raises(mmpre.Error, match=message):
        mmpre.load("kinetics", "test", manifest=manifest, keep=[name])
