import errno
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import mmpre
from mmpre.torch import Checkpoints, load_weights, seed_everything
from mmpre.torch.training import checkpoints


class Position:
    def __init__(self, position=0):
        self.position = position

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


def train(folder, steps, seed):
    seed_everything(seed)
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    optimizer = torch.optim.AdamW(model.parameters())
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.5))
    loader = Position()
    run = Checkpoints(folder, model=model, optimizer=optimizer, ema=ema, scaler=None, loader=loader, keep=2)
    for step in range(run.resume() or 0, steps):
        optimizer.param_groups[0]["lr"] = np.linspace(0.1, 0.2, 20)[step]  # A NumPy scalar, as a schedule gives.
        loader.position += 1
        optimizer.zero_grad()
        model(torch.tensor([random.random(), np.random.randn() + loader.position])).square().sum().backward()
        optimizer.step()
        ema.update_parameters(model)
        run.save(step + 1)
    return [model.state_dict(), ema.state_dict()]


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    train(tmp_path / "broken", 10, seed=0)
    torch.testing.assert_close(train(tmp_path / "broken", 12, 1), train(tmp_path / "whole", 12, 0), rtol=0, atol=0)
    assert sorted(path.name for path in (tmp_path / "broken").iterdir()) == ["checkpoint-11.pth", "checkpoint-12.pth"]


def test_each_rank_gets_its_own_loader_state_back(tmp_path, monkeypatch):
    def with_second_rank(value):
        return [value, {**value, "loader": {"position": 8}} if isinstance(value, dict) else value]

    monkeypatch.setattr(checkpoints, "gather_objects", with_second_rank)
    Checkpoints(tmp_path, loader=Position(5)).save(0)
    monkeypatch.setattr(checkpoints, "gather_objects", lambda value: [[0]])
    for rank, ranks, position in [(0, 2, 5), (1, 2, 8), (2, 3, 5)]:
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        loader = Position()
        assert (Checkpoints(tmp_path, loader=loader).resume(), loader.position) == (0, position)


def test_a_failed_save_keeps_the_checkpoint_before(tmp_path, monkeypatch):
    def fill_disk(contents, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    run = Checkpoints(tmp_path, keep=1, model=nn.Linear(1, 1))
    run.save(1)
    monkeypatch.setattr(torch, "save", fill_disk)
    with pytest.raises(mmpre.StorageError, match=r"checkpoint-2\.pth.*No space"):
        run.save(2)
    assert ([path.name for path in tmp_path.iterdir()], run.resume()) == (["checkpoint-1.pth"], 1)


def test_a_checkpoint_that_cannot_serve_is_named(tmp_path):
    model = nn.Linear(1, 1)
    Checkpoints(tmp_path, model=model).save(1)
    with pytest.raises(mmpre.ConfigError, match="saved without ema, loader"):
        Checkpoints(tmp_path, model=model, ema=model, loader=Position()).resume()
    for damaged in [(tmp_path / "checkpoint-1.pth").read_bytes()[:900], b"", b"text"]:
        (tmp_path / "checkpoint-2.pth").write_bytes(damaged)
        with pytest.raises(mmpre.DataError, match=r"checkpoint-2\.pth cannot be read"):
            Checkpoints(tmp_path, model=model).resume()
    torch.save({"model": model.state_dict()}, tmp_path / "checkpoint-3.pth")
    with pytest.raises(mmpre.DataError, match="is not a checkpoint of"):
        Checkpoints(tmp_path, model=model).resume()


def test_load_weights_reports_what_did_not_match(caplog):
    model = nn.Linear(1, 1)
    weights = {"encoder.weight": torch.full((1, 1), 7.0), "encoder.extra": torch.ones(1), "bias": torch.ones(1)}
    assert load_weights(nn.DataParallel(model), weights, prefix="encoder.") == (["bias"], ["encoder.extra", "bias"])
    assert model.weight.item() == 7
    assert "encoder.extra" in caplog.text
