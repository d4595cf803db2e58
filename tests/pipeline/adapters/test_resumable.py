import itertools
import json
import subprocess
import sys

import gin
import pytest
import seqio
import tensorflow as tf
from clu.data import TfDatasetIterator

import mmpre
from tests import toy
from tests.conftest import REPOSITORY

RESUME = """
import json, sys, gin, mmpre, seqio
from clu.data import TfDatasetIterator
from tests import toy
folder = sys.argv[1]
mmpre.register_task("toy_resumed", f"{folder}/toy.gin")
gin.parse_config(f"MANIFEST = '{folder}/toy.csv'")
converter = mmpre.preprocessors.RecipeFeatureConverter()
dataset = seqio.get_dataset("toy_resumed", {}, converter, shuffle=True, seed=99, num_epochs=None, batch_size=3)
iterator = TfDatasetIterator(dataset.prefetch(4), checkpoint=True)
iterator.restore(f"{folder}/iterator")
print(json.dumps([next(iterator)["draw"].tolist() for _ in range(5)]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resumed")
    mmpre.register_task("toy_resumed", toy.write_recipe(folder))
    return folder


@pytest.fixture
def task(folder, global_gin):
    gin.parse_config(f"MANIFEST = '{toy.write_manifest(folder, 11, bad=(4,))}'")
    return seqio.get_mixture_or_task("toy_resumed")


def draws(iterator, count):
    return [each["draw"].numpy().tolist() for each in itertools.islice(iterator, count)]


def saved_bytes(prefix):
    return sum(path.stat().st_size for path in prefix.parent.glob(f"{prefix.name}.*"))


def assert_resumes(make, prefix, skipped=3):
    iterator = iter(make())
    draws(iterator, skipped)
    tf.train.Checkpoint(it=iterator).write(prefix)
    assert saved_bytes(prefix) < 20_000  # One example has 80 kB.
    restored = iter(make())
    tf.train.Checkpoint(it=restored).read(prefix).assert_consumed()
    expected = draws(iterator, 12)
    assert draws(restored, 12) == expected and len(expected) > 3


def test_clus_iterator_resumes_in_a_new_process_with_the_seed_that_it_had(task, folder):
    converter = mmpre.preprocessors.RecipeFeatureConverter()
    dataset = seqio.get_dataset("toy_resumed", {}, converter, shuffle=True, seed=5, num_epochs=None, batch_size=3)
    iterator = TfDatasetIterator(dataset.prefetch(4), checkpoint=True)
    next(iterator), next(iterator)
    iterator.save(folder / "iterator")
    assert saved_bytes(folder / "iterator") < 20_000
    result = subprocess.run([sys.executable, "-c", RESUME, folder], cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [next(iterator)["draw"].tolist() for _ in range(5)]


def test_tasks_mixtures_and_streams_resume(task, folder, tmp_path):
    assert_resumes(lambda: task.get_dataset(seed=1), tmp_path / "task")
    mixture = seqio.Mixture("toy_both", [task, task.replace(name="toy_other")], 1)
    assert_resumes(lambda: mixture.get_dataset(seed=1), tmp_path / "mixture")
    assert_resumes(lambda: toy.load(folder, 11, bad=(4,), batch_size=2, epochs=3).dataset, tmp_path / "stream")


def test_without_symbolic_checkpoints_it_is_as_small(task, tmp_path):
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = False
    assert_resumes(lambda: task.get_dataset().with_options(options), tmp_path / "plain")


def test_a_checkpoint_of_other_settings_is_refused(task, tmp_path):
    iterator = iter(task.get_dataset())
    next(iterator)
    tf.train.Checkpoint(it=iterator).write(tmp_path / "it")
    gin.parse_config("toy_draw.scale = 2")
    other = iter(task.get_dataset())
    tf.train.Checkpoint(it=other).read(tmp_path / "it")
    with pytest.raises(tf.errors.OpError, match=r"another stream: toy_draw\.scale differs"):
        next(other)


def test_iterators_of_one_dataset_do_not_disturb_each_other(task):
    dataset = task.get_dataset(seed=1)
    expected = draws(iter(dataset), 10)
    in_step = list(zip(*[dataset] * 2, strict=True))
    assert [draws(side, 10) for side in zip(*in_step, strict=True)] == [expected] * 2


@pytest.mark.parametrize("is_endless", [False, True])
def test_keras_gets_new_epochs_or_a_warning(folder, caplog, is_endless):
    keras, seen = pytest.importorskip("keras"), []

    class Recorder(keras.Model):
        def call(self, draw):
            return draw

        def train_step(self, draw):
            seen.extend(draw.numpy().tolist())
            return {}

    model, stream = Recorder(), toy.load(folder, 4, batch_size=2, epochs=None if is_endless else 1)
    model.compile(run_eagerly=True)
    steps = stream.batches_per_epoch if is_endless else None
    model.fit(stream.dataset.map(lambda batch: batch["draw"]), epochs=2, steps_per_epoch=steps, verbose=0)
    assert len(seen) == 8 and len(set(seen)) == (8 if is_endless else 4)
    assert ("steps_per_epoch=stream.batches_per_epoch" in caplog.text) != is_endless


def test_clus_iterator_numbers_the_members(folder):
    manifests = {name: toy.write_manifest(folder, size, name=f"{name}.csv") for name, size in (("b", 1), ("a", 2))}
    iterator = mmpre.load(folder / "toy.gin", "test", manifest=manifests, batch_size=3).as_dataset_iterator()
    batch = next(iterator)
    assert iterator.member_names == ("a", "b") and batch["member_id"].tolist() == [0, 0, 1]
    specs = {key: (spec.dtype, spec.shape) for key, spec in iterator.element_spec.items()}
    assert specs == {key: (array.dtype, array.shape) for key, array in batch.items()}
