import contextlib
import itertools
import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import tensorflow as tf

import mmpre
from mmpre.cli.main import main
from mmpre.pipeline.serving import leases, service
from tests import toy
from tests.clips import TINY_AV, assert_same_batches, command, write_clips
from tests.conftest import REPOSITORY

GROWTH_BYTES = 150 << 20
MMPRE = (
    "import sys; from mmpre.cli.main import main; from mmpre.jobs.serve import dispatcher; "
    f"dispatcher._MAX_GROWTH_BYTES = {GROWTH_BYTES}; dispatcher._MEMORY_CHECK_SECONDS = 0.1; sys.exit(main())"
)


@contextlib.contextmanager
def serving(*words):
    arguments = [sys.executable, "-c", MMPRE, "serve", *words, "--trusted_network", "--module_import=tests.toy"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY, process_group=0) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGCONT)
            process.terminate()
            process.communicate(timeout=60)  # Which also waits for its children, as they share the pipe.


def server_of(process):
    (server,) = [each for child in psutil.Process(process.pid).children() for each in child.children()]
    return server


@pytest.fixture(scope="module")
def dispatcher():
    with serving("dispatcher", "--port=0") as process:
        yield process
    assert process.returncode == 0


@pytest.fixture(scope="module")
def address(dispatcher):
    return f"grpc://127.0.0.1:{dispatcher.stdout.readline().strip().rpartition(':')[2]}"


def test_workers_give_the_local_batches_though_they_join_freeze_and_die(address, tmp_path, monkeypatch):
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
        os.killpg(first.pid, signal.SIGSTOP)
        assert toy.valid_examples(toy.load(tmp_path, 200, service=address)) == expected
        assert head + toy.valid_examples(stream) == expected
        assert sorted(row for row, _ in expected) == list(range(200))
        assert toy.valid_examples([next(toy.load(tmp_path, 200, service=address, state=state))]) == expected[40:48]

        stream = toy.load(tmp_path, 200, service=address)
        head = toy.valid_examples(itertools.islice(stream, 5))
        os.killpg(first.pid, signal.SIGCONT)
        second.kill()
        assert head + toy.valid_examples(stream) == expected

        first.terminate()
        assert first.wait(60) == 0
        monkeypatch.setenv("MMPRE_MAX_SERVICE_WAIT_SECONDS", "2")
        with pytest.raises(mmpre.StorageError, match="no worker has delivered anything for 2 s"):
            list(toy.load(tmp_path, 200, service=address))


def fill(address, lease):
    """The server keeps each data set's description for good, and this one's is as large as many windows' records."""
    described = tf.data.Dataset.from_tensors({"x" * (GROWTH_BYTES // 8): 0})
    for number in range(16):
        if not lease.has_ended():
            tf.data.experimental.service.register_dataset(address, described, dataset_id=f"large{number}")


def test_the_dispatcher_starts_afresh_once_it_has_grown_or_crashed(dispatcher, address):
    for cause in ("growth", "crash"):
        with contextlib.closing(leases.Lease(address)) as lease:
            old = server_of(dispatcher)
            assert not lease.has_ended()
            if cause == "crash":
                old.kill()
            else:
                fill(address, lease)
            old.wait(60)
            leases.Lease(address).close()  # Which waits for the next server.
            assert lease.has_ended() and server_of(dispatcher) != old


def test_a_worker_that_the_dispatcher_cannot_reach_is_told_so(address):
    with socket.socket() as unused, pytest.raises(mmpre.StorageError, match=r"cannot reach this worker .* --host"):
        unused.bind(("127.0.0.1", 0))
        leases.Lease(address, unused.getsockname())


def test_tensorflows_own_servers_serve_too_and_a_job_drops_what_another_asked_for(tmp_path, monkeypatch):
    servers = tf.data.experimental.service
    plain = servers.DispatchServer()
    address = plain.target.replace("localhost", "127.0.0.1")
    _worker = servers.WorkerServer(servers.WorkerConfig(address.removeprefix("grpc://"), "127.0.0.1:%port%"))
    expected, register, registered = list(toy.load(tmp_path, 8)), servers.register_dataset, []

    def crossed_once(address, dataset, **options):
        registered.append(options["dataset_id"])
        if len(registered) == 1:
            dataset = dataset.map(lambda x: {**x, "draw": x["draw"] + 1, service._TOKEN: tf.constant(7, tf.int64)})
        return register(address, dataset, **options)

    monkeypatch.setattr(servers, "register_dataset", crossed_once)
    assert_same_batches(toy.load(tmp_path, 8, service=address), expected)
    assert len(set(registered)) == 2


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
