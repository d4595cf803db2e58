import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest

import mmpre
from mmpre.cli.main import main
from mmpre.jobs import serve
from mmpre.pipeline import service
from tests import toy
from tests.clips import TINY_AV, assert_same_batches, command, write_clips
from tests.conftest import REPOSITORY


@contextlib.contextmanager
def serving(*words):
    arguments = [sys.executable, "-m", "mmpre", "serve", *words, "--trusted_network", "--module_import=tests.toy"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait(60)


@pytest.fixture(scope="module")
def address():
    with serving("dispatcher", "--port=0") as dispatcher:
        yield f"grpc://127.0.0.1:{dispatcher.stdout.readline().strip().rpartition(':')[2]}"


def test_workers_give_the_local_batches_though_one_joins_and_one_dies(address, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "_MAX_WINDOW", 16)
    monkeypatch.setattr(service, "_STALL_SECONDS", 2.0)
    manifest = write_clips(tmp_path / "clips", 6, bad=(4,))
    live = {"manifest": manifest, "bindings": TINY_AV, "batch_size": 3, "epochs": 2}
    assert command("cache", "av_sync", "--manifest", manifest, "--out", tmp_path / "cache") == 0
    mixed = {"manifest": {name: toy.write_manifest(tmp_path, 9, name=f"{name}.csv") for name in "ab"}, "batch_size": 3}

    with serving("worker", "--dispatcher", address) as first, serving("worker", "--dispatcher", address) as second:
        assert "serves" in first.stdout.readline()  # The second may join at any moment from here on.
        expected = list(mmpre.load("av_sync", **live))
        assert_same_batches(mmpre.load("av_sync", service=address, **live), expected)
        assert "serves" in second.stdout.readline()
        cached = live | {"manifest": None, "cache_dir": tmp_path / "cache"}
        assert_same_batches(mmpre.load("av_sync", service=address, **cached), expected)
        with pytest.raises(mmpre.MediaError) as raised:
            list(mmpre.load("av_sync", service=address, on_error="raise", **cached))
        assert raised.value.kind == "empty"
        recipe = toy.write_recipe(tmp_path)
        assert_same_batches(mmpre.load(recipe, service=address, **mixed), mmpre.load(recipe, **mixed))

        hosted = {"bindings": ["recipe.tensor = [@toy_shake]", "toy_shake.most = 2"], "bad": [3]}
        assert_same_batches(toy.load(tmp_path, 16, service=address, **hosted), toy.load(tmp_path, 16, **hosted))

        expected = toy.valid_examples(toy.load(tmp_path, 200))
        stream = toy.load(tmp_path, 200, service=address)
        head = toy.valid_examples(itertools.islice(stream, 5))
        state = stream.state()
        first.kill()
        assert head + toy.valid_examples(stream) == expected
        assert sorted(row for row, _ in expected) == list(range(200))
        assert toy.valid_examples([next(toy.load(tmp_path, 200, service=address, state=state))]) == expected[40:48]

        second.kill()
        monkeypatch.setenv("MMPRE_MAX_SERVICE_WAIT_SECONDS", "2")
        with pytest.raises(mmpre.StorageError, match="no worker has delivered anything for 2 s"):
            list(toy.load(tmp_path, 200, service=address))


def test_a_wrong_address_is_refused_at_once(tmp_path):
    with pytest.raises(mmpre.ConfigError, match="grpc://HOST:PORT"):
        toy.load(tmp_path, 8, service="127.0.0.1")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(mmpre.StorageError, match="no dispatcher answers"):
            toy.load(tmp_path, 8, service=f"grpc://127.0.0.1:{unused.getsockname()[1]}")


def test_it_starts_only_on_a_trusted_network_and_a_free_port(address, capsys):
    assert main(["serve", "dispatcher"]) == 2
    assert "--trusted_network" in capsys.readouterr().err
    assert main(["serve", "dispatcher", "--trusted_network", "--port", address.rpartition(":")[2]]) == 2
    assert "cannot be used" in capsys.readouterr().err


def test_a_worker_leaves_on_a_signal_without_waiting_for_its_server(monkeypatch):
    class Stuck:
        def stop(self):
            pytest.fail("This never returns once the dispatcher has gone.")

    handlers = {}
    monkeypatch.setattr(serve, "_start", lambda *_: Stuck())
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(os, "_exit", sys.exit)
    with socket.create_server(("127.0.0.1", 0)) as dispatcher, pytest.raises(SystemExit, match="0"):
        monkeypatch.setattr(threading.Event, "wait", lambda self, _: handlers[signal.SIGTERM]() or self.is_set())
        serve.worker(f"grpc://127.0.0.1:{dispatcher.getsockname()[1]}", 0, "127.0.0.1")
    assert handlers == {signal.SIGINT: signal.SIG_DFL, signal.SIGTERM: signal.SIG_DFL}
