import collections
import itertools

import pytest
import seqio

import mmpre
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
