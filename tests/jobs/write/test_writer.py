import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mmpre
from mmpre import storage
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
    (tmp_path / "export.json").write_text(json.dumps({"version": 99}))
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


def write_files(folder, numbers, text="a"):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        (folder / f"good{number}.mp4").write_text(text)
    return folder


def cache(folder, rows, *flags):
    """Caches toy rows. Their files are kept as they are, so any bytes will do."""
    data = [toy.write_recipe(folder), "--manifest", toy.write_manifest(folder, rows), "--out", folder / "out"]
    return command("cache", *data, *flags, bindings=())


def cached_bytes(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.glob("out/toy/*.tfrecord-*")))


@pytest.mark.parametrize("rows", [3, 40])
def test_rows_that_a_wrong_root_lost_are_tried_again(tmp_path, rows, capsys):
    root = write_files(tmp_path / "media", range(rows))
    assert cache(tmp_path, rows) == 1
    assert cache(tmp_path, rows, "--root", root) == 0
    assert f"is complete: {rows} examples." in capsys.readouterr().out
    assert ShardSet.open(str(tmp_path / "out/toy"), "cache", "train").details["root"] == str(root)


def test_moved_data_continues_and_a_shard_is_rebuilt_only_for_a_row_that_has_come_back(tmp_path, capsys):
    root = write_files(tmp_path / "media", [0, 2, 3, 4])
    assert cache(tmp_path, 6, "--root", root, "--rows_per_shard=2", "--part=0/2") == 0
    moved = root.rename(tmp_path / "moved")
    assert cache(tmp_path, 6, "--root", moved) == 0
    printed = capsys.readouterr()
    assert "Wrote 1 of 3 shards" in printed.out and "4 examples, and 2 skipped" in printed.out
    assert f"written from the root {root}, not {moved}" in printed.err
    before = cached_bytes(tmp_path)
    assert cache(tmp_path, 6, "--root", tmp_path / "wrong") == 0
    assert cached_bytes(tmp_path) == before
    write_files(moved, [5])
    assert cache(tmp_path, 6, "--root", moved) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert "Wrote 1 of 3 shards" in last and "5 examples, and 1 skipped" in last


@pytest.mark.parametrize("root", ["first", "second"])
@pytest.mark.parametrize("parts", [["0/1"], ["1/2", "0/2"]])
def test_overwrite_writes_everything_afresh(tmp_path, root, parts, capsys):
    assert cache(tmp_path, 4, "--root", write_files(tmp_path / "first", range(4), "stale"), "--rows_per_shard=2") == 0
    flags = ["--root", write_files(tmp_path / root, range(4), "fresh"), "--rows_per_shard=2", "--overwrite"]
    for part in parts:
        assert cache(tmp_path, 4, *flags, "--part", part) == 0
        if root == "second":  # What came from two roots never passes for one set.
            assert (tmp_path / "out/toy/info.train.json").exists() == (part == parts[-1])
    assert cached_bytes(tmp_path).count(b"fresh") == 4


def test_a_part_leaves_a_damaged_shard_to_its_owner(tmp_path, capsys):
    write_files(tmp_path, range(4))
    assert cache(tmp_path, 4, "--rows_per_shard=2") == 0
    (tmp_path / "out/toy/train.tfrecord-00001-of-00002").unlink()
    assert cache(tmp_path, 4, "--part=0/2") == 0
    assert "The other parts have 1 left" in capsys.readouterr().out
    assert cache(tmp_path, 4, "--part=1/2") == 0
    assert "is complete" in capsys.readouterr().out


def test_on_beam_bad_rows_stop_the_job_with_one_message(tmp_path, capfd, caplog):
    write_files(tmp_path, [0])
    flags = ["--pipeline_options=--runner=FnApiRunner", "--rows_per_shard=12"]
    assert cache(tmp_path, 24, *flags, "--on_error=raise") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith(f"mmpre: {tmp_path}/good") and ".mp4: is missing" in line
    assert not [record for record in caplog.records if record.exc_info]
    assert cache(tmp_path, 24, *flags) == 1
    assert "20 of the last 21 rows were bad" in capfd.readouterr().err
    assert not [*tmp_path.glob("out/toy/info.*"), *tmp_path.glob("out/toy/.*")]
    assert cache(tmp_path, 24, "--pipeline_options=--runner=FnApiRunner --direct_num_workers=x") == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "--direct_num_workers: invalid int value: 'x'" in line


def test_partial_files_match_no_pattern_for_shards_and_go_with_the_sets_completion(tmp_path, monkeypatch):
    out, write = tmp_path / "out", ShardSet.write

    def overtaken(self, shard, records):
        def late():
            yield from records
            assert len(list(out.glob(".*.partial"))) == 2 and not list(out.glob("*tfrecord*"))
            assert export(tmp_path, out, rows=8) == 0
            assert [str(path) for path in out.glob(".*")] == storage.partial_files(out, ["mine"])

        monkeypatch.undo()
        write(self, shard, late())

    monkeypatch.setattr(ShardSet, "write", overtaken)
    with storage.write_atomic(out / "mine"):
        assert export(tmp_path, out, rows=8) == 0
    assert len(list(mmpre.read(out, 4))) == 2


def test_sigterm_stops_a_job_as_ctrl_c_does(tmp_path, monkeypatch):
    def terminate(_):
        assert callable(signal.getsignal(signal.SIGTERM))  # Or else the next line would end the tests.
        signal.raise_signal(signal.SIGTERM)

    write_files(tmp_path, range(2))
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(ShardSet, "check_ownership", terminate)
    assert cache(tmp_path, 2) == 130
    assert [path.name for path in (tmp_path / "out/toy").iterdir()] == ["cache.train.json"]
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_changed_class_list_is_a_difference(tmp_path, capsys):
    write_files(tmp_path, [0])
    labels, manifest = tmp_path / "classes.txt", tmp_path / "pets.csv"
    manifest.write_text("path,label\ngood0.mp4,cat\n")
    recipe = toy.write_recipe(tmp_path)

    def write(job, *flags):
        data = [recipe, "--manifest", manifest, "--labels", labels, "--out", tmp_path / job]
        return command(job, *data, *flags, bindings=())

    labels.write_text("cat\n")
    assert write("cache") == write("export") == 0
    labels.write_text("cat\ndog\n")
    cached = {"cache_dir": tmp_path / "cache", "labels": labels, "batch_size": 1}
    with pytest.raises(mmpre.DataError, match="stale: the digest of the class list"):
        mmpre.load(recipe, **cached)
    assert write("export") == 2 and "class list" in capsys.readouterr().err
    assert write("cache", "--overwrite") == 0
    assert mmpre.load(recipe, **cached).class_names == ("cat", "dog")


def test_an_unknown_scheme_is_not_taken_for_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert export(tmp_path, "other://place/out") == 2
    assert "other:// is not supported" in capsys.readouterr().err
    with pytest.raises(mmpre.ConfigError, match="not supported"), storage.write_atomic("other://place/file"):
        pass
    assert not Path("other:").exists()
