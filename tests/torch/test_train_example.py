import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch

from tests.torch import watched_example
from tools import train_example

STEPS = watched_example.EPOCHS * watched_example.STEPS_PER_EPOCH


def on_two_ranks(*runs):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    command = [sys.executable, *torchrun, "-m", watched_example.__name__, json.dumps(runs, default=str)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=1200)


def read(file):
    return json.loads(file.read_text())


def test_the_example_learns_and_resumes_after_a_kill(flashes, tmp_path, loopback):
    killed, whole, alone = tmp_path / "killed", tmp_path / "whole", tmp_path / "alone"
    clips = flashes.parent

    # The last checkpoint is then from the middle of the second epoch, with a step lost after it.
    result = on_two_ranks({"out": killed, "clips": clips, "workers": 1, "killed_in_step": 8})
    assert sorted(path.name for path in killed.glob("*.pth")) == ["checkpoint-3.pth", "checkpoint-6.pth"], result.stderr
    assert "tensorflow" not in read(killed / "imports-0.json") + read(killed / "imports-1.json")
    shutil.copytree(killed, alone)

    result = on_two_ranks({"out": killed, "clips": clips}, {"out": whole, "clips": clips})
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Accuracy on 11 unseen clips") == 2  # Rank 0 alone prints, and padding is not counted.
    assert read(whole / "scores.json")["accuracy"] >= 3 / 21
    resumed, unbroken = (torch.load(out / f"checkpoint-{STEPS}.pth", weights_only=False) for out in (killed, whole))
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)
    seen = read(whole / "seen.json")
    assert len(seen) == STEPS
    assert read(killed / "seen.json") == seen[6:]

    try:
        watched_example.run(alone, clips)
    finally:
        torch.distributed.destroy_process_group()
    assert read(alone / "seen.json") == seen[6:]
    assert read(alone / "scores.json")["clips"] == 11


def test_tensorboard_is_told_to_do_without_tensorflow(tmp_path):
    writers = mock.Mock(TorchTensorboardWriter=lambda folder: "tensorboard.compat.notf" in sys.modules)
    clu = mock.Mock(**{"metric_writers.MultiWriter": list})
    modules = {"clu": clu, "clu.metric_writers.torch_tensorboard_writer": writers, "tensorboard": mock.Mock(__spec__=1)}
    with mock.patch.dict(sys.modules, modules):
        sys.modules.pop("tensorboard.compat.notf", None)
        assert train_example.metric_writer(tmp_path)[1] is True
