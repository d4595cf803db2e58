import collections
import functools

import gin
import numpy as np
import pytest
import seqio
import tensorflow as tf
from seqio import test_utils

import mmpre
from tests import toy
from tests.clips import command
from tests.pipeline.adapters.conftest import TINY_KINETICS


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
    assert len(pairs(task.preprocess_postcache(rows, None))) == 10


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


def test_a_replaced_task_gives_the_same_examples(task):
    gin.parse_config("validation/toy_draw.scale = 0")
    copy = task.replace(name="toy_copy", metric_fns=[lambda targets, scores: {}])
    assert copy.name == "toy_copy" and len(copy.metric_fns) == len(copy.metric_objs) == 1 and not task.metric_fns
    examples = pairs(copy.get_dataset(seed=1, num_epochs=2))
    assert examples == pairs(task.get_dataset(seed=1, num_epochs=2)) and len(set(examples)) == 20
    assert pairs(copy.get_dataset(split="validation", shuffle=False).take(3)) == [(0, 0), (1, 0), (2, 0)]


def test_a_replaced_task_runs_further_preprocessors_and_other_sources(task):
    def even(rows):
        return rows.filter(lambda row: row["row"] % 2 == 0)

    negate = seqio.map_over_dataset(lambda example: {**example, "draw": -example["draw"]})
    longer = task.replace(preprocessors=[even, *task.preprocessors, negate])
    expected = [(row, -draw) for row, draw in pairs(task.get_dataset(seed=1, num_epochs=2)) if row % 2 == 0]
    assert pairs(longer.get_dataset(seed=1, num_epochs=2)) == expected
    ids = tf.data.Dataset.from_tensor_slices({"id": ["x", "bad", "y"]})
    other = task.replace(source=seqio.FunctionDataSource(lambda split, shuffle_files: ids, ["train"]))
    assert [each["id"] for each in other.get_dataset(shuffle=False).as_numpy_iterator()] == [b"x", b"y"]


def test_a_plain_task_made_of_its_parts_knows_the_split_and_the_epoch(task):
    gin.parse_config("validation/toy_draw.scale = 0")
    plain = seqio.Task("toy_parts", task.source, task.output_features, task.preprocessors, shuffle_buffer_size=None)
    examples = pairs(plain.get_dataset(None, seed=1, num_epochs=2))
    assert examples[:10] == pairs(task.get_dataset(seed=1)) and len(set(examples)) == 20
    assert pairs(plain.get_dataset(None, "validation", shuffle=False).take(2)) == [(0, 0), (1, 0)]


def test_its_splits_are_those_of_the_data(task, folder):
    (folder / "splits.csv").write_text("path,split\na.mp4,train\nb.mp4,test\n")
    assert task.splits == ("train", "validation", "test")
    gin.parse_config(f"MANIFEST = '{folder / 'splits.csv'}'")
    assert list(task.splits) == ["train", "test"] and "validation" not in task.splits


def test_seqios_test_helpers_use_the_injected_rows(task, folder, clips):
    injected = test_utils.test_preprocessing_single("toy_task", {"train": {"path": "injected.mp4"}})
    assert injected["id"] == b"injected.mp4"
    with pytest.raises(tf.errors.OpError, match="the injected rows:1"):
        test_utils.test_preprocessing_single("toy_task", {"validation": {"path": "bad.mp4"}})

    (folder / "labelled.gin").write_text(
        "include 'toy.gin'\nrecipe.outputs = ['draw']\nrecipe.keep = ['targets', 'inputs']"
    )
    metric_fns = [lambda targets, predictions: {"seen": [*map(list, targets), *predictions]}]
    mmpre.register_task("toy_labelled", folder / "labelled.gin", metric_fns=metric_fns)
    row = {"path": "a.mp4", "inputs": [1, 2], "targets": [7]}
    converter = mmpre.preprocessors.RecipeFeatureConverter()
    example, scores = test_utils.test_task("toy_labelled", {"validation": row}, feature_encoder=converter)
    assert example["inputs"].tolist() == [1, 2] and scores == {"seen": [[7], 7]}

    gin.parse_config(TINY_KINETICS)
    row = {"path": (clips.parent / "clip1.mp4").read_bytes(), "label": 1}
    example = test_utils.test_preprocessing_single("kinetics", {"validation": row})
    expected = next(mmpre.load("kinetics", "validation", manifest=clips, bindings=TINY_KINETICS))
    np.testing.assert_array_equal(example["video"], expected["video"][1])


def test_molmo_mixes_with_an_ordinary_text_task(captions, global_gin):
    molmo = seqio.get_mixture_or_task("molmo")
    texts = tf.data.Dataset.from_tensor_slices({"targets": ['{"kind": "odd', "plain words"]})
    source = seqio.FunctionDataSource(lambda split, shuffle_files, seed=None: texts, ["train"])
    to_molmo = functools.partial(mmpre.preprocessors.apply_recipe, recipe="molmo", columns={"text": "targets"})
    mixture = seqio.Mixture("with_text", [molmo, seqio.Task("words", source, molmo.output_features, [to_molmo])], 1)
    gin.parse_config(captions)  # After the Tasks are registered, as in a trainer.
    vocabulary = mixture.output_features["target_tokens"].vocabulary
    examples = list(mixture.get_dataset({"target_tokens": 96}, seed=0).take(12).as_numpy_iterator())
    assert {each["input_tokens"].shape for each in examples} == {(96,)}
    answers = {vocabulary.decode(x["target_tokens"][x["loss_masks"] > 0]).strip(): x["images"].max() for x in examples}
    assert answers.pop("plain words") == answers.pop('{"kind": "odd') == -1 and min(answers.values()) > 0
    example = test_utils.test_preprocessing_single("molmo", {"train": {"text": "plain words"}})
    assert vocabulary.decode(example["target_tokens"]).strip() == "plain words"


def test_a_recipe_that_packs_is_packed(captions, global_gin):
    bindings = [*captions, "recipe.pack = @pack_sequences", "recipe.pack_window = 4"]
    gin.parse_config(bindings)
    task = seqio.get_mixture_or_task("molmo")
    sequences = [each["packed_row"][each["packed_valid"]].tolist() for each in task.get_dataset().as_numpy_iterator()]
    assert sorted(row for rows in sequences for row in rows) == list(range(6)) and len(sequences) < 6
    endless = task.get_dataset(seed=2, num_epochs=None).batch(5)
    batch = next(mmpre.load("molmo", bindings=bindings, seed=2, batch_size=5))
    np.testing.assert_array_equal(next(iter(endless))["input_tokens"], batch["input_tokens"])
