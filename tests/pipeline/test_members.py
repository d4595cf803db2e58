import collections
import itertools

import pytest
import seqio

import mmpre
from mmpre.pipeline.members import select
from tests import toy


@pytest.fixture
def manifests(tmp_path):
    return {
        "few": toy.write_manifest(tmp_path, 3, name="few.csv"),
        "many": toy.write_manifest(tmp_path, 13, name="m.csv"),
    }


def seen(batches):
    return [
        (member, int(row), float(draw))
        for batch in batches
        for member, row, draw, valid in zip(batch["member"], batch["row"], batch["draw"], batch["valid"], strict=True)
        if valid
    ]


def test_training_follows_the_rates_and_resumes_on_other_ranks(tmp_path, manifests):
    recipe = toy.write_recipe(tmp_path, "mixture.rates = {'few': 3, 'many': 1}")
    stream = mmpre.load(recipe, manifest=manifests, epochs=4)
    head = seen(itertools.islice(stream, 3))
    state = stream.state()
    tail = seen(stream)
    assert collections.Counter(member for member, _, _ in head + tail) == {"few": 48, "many": 16}
    assert len({draw for _, _, draw in head + tail}) == 64
    ranks = [mmpre.load(recipe, manifest=manifests, epochs=4, batch_size=4, shard=(r, 2), state=state) for r in (0, 1)]
    assert seen(toy.joined(ranks)) == tail
    with pytest.raises(mmpre.ConfigError, match=r"mixture\.rates differs"):
        mmpre.load(toy.write_recipe(tmp_path), manifest=manifests, state=state)


def test_evaluation_sees_each_row_once_with_its_members_settings(tmp_path, manifests):
    stream = mmpre.load(
        toy.write_recipe(tmp_path), "val", manifest=manifests, batch_size=5, bindings="few/toy_draw.scale = 0"
    )
    expected = [("few", row, False) for row in range(3)] + [("many", row, True) for row in range(13)]
    assert [(member, row, draw > 0) for member, row, draw in seen(stream)] == expected


def test_a_bad_row_names_its_own_manifest(tmp_path, manifests):
    manifests["other"] = toy.write_manifest(tmp_path, 2, bad=(1,), name="other.csv")
    with pytest.raises(mmpre.MediaError, match=r"other\.csv:3"):
        list(mmpre.load(toy.write_recipe(tmp_path), "val", manifest=manifests))


