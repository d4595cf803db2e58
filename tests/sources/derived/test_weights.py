import collections
import itertools

import gin
import numpy as np
import pytest
import seqio

import mmpre
from mmpre.errors import ConfigError, ManifestError
from mmpre.pipeline import members
from mmpre.pipeline.order import Order
from tests import toy
from tests.manifest_samples import write


def manifest(folder, name="a.csv", **columns):
    lines = (
        ",".join(map(str, [f"{row}.mp4", *cells])) for row, cells in enumerate(zip(*columns.values(), strict=True))
    )
    return write(folder, name, "\n".join([",".join(["path", *columns]), *lines]))


def weights_of(folder, path, split="train", bindings=(), **options):
    bindings = [*bindings, *(f"recipe.{name} = {value!r}" for name, value in options.items())]
    (member,) = members.select(toy.write_recipe(folder), split, bindings=bindings).read(path)
    return None if member.weights is None else member.weights / member.weights.sum()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weights": "w"}, [1, 3, 0, 4]),
        ({"balance": "label"}, [1, 1, 1, 3]),
        ({"balance": "label", "weights": "w"}, [1, 3, 0, 4]),
        ({"balance": "site", "weights": "w"}, [1, 3, 0, 4]),
        ({"balance": "site"}, [1, 1, 1, 1]),
        ({"balance": "speaker"}, [3, 3, 6, 4]),
    ],
)
def test_each_rows_share(tmp_path, options, expected):
    path = manifest(tmp_path, label="aaab", w=[1, 3, 0, 4], site="xxyy", speaker=[7, 7, 9, ""])
    np.testing.assert_allclose(weights_of(tmp_path, path, **options), np.divide(expected, sum(expected)))
    assert weights_of(tmp_path, path, "validation", **options) is None


def test_a_row_of_several_classes_has_the_sum_of_their_shares(tmp_path):
    options = {"balance": "label", "bindings": ["read_clips.label_type = 'multi'"]}
    found = weights_of(tmp_path, manifest(tmp_path, label=["a;b", "a", "c"]), **options)
    np.testing.assert_allclose(found * 3, [1.5, 0.5, 1])


@pytest.mark.parametrize(
    ("cells", "options", "error", "message"),
    [
        ([1, -2], {"weights": "w"}, ManifestError, r"a.csv:3: its weight, in 'w', is -2. Write a number"),
        ([1, ""], {"weights": "w"}, ManifestError, "a.csv:3: .* is empty"),
        ([1, "heavy"], {"weights": "w"}, ManifestError, "a.csv:3: .* is 'heavy'"),
        ([0, 0], {"weights": "w"}, ManifestError, "every row's 'w' is 0"),
        ([1, 2], {"weights": "v"}, ManifestError, "has no column 'v'"),
        ([1, 2], {"balance": "label"}, ManifestError, "no row has a 'label'"),
        ([1, 0.5], {"balance": "w"}, ConfigError, "set `weights`"),
        ([1, 2], {"balance": True}, ConfigError, "must name a column"),
    ],
)
def test_unusable_weights(tmp_path, cells, options, error, message):
    with pytest.raises(error, match=message):
        weights_of(tmp_path, manifest(tmp_path, w=cells), **options)


def test_a_column_of_weights_changes_nothing_unless_it_is_named(tmp_path, caplog):
    assert weights_of(tmp_path, manifest(tmp_path, weight=[1, 2])) is None
    assert "To sample by it, set `weights`" in caplog.text


def test_every_epoch_is_within_one_of_the_weights_and_the_mean_is_exact():
    weights = np.array([0, 0.25, 1.5, 3.25, 0, 1])
    slots = Order([6], 3, 6, shuffle=True, weights=[weights]).slots(range(2000))
    counts = np.array([np.bincount(rows, minlength=6) for rows in slots.row.reshape(-1, 6)])
    assert (np.abs(counts - weights) < 1).all()
    np.testing.assert_allclose(counts.mean(axis=0), weights, atol=0.04)  # 3.5 standard errors.
    assert len({*zip(slots.epoch, slots.row, slots.copy, strict=True)}) == len(slots.row)


def test_a_balanced_stream_resumes_on_other_ranks_and_draws_anew_for_each_copy(tmp_path):
    options = {"manifest": manifest(tmp_path, label="aaaaaaab"), "balance": "label", "epochs": 3}
    recipe = toy.write_recipe(tmp_path)
    whole = mmpre.load(recipe, batch_size=4, **options)
    first, state, rest = toy.valid_examples([next(whole)]), whole.state(), toy.valid_examples(whole)
    assert [row for row, _ in first + rest].count(7) == 12
    assert len({draw for _, draw in first + rest}) == 24
    ranks = [mmpre.load(recipe, batch_size=2, shard=(rank, 2), state=state, **options) for rank in range(2)]
    assert toy.valid_examples(itertools.chain(*zip(*ranks, strict=True))) == rest
    with pytest.raises(ConfigError, match="another stream"):
        mmpre.load(recipe, batch_size=4, state=state, **options | {"balance": None})


def test_a_mixtures_member_has_weights_of_its_own(tmp_path):
    paths = {"a": manifest(tmp_path, w=[0, 0, 1, 3]), "b": manifest(tmp_path, "b.csv", label="xxxy")}
    stream = mmpre.load(toy.write_recipe(tmp_path), manifest=paths, bindings="a/recipe.weights = 'w'")
    (batch,) = stream
    counts = collections.Counter(zip(batch["member"], batch["row"].tolist(), strict=True))
    assert counts == {("a", 2): 1, ("a", 3): 3, **{("b", row): 1 for row in range(4)}}


def test_seqio_samples_by_weight(tmp_path, global_gin):
    mmpre.register_task("toy_weighted", toy.write_recipe(tmp_path, "recipe.weights = 'w'"))
    try:
        gin.parse_config(f"MANIFEST = {str(manifest(tmp_path, w=[0, 0, 1, 3]))!r}")
        dataset = seqio.get_mixture_or_task("toy_weighted").get_dataset(None, "train", seed=1)
        assert sorted(example["row"] for example in dataset.as_numpy_iterator()) == [2, 3, 3, 3]
    finally:
        seqio.TaskRegistry.remove("toy_weighted")
