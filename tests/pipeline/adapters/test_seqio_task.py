import collections

import gin
import pytest
import seqio
import tensorflow as tf

import mmpre
from tests import toy
from tests.clips import command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("task")
    mmpre.register_task("toy_task", toy.write_recipe(folder))
    mmpre.register_task("toy_twin", folder / "toy.gin")
    return folder


@pytest.fixture
def task(folder, global_gin):
    gin.parse_config(f"MANIFEST = '{toy.write_manifest(folder, 11, bad=(4,))}'")
    return seqio.get_mixture_or_task("toy_task")


def pairs(dataset):
    return [(int(example["row"]), float(example["draw"])) for example in dataset.as_numpy_iterator()]


def test_plain_seqio_gives_the_examples_of_load_without_the_bad_ones(task, folder):
    loaded = toy.valid_examples(toy.load(folder, 11, bad=(4,), batch_size=1, seed=3, epochs=2))
    assert pairs(task.get_dataset(split="train", seed=3, num_epochs=2)) == loaded
    shards = [pairs(task.get_dataset(seed=3, num_epochs=2, shard_info=seqio.ShardInfo(index, 3))) for index in range(3)]
    assert sorted(pair for shard in shards for pair in shard) == sorted(loaded)


def test_evaluation_raises_for_a_bad_row(task):
    with pytest.raises(tf.errors.OpError, match="it is row 4"):
        pairs(task.get_dataset(split="validation", shuffle=False))


def test_the_processs_own_bindings_apply(task):
    gin.parse_config("toy_draw.scale = 0")
    assert {draw for _, draw in pairs(task.get_dataset())} == {0}


def test_it_describes_itself(task):
    assert task.supports_caching and task.num_input_examples("train") == 11
    assert (task.output_features["large"].dtype, task.output_features["large"].rank) == (tf.int32, 1)
    rows = task.source.get_dataset("train", shuffle=False)
    assert len(pairs(task.preprocess_postcache(rows, None))) == 11


def test_nothing_is_trimmed_in_silence(task):
    with pytest.raises(mmpre.ConfigError, match="would cut 'large' from 20000 to 5"):
        task.get_dataset({"large": 5})


def test_without_a_manifest_it_says_which_macro_to_set(folder):
    with pytest.raises(mmpre.ConfigError, match="set the gin macro MANIFEST"):
        seqio.get_mixture_or_task("toy_task").get_dataset()


def test_mixtures_through_plain_seqio(task, folder):
    few, many = toy.write_manifest(folder, 2, name="few.csv"), toy.write_manifest(folder, 7, name="many.csv")
    gin.parse_config(f"MANIFEST = {{'toy_task': '{few}', 'toy_twin': '{many}'}}")
    (folder / "mix.gin").write_text("mixture.tasks = ['toy_task', 'toy_twin']")
    mmpre.register_task("toy_mix", folder / "mix.gin")
    ours = seqio.get_mixture_or_task("toy_mix")
    assert [row for row, _ in pairs(ours.get_dataset(split="test", shuffle=False, num_epochs=1))] == [0, 1, *range(7)]
    assert [ours.get_rate(member) for member in ours.tasks] == [2, 7]
    theirs = seqio.Mixture("theirs", [("toy_task", 1), ("toy_twin", 1)])
    assert len(set(pairs(theirs.get_dataset(seed=0).take(20)))) == 20


@pytest.fixture(scope="module")
def pair(folder):
    """The manifests of a registered mixture, whose member `few` always draws 0."""
    sizes = {"few": 2, "many": 6}
    manifests = {name: toy.write_manifest(folder, size, name=f"pair_{name}.csv") for name, size in sizes.items()}
    (folder / "pair.gin").write_text(
        "mixture.tasks = {'few': 'toy_task', 'many': 'toy_twin'}\nfew/toy_draw.scale = 0\n"
        f"MANIFEST = {{'few': '{manifests['few']}', 'many': '{manifests['many']}'}}"
    )
    mmpre.register_task("toy_pair", folder / "pair.gin")
    return manifests


def test_load_reads_seqios_mixtures_that_nest_ours_and_count_rows(folder, pair):
    seqio.MixtureRegistry.add("toy_nested", [("toy_pair", 8), ("toy_twin", seqio.mixing_rate_num_examples)])
    (batch,) = mmpre.load("toy_nested", manifest={"toy_twin": toy.write_manifest(folder, 4)}, batch_size=12)
    assert collections.Counter(zip(batch["member"], batch["draw"] > 0, strict=True)) == {
        ("toy_pair.few", False): 2,
        ("toy_pair.many", True): 6,
        ("toy_twin", True): 4,
    }


def test_a_mixture_reads_its_members_caches(folder, pair, tmp_path, monkeypatch):
    for row in range(6):
        (folder / f"good{row}.mp4").write_text("any bytes")
    ours, options = seqio.get_mixture_or_task("toy_pair"), {"split": "test", "shuffle": False, "num_epochs": 1}
    expected = pairs(ours.get_dataset(**options))
    monkeypatch.setattr(seqio.utils, "_GLOBAL_CACHE_DIRECTORIES", [str(tmp_path)])
    assert command("cache", "toy_pair.few", "--split=test", "--out", tmp_path, bindings=()) == 0
    with pytest.raises(mmpre.ConfigError, match=r"No cache of toy_pair\.many"):
        ours.get_dataset(use_cached=True, **options)
    assert command("cache", "toy_twin", "--split=test", "--manifest", pair["many"], "--out", tmp_path, bindings=()) == 0
    assert pairs(ours.get_dataset(use_cached=True, **options)) == expected
    assert toy.valid_examples(mmpre.load("toy_pair", "test", cache_dir=tmp_path)) == expected
    with pytest.raises(mmpre.ConfigError, match="would both read the cache"):
        mmpre.load("toy_pair", "test", cache_dir=tmp_path / "toy_pair.few")
