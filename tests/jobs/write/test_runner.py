import shutil

import gin
import pytest

import mmpre
from tests import toy
from tests.clips import assert_same_batches, command, shard_bytes


def run(*words):
    return command(*words, bindings=())


@pytest.fixture
def job(tmp_path):
    toy.write_recipe(tmp_path)
    for row in range(6):
        (tmp_path / f"good{row}.mp4").write_text("any bytes")
    (tmp_path / "job.gin").write_text(
        f"include 'toy.gin'\nMANIFEST = '{toy.write_manifest(tmp_path, 5)}'\ntoy_draw.scale = 3\n"
        f"export.split = 'test'\nexport.seed = 4\nexport.out = '{tmp_path / 'out'}'\n"
        f"cache.split = 'test'\ncache.out = '{tmp_path / 'cache'}'\n"
    )
    return tmp_path / "job.gin"


def test_a_gin_file_is_the_whole_job_and_the_saved_one_runs_it_again(job, tmp_path, capsys):
    assert run("export", job) == 0
    assert_same_batches(mmpre.read(tmp_path / "out"), mmpre.load(job, "test", seed=4))
    written = shard_bytes(tmp_path / "out")
    assert run("export", tmp_path / "out/config.gin") == 0
    assert "Wrote 0 of 1 shards" in capsys.readouterr().out
    shutil.copy(tmp_path / "out/config.gin", tmp_path / "saved.gin")
    shutil.rmtree(tmp_path / "out"), job.unlink()
    assert mmpre.export(tmp_path / "saved.gin") == str(tmp_path / "out")
    assert shard_bytes(tmp_path / "out") == written


def test_flags_and_arguments_beat_the_file(job, tmp_path, capsys):
    assert run("export", job, "--seed=0", "--out", tmp_path / "other") == 0
    assert_same_batches(mmpre.read(tmp_path / "other"), mmpre.load(job, "test"))
    assert run("export", tmp_path / "toy.gin") == 2
    assert "Pass --out, or set export.out" in capsys.readouterr().err


def test_rows_in_memory_are_exported(job, tmp_path):
    (batch,) = mmpre.read(mmpre.export(job, manifest=[{"path": "x.mp4"}, {"path": "y.mp4"}]), 2)
    assert batch["id"].tolist() == ["x.mp4", "y.mp4"]


def test_a_cache_runs_from_gin_and_from_its_saved_file(job, tmp_path):
    assert run("cache", job) == 0
    written = shard_bytes(tmp_path / "cache/job")
    shutil.copy(tmp_path / "cache/job/config.test.gin", tmp_path / "saved.gin")
    shutil.rmtree(tmp_path / "cache")
    mmpre.cache(tmp_path / "saved.gin")
    assert shard_bytes(tmp_path / "cache/job") == written != {}


@pytest.mark.parametrize("names_recipe", [False, True])
def test_the_processs_own_configuration_can_be_the_job(job, tmp_path, global_gin, names_recipe):
    start = f"export.recipe = '{tmp_path / 'toy.gin'}'\n" if names_recipe else toy.RECIPE
    gin.parse_config(start + job.read_text().partition("\n")[2])
    assert_same_batches(mmpre.read(mmpre.export()), mmpre.load(job, "test", seed=4))


def test_one_command_exports_or_caches_a_mixture(job, tmp_path):
    few, many = toy.write_manifest(tmp_path, 2, name="few.csv"), toy.write_manifest(tmp_path, 6, name="many.csv")
    recipe, mix, out = tmp_path / "toy.gin", tmp_path / "mix.gin", tmp_path / "mixed"
    mix.write_text(
        f"mixture.tasks = {{'few': '{recipe}', 'many': '{recipe}'}}\nmixture.rates = {{'few': 1, 'many': 1}}\n"
        f"few/toy_draw.scale = 100\nMANIFEST = {{'few': '{few}', 'many': '{many}'}}"
    )
    expected = list(mmpre.load(mix, batch_size=4))
    assert run("export", mix, "--out", out, "--epochs=2") == 0
    assert_same_batches(mmpre.read(out, 4, epochs=1), expected)
    written = shard_bytes(out / "few")
    shutil.rmtree(out / "few")
    with pytest.raises(mmpre.DataError, match="the member's export is missing"):
        mmpre.read(out)
    assert run("export", out / "config.gin") == 0 and shard_bytes(out / "few") == written

    assert run("cache", mix, "--out", tmp_path / "cache") == 0
    few.unlink(), many.unlink()
    assert_same_batches(mmpre.load(mix, batch_size=4, cache_dir=tmp_path / "cache"), expected)


def test_members_that_cannot_share_batches_are_refused_before_anything_is_written(job, tmp_path):
    manifests = dict.fromkeys("ab", tmp_path / "toy.csv")
    with pytest.raises(mmpre.ConfigError, match="a and b differ in the shapes or dtypes"):
        mmpre.export(job, manifest=manifests, bindings="a/recipe.outputs = ['draw']")
    assert not (tmp_path / "out").exists()
