"""Starting a worker costs as much as importing TensorFlow, so few tests do, and those check several things."""

import contextlib
import importlib
import itertools
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import mmpre
from mmpre import storage
from mmpre.cli import main as cli
from mmpre.pipeline.workers.stream_request import Registrations
from mmpre.torch import WorkerError, loader
from mmpre.torch.bridge import loaders
from tests import toy
from tools.train_example import BINDINGS

BATCHES = 4  # In an epoch.


@pytest.fixture(scope="module")
def settings(flashes):
    """Eight rows, of which row 5 is missing."""
    manifest = flashes.with_name("with_missing.csv")
    manifest.write_text("path\n" + "".join("gone.mp4\n" if row == 5 else f"{row:05}.mp4\n" for row in range(8)))
    return {"manifest": manifest, "bindings": BINDINGS, "batch_size": 2, "seed": 3}


@pytest.fixture(scope="module")
def expected(settings):
    """Three epochs of the bare stream."""
    return list(mmpre.load("av_sync", "train", epochs=3, **settings))


@pytest.fixture(scope="module")
def started(settings):
    others = children()
    with torch.device("meta"):  # As after torch.set_default_device("cuda"), which a plain DataLoader cannot bear.
        batches = loader("av_sync", "train", **settings)
    with batches:
        [worker] = children() - others
        yield batches, batches.state_dict(), worker


@pytest.fixture
def batches(started):
    """One loader with one worker for all tests, set back to its start."""
    started[0].load_state_dict(started[1])
    return started[0]


def children():
    return set(psutil.Process().children())


def assert_same(got, wanted):
    for batch, arrays in zip(got, wanted, strict=True):
        assert batch.keys() == arrays.keys()
        assert batch["id"] == arrays["id"].tolist()
        for key in batch.keys() - {"id"}:
            tensor = torch.from_numpy(arrays[key])
            tensor = tensor.long() if tensor.dtype == torch.int32 else tensor
            torch.testing.assert_close(batch[key], tensor, rtol=0, atol=0, equal_nan=True)


def take(batches, count):
    return list(itertools.islice(batches, count))


def test_each_loop_gives_the_next_epoch_from_the_same_worker(batches, started, expected):
    generator = torch.get_rng_state()
    assert len(batches) == BATCHES
    assert_same([*batches, *batches, *batches], expected)
    assert started[2].status() != psutil.STATUS_ZOMBIE
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_state_counts_what_was_handed_over(batches, settings, expected):
    take(batches, 1)
    state = json.loads(json.dumps(batches.state_dict()))
    assert_same(batches, expected[BATCHES : 2 * BATCHES])  # A loop that was left early is over.
    batches.load_state_dict(state)
    assert_same(batches, expected[1:BATCHES])
    batches.load_state_dict(batches.state_dict())
    assert_same(take(batches, BATCHES), expected[BATCHES : 2 * BATCHES])
    assert_same(batches, expected[2 * BATCHES :])
    assert next(mmpre.load("av_sync", state=state, **settings))["row"].tolist() == expected[1]["row"].tolist()


def test_a_state_of_another_stream_is_refused_at_once(batches, expected):
    with pytest.raises(mmpre.ConfigError, match=r"^The state is from another stream: seed was 4 and is now 3"):
        batches.load_state_dict({**batches.state_dict(), "seed": 4})
    assert_same(batches, expected[:BATCHES])


def test_skipped_rows_are_logged_and_counted_in_the_trainer(batches, caplog):
    before = batches.skipped
    assert sum(batch["valid"].sum() for batch in batches) == 7
    [record] = [record for record in caplog.records if "gone.mp4" in record.getMessage()]
    assert (record.name, record.levelname, batches.skipped - before) == ("mmpre", "WARNING", 1)


def test_an_old_loop_cannot_take_batches_from_a_new_one(batches, expected):
    old = iter(batches)
    next(old)
    new = iter(batches)
    first = next(new)
    with pytest.raises(mmpre.ConfigError, match="This loop is over"):
        next(old)
    assert_same([first, *new], expected[BATCHES : 2 * BATCHES])


