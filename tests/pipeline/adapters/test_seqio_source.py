import shutil

import gin
import pytest
import seqio
from absl import flags
from absl.testing import flagsaver

import mmpre
from tests import toy
from tests.clips import assert_same_batches
from tests.pipeline.adapters.conftest import TINY_KINETICS, assert_same_examples
from tests.s3 import bucket, s3_server  # noqa: F401


def test_seqios_script_writes_a_cache_with_the_media(clips, tmp_path, global_gin):
    script = pytest.importorskip("seqio.scripts.cache_tasks_main")
    data, out = shutil.copytree(clips.parent, tmp_path / "data"), tmp_path / "cache"
    (data / "clips.csv").write_text(
        "path,label,split\nclip0.mp4,a,train\ngone.mp4,b,train\nclip1.mp4,b,train\nclip2.mp4,a,val\n"
    )
    gin.parse_config([*TINY_KINETICS, f"MANIFEST = '{data / 'clips.csv'}'"])
    task, options = seqio.get_mixture_or_task("kinetics"), {"seed": 3, "num_epochs": 2}
    expected = task.get_dataset(**options).cache()
    list(expected)
    batches = list(mmpre.load("kinetics", "validation", manifest=data / "clips.csv", bindings=TINY_KINETICS))
    flags.FLAGS.mark_as_parsed()
    settings = {"tasks": ["kinetics"], "output_cache_dir": str(out), "min_shards": 2}
    with flagsaver.flagsaver(pipeline_options=["--runner=FnApiRunner"], **settings):
        script.main(None)
    shutil.rmtree(data)

    assert seqio.mixing_rate_num_examples(task) == 3 and not list(out.glob("kinetics/*test*"))
    assert_same_examples(task.get_dataset(use_cached=True, **options), expected)
    assert (out / "kinetics/train.index.json.gz").exists()
    assert_same_batches(mmpre.load("kinetics", "validation", cache_dir=out, bindings=TINY_KINETICS), batches)

    shard = max(out.glob("kinetics/train.tfrecord-*"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(mmpre.DataError, match=f"{shard.name}: the shard is damaged or cut short"):
        task.get_dataset(use_cached=True)
    (out / "kinetics/info.train.json").write_text('{"num_shards": 1, "features": {"path": {}}}')
    with pytest.raises(mmpre.DataError, match="holds no media"):
        task.get_dataset(use_cached=True)


def test_a_cache_in_a_bucket_gives_the_mixing_rate(bucket, tmp_path):  # noqa: F811
    mmpre.register_task("toy_in_bucket", toy.write_recipe(tmp_path))
    for row in range(3):
        (tmp_path / f"good{row}.mp4").write_text("any bytes")
    seqio.add_global_cache_dirs([mmpre.cache("toy_in_bucket", manifest=toy.write_manifest(tmp_path, 3), out=bucket)])
    task = seqio.get_mixture_or_task("toy_in_bucket")
    assert seqio.mixing_rate_num_examples(task) == 3
    mixture = seqio.Mixture("toy_from_bucket", [(task, seqio.mixing_rate_num_examples)])
    assert len(list(mixture.get_dataset(use_cached=True, num_epochs=1))) == 3
    with pytest.raises(mmpre.ConfigError, match="--split test"):
        seqio.mixing_rate_num_examples(task, split="test")
