import errno
import json
import os
import subprocess
import sys
import time

import pytest

import mmpre
from mmpre.records.shards import ShardSet
from tests import toy
from tests.clips import TINY_AV, assert_same_batches, command, shard_bytes, write_clips
from tests.conftest import REPOSITORY
from tests.s3 import bucket, s3_server  # noqa: F401


def words(folder, out, rows=20):
    data = [toy.write_recipe(folder), "--manifest", toy.write_manifest(folder, rows), "--out", out]
    return ["export", *map(str, data), "--rows_per_shard=4", "--module_import=tests.toy", "--gin=toy_draw.scale=3"]


def export(folder, out, *flags, rows=20):
    return command(*words(folder, out, rows), *flags, bindings=())


def assert_incomplete(out):
    with pytest.raises(mmpre.DataError, match="not complete"):
        mmpre.read(out)


def test_here_in_parts_and_on_beam_write_the_same_bytes(tmp_path, capsys, monkeypatch):
    assert export(tmp_path, tmp_path / "here") == 0
    assert export(tmp_path, tmp_path / "parts", "--part=1/2") == 0
    assert "The other parts have 3 left" in capsys.readouterr().out
    assert_incomplete(tmp_path / "parts")
    assert export(tmp_path, tmp_path / "parts", "--part=0/2") == 0
    monkeypatch.chdir(REPOSITORY)
    beam = "--runner=FnApiRunner,--direct_running_mode=multi_processing --direct_num_workers=2"
    assert export(tmp_path, tmp_path / "beam", "--pipeline_options", beam) == 0
    assert shard_bytes(tmp_path / "here") == shard_bytes(tmp_path / "parts") == shard_bytes(tmp_path / "beam")
    assert_same_batches(
        mmpre.read(tmp_path / "beam", 4), toy.load(tmp_path, 20, batch_size=4, bindings="toy_draw.scale=3")
    )


def test_it_continues_after_a_kill(tmp_path):
    out = tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "mmpre", *words(tmp_path, out, 400)], cwd=REPOSITORY) as process:
        while len(list(out.glob("*.index-*"))) < 2 and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert_incomplete(out)
    first = out / "train.tfrecord-00000-of-00100"
    written = first.stat().st_mtime_ns
    assert export(tmp_path, out, rows=400) == 0
    assert first.stat().st_mtime_ns == written
    assert sorted(row for row, _ in toy.valid_examples(mmpre.read(out, 100))) == list(range(400))


def test_a_full_disk_leaves_nothing_that_passes_for_complete(tmp_path, monkeypatch, capsys):
    calls = iter(range(100))

    def fsync(_):
        if next(calls) >= 4:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert export(tmp_path, tmp_path / "out") == 1
    assert "No space left on device. Free some space" in capsys.readouterr().err
    assert_incomplete(tmp_path / "out")
    assert export(tmp_path, tmp_path / "out") == 0
    assert "Wrote 4 of 5 shards" in capsys.readouterr().out


def test_a_job_stops_when_another_takes_its_folder(tmp_path, monkeypatch, capsys):
    out, write = tmp_path / "out", ShardSet.write

    def interrupted(self, shard, records):
        if shard == 2:
            monkeypatch.undo()
            assert export(tmp_path, out, "--seed=1", "--overwrite") == 0
        write(self, shard, records)

    monkeypatch.setattr(ShardSet, "write", interrupted)
    assert export(tmp_path, out) == 1
    assert "another job" in capsys.readouterr().err
    assert_same_batches(mmpre.read(out, 4), toy.load(tmp_path, 20, batch_size=4, seed=1, bindings="toy_draw.scale=3"))


def test_only_overwrite_replaces_a_different_export_and_it_spares_other_files(tmp_path, capsys):
    out = tmp_path / "out"
    assert export(tmp_path, out) == 0
    (out / "notes.txt").write_text("mine")
    before = shard_bytes(out)
    assert export(tmp_path, out, "--gin=toy_draw.scale=4") == 2
    assert "toy_draw.scale was 3 and is now 4" in capsys.readouterr().err
    assert shard_bytes(out) == before
    assert export(tmp_path, out, "--split=test", "--overwrite", rows=3) == 0
    assert sorted(shard_bytes(out)) == ["test.index-00000-of-00001.json.gz", "test.tfrecord-00000-of-00001"]
    assert (out / "notes.txt").read_text() == "mine"


def test_a_users_file_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "config.gin").write_text("mine")
    assert export(tmp_path, tmp_path) == 2
    assert "config.gin is in the way" in capsys.readouterr().err


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "export.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(mmpre.DataError, match="needs a newer mmpre"):
        mmpre.read(tmp_path)


def test_manifest_media_cache_and_export_can_all_lie_in_a_bucket(tmp_path, bucket):  # noqa: F811
    manifest = write_clips(tmp_path, 2)
    for path in tmp_path.iterdir():
        with mmpre.storage.write_atomic(f"{bucket}/data/{path.name}") as file:
            file.write(path.read_bytes())
    options = {"bindings": TINY_AV, "batch_size": 2}
    expected = list(mmpre.load("av_sync", manifest=manifest, **options))
    for job in ("cache", "export"):
        assert command(job, "av_sync", "--manifest", f"{bucket}/data/clips.csv", "--out", f"{bucket}/{job}") == 0
    assert_same_batches(mmpre.load("av_sync", manifest=f"{bucket}/data/clips.csv", **options), expected)
    assert_same_batches(mmpre.load("av_sync", cache_dir=f"{bucket}/cache", **options), expected)
    assert_same_batches(mmpre.read(f"{bucket}/export", 2), expected)