def test_a_killed_worker_raises_with_the_cause_and_the_loader_can_go_on(batches, started, expected):
    got = []
    with pytest.raises(WorkerError, match=rf"pid {started[2].pid}.*SIGKILL.*memory"):
        for batch in batches:
            got.append(batch)
            started[2].kill()
    assert_same([*got, *batches], expected[:BATCHES])


def test_two_workers_with_the_users_own_task_keep_the_order_and_raise_a_bad_row(settings, tmp_path, monkeypatch):
    (tmp_path / "own_steps.py").write_text(
        "import os\nimport mmpre\n\n@mmpre.step('tensor')\ndef note_visible_gpus(example):\n"
        "    return {**example, 'gpus': os.environ['CUDA_VISIBLE_DEVICES']}\n"
    )
    (tmp_path / "own.gin").write_text(
        "include 'av_sync.gin'\nrecipe.tensor = [@note_visible_gpus, @finish_video]\n"
        "recipe.outputs = ['video', 'offset_class', 'gpus']\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    importlib.import_module("mmpre.tasks")
    importlib.import_module("own_steps")
    mmpre.register_task("own_bridge_task", tmp_path / "own.gin")
    found = Registrations.find()
    assert "own_steps" in found.modules
    # Other tests have left steps in this process, whose modules would be slow to import.
    monkeypatch.setattr(Registrations, "find", lambda: Registrations(["own_steps"], None, found.recipes))
    settings = {**settings, "bindings": BINDINGS[:2], "batch_size": 1}
    wanted = list(mmpre.load("own_bridge_task", "test", on_error="skip", **settings))
    others = children()
    batches = loader("own_bridge_task", "test", workers=2, compact=True, **settings)
    sys.modules["seqio"].TaskRegistry.remove("own_bridge_task")

    got = []
    with pytest.raises(mmpre.MediaError, match=r"with_missing\.csv") as raised:
        got.extend(batches)
    assert raised.value.path.endswith("gone.mp4") and raised.value.kind == "missing"
    assert batches.state_dict()["position"] == len(got) == 5
    batches.load_state_dict({**batches.state_dict(), "position": 6})
    got += [*batches, *take(batches, 3)]
    assert [batch.pop("gpus") for batch in got] == [[""]] * 10
    del wanted[5]
    assert [batch.pop("gpus").tolist() for batch in wanted] == [["0"]] * 7
    assert_same(got[:7], wanted)
    assert [batch["row"].item() for batch in got[7:]] == [0, 1, 2]
    assert len(children() - others) == 2
    batches.close()
    assert not children() - others


def test_a_plain_script_gets_no_tensorflow_and_leaves_nothing_when_killed(settings, tmp_path):
    script = f"""
        import os, signal, sys, time
        import mmpre.torch
        batches = mmpre.torch.loader("av_sync", manifest=sys.argv[1], bindings={BINDINGS}, batch_size=2)
        try:
            for batch in batches:
                os.killpg(0, signal.SIGINT)  # As a terminal does on Ctrl-C.
                time.sleep(600)
        except KeyboardInterrupt:
            print(len(list(batches)), "tensorflow" in sys.modules or "transformers" in sys.modules, flush=True)
        time.sleep(600)
    """
    (tmp_path / "unguarded.py").write_text(textwrap.dedent(script))
    command = [sys.executable, tmp_path / "unguarded.py", settings["manifest"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as trainer:
        try:
            assert trainer.stdout.readline().split() == [str(BATCHES), "False"]
            [worker] = psutil.Process(trainer.pid).children()
            if sys.platform == "linux":
                maps = Path(f"/proc/{worker.pid}/maps").read_text().splitlines()
                assert {line.endswith("(deleted)") for line in maps if "/dev/shm/" in line} == {True}
            trainer.kill()
            # The pipe ends only when every process that inherited it has.
            assert trainer.communicate(timeout=120)[0] == ""
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)


def test_in_process_with_several_epochs_and_compact_gives_the_same(settings, expected):
    batches = loader("av_sync", workers=0, epochs=2, compact=True, **settings)
    assert len(batches) == 2 * BATCHES
    assert_same(batches, expected[: 2 * BATCHES])


def test_an_endless_loader_takes_its_rank_from_torchrun_and_goes_on_after_a_break(settings, expected, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    batches = loader("av_sync", workers=0, epochs=None, **{**settings, "batch_size": 1})
    got = [batch["row"].item() if batch["valid"] else None for batch in take(batches, 3) + take(batches, 4)]
    assert got == [batch["row"][1] if batch["valid"][1] else None for batch in expected[:7]]
    with pytest.raises(TypeError, match="endless"):
        len(batches)


def test_a_folder_is_read_as_an_export(settings, expected, tmp_path):
    flags = ["--manifest", str(settings["manifest"]), "--split", "train", "--seed", "3", "--compact"]
    flags += [f"--gin={binding}" for binding in BINDINGS]
    assert cli.main(["export", "av_sync", "--out", str(tmp_path), *flags]) == 0
    unasked = {"cache_dir": None, "manifest": None, "bindings": []}
    assert_same(loader(tmp_path, "train", workers=0, batch_size=2, compact=True, **unasked), expected[:BATCHES])
    with pytest.raises(mmpre.ConfigError, match="an export of the train split, not of 'val'"):
        loader(tmp_path, "val", workers=0)
    with pytest.raises(mmpre.DataError, match="no export here"):
        loader(tmp_path / "absent", workers=0)


def test_a_packed_stream_has_no_end_and_resumes(tmp_path):
    @mmpre.step("pack")
    def keep_every_other_plan(window):
        return window.shard(2, 0)

    options = {"manifest": toy.write_manifest(tmp_path, 5), "batch_size": 2, "workers": 0}
    options["bindings"] = [
        "recipe.pack = @keep_every_other_plan",
        "recipe.pack_window = 4",
        "recipe.outputs = ['draw']",
    ]
    batches = loader(toy.write_recipe(tmp_path), **options)
    take(batches, 3)
    resumed = loader(toy.write_recipe(tmp_path), state=batches.state_dict(), **options)
    draws = [[batch["draw"].tolist() for batch in take(each, 6)] for each in (batches, resumed)]
    assert (batches.batches_per_epoch, len(draws[0]), draws[0]) == (None, 6, draws[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workers": -1}, "workers must be"),
        ({"workers": 0, "thread": 2}, "'thread'. Did you mean 'threads'"),
        ({"epochs": 0}, "epochs must be"),
        ({"device": "cuda:99"}, "cannot use the device 'cuda:99'"),
        ({"workers": 0, "module_import": "no_such_tasks"}, "'no_such_tasks', which cannot be imported"),
    ],
)
def test_wrong_arguments_are_refused(settings, options, message):
    with pytest.raises(mmpre.ConfigError, match=message):
        loader("av_sync", **settings, **options)


def test_set_epoch_names_the_loop_and_respects_a_loaded_state(settings, expected):
    batches = loader("av_sync", workers=0, **settings)
    start, early = batches.state_dict(), iter(batches)
    batches.sampler.set_epoch(2)
    assert_same(take(early, 1), expected[2 * BATCHES :][:1])
    for position, epoch, first in [(None, 2, 2 * BATCHES), (5, 1, 5), (5, 0, 0), (BATCHES, 1, BATCHES)]:
        if position:
            batches.load_state_dict({**start, "position": position})
        batches.set_epoch(epoch)
        assert_same(take(batches, 1), [expected[first]])
    batches.load_state_dict({**start, "position": BATCHES})
    batches.set_epoch(0)
    assert not list(batches)
    batches.sampler.set_epoch(2)  # A loaded state counts for more than Lightning's epoch.
    assert_same(take(batches, 1), [expected[BATCHES]])


@pytest.mark.parametrize(
    ("source", "options", "is_export"),
    [
        ("hf:owner/model", {}, False),
        ("hf://datasets/owner/export", {}, True),
        ("some/recipe", {"manifest": np.zeros(2)}, False),  # Like a DataFrame, it is neither true nor false.
    ],
)
def test_a_slash_does_not_always_mean_an_export(source, options, is_export, monkeypatch):
    monkeypatch.setattr(storage, "is_folder", lambda _: False)
    assert loaders._is_export(source, options) == is_export