def test_mixtures_over_tasks_from_gin_and_from_seqio(tmp_path, manifests):
    mmpre.register_task("few", toy.write_recipe(tmp_path, "toy_draw.scale = 0"))
    (tmp_path / "many.gin").write_text(toy.RECIPE)
    mmpre.register_task("many", tmp_path / "many.gin")
    (tmp_path / "mix.gin").write_text("mixture.tasks = ['few', 'many']\nmixture.rates = {'few': 1, 'many': 1}")
    mmpre.register_task("from_gin", tmp_path / "mix.gin")
    seqio.MixtureRegistry.add("from_seqio", [("few", 1), ("many", 1)])
    from_gin, from_seqio = (seen(mmpre.load(name, manifest=manifests)) for name in ("from_gin", "from_seqio"))
    assert from_gin == from_seqio
    assert collections.Counter((member, draw > 0) for member, _, draw in from_gin) == {
        ("few", False): 8,
        ("many", True): 8,
    }


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("mixture.rates = {'fwe': 1, 'many': 1}", "Did you mean 'few'"),
        ("mixture.rates = {'many': 1}", "needs a positive rate for 'few'"),
        ("few/recipe.outputs = ['draw']", "'large' is absent in few"),
    ],
)
def test_mistakes(tmp_path, manifests, binding, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        mmpre.load(toy.write_recipe(tmp_path), manifest=manifests, bindings=binding)


@pytest.mark.parametrize("argument", ["root", "labels", "cache_dir"])
def test_a_mistyped_member_is_refused_in_every_argument(tmp_path, manifests, argument):
    with pytest.raises(mmpre.ConfigError, match=f"{argument} names 'fwe', which is not a member. Did you mean 'few'"):
        mmpre.load(toy.write_recipe(tmp_path), manifest=manifests, **{argument: {"fwe": "somewhere"}})


def test_members_are_neither_misnamed_nor_left_out_in_silence(tmp_path, manifests):
    recipe, macro = toy.write_recipe(tmp_path), "MANIFEST = {'few': 'few.csv', 'many': 'many.csv'}"
    with pytest.raises(mmpre.ConfigError, match="ROOT names 'fwe'"):
        mmpre.load(recipe, bindings=[macro, "ROOT = {'fwe': 'somewhere'}"])
    with pytest.raises(mmpre.ConfigError, match="cannot be named 'validation'"):
        mmpre.load(recipe, manifest={"validation": manifests["few"]})
    assert list(select(recipe, "train", cache_dir={"few": "cache"}, bindings=macro).recipes) == ["few", "many"]


@pytest.mark.parametrize(
    ("scopes", "expected"),
    [
        (["train/few/"], [0, 1]),
        (["few/", "train/"], [0, 2]),
        (["few/train/", "few/", "train/", ""], [0, 3]),
        (["test/few/", "few/test/"], [1, 1]),
    ],
)
@pytest.mark.parametrize("name", ["toy_draw.scale", "SCALE"])
def test_the_most_specific_binding_wins_in_whatever_order_it_names_its_scopes(tmp_path, scopes, expected, name):
    bindings = [f"{scope}{name} = {value}" for scope, value in zip(scopes, [0, 2, 3, 4], strict=False)]
    recipe = toy.write_recipe(tmp_path, "SCALE = 1\ntoy_draw.scale = %SCALE")
    recipes = select(recipe, "train", manifest={"few": "", "many": ""}, bindings=bindings).recipes
    assert [each.steps["plan"][0].settings["scale"] for each in recipes.values()] == expected


def test_a_split_may_have_rates_of_its_own_and_keep_its_last_batch(tmp_path, manifests):
    bindings = "train/mixture.rates = {'few': 1, 'many': 1}"
    stream = mmpre.load(
        toy.write_recipe(tmp_path), manifest=manifests, bindings=bindings, batch_size=10, drop_remainder=False
    )
    assert collections.Counter(member for member, _, _ in seen(stream)) == {"few": 10, "many": 10}


def test_label_ids_follow_a_dict_and_never_clash_unasked(tmp_path):
    recipe = toy.write_recipe(tmp_path, "recipe.outputs = ['label']")
    manifests = {"pets": tmp_path / "pets.csv", "zoo": tmp_path / "zoo.csv"}
    manifests["pets"].write_text("path,label\na.mp4,cat\nb.mp4,dog\n")
    manifests["zoo"].write_text("path,label\nc.mp4,dog\nd.mp4,zebra\n")

    def labels_of(manifest, labels=None):
        stream = mmpre.load(recipe, "test", manifest=manifest, labels=labels)
        batch = next(stream)
        return batch["label"][batch["valid"]].tolist(), stream.class_names

    assert labels_of(manifests["pets"], {"dog": 0, "cat": 1}) == ([1, 0], ("dog", "cat"))
    assert labels_of(manifests, {"zebra": 0, "dog": 1, "cat": 2}) == ([2, 1, 1, 0], ("zebra", "dog", "cat"))
    assert labels_of(manifests, {"pets": {"cat": 0, "dog": 1}, "zoo": ["zebra", "dog"]}) == ([0, 1, 1, 0], ())
    with pytest.raises(mmpre.ConfigError, match="The label 0 is 'cat' in pets but 'dog' in zoo"):
        labels_of(manifests)
    assert mmpre.load(recipe, "test", manifest=manifests, bindings="recipe.outputs = ['draw']").class_names == ()
