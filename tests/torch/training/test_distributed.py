"""What a lone process does. tests/torch/test_train_example.py runs two ranks."""

import random

import numpy as np
import pytest
import torch
import torch.distributed as dist

import mmpre
from mmpre.torch import gather, get_rank, get_world_size, init_distributed, seed_everything, shared_seed
from mmpre.torch.training import distributed


def test_a_lone_process_gets_a_group_that_wins_over_the_environment(monkeypatch, loopback):
    assert init_distributed("cpu") == init_distributed("cpu") == torch.device("cpu")
    try:
        monkeypatch.setenv("RANK", "2")
        monkeypatch.setenv("WORLD_SIZE", "4")
        assert (dist.get_backend(), get_rank(), get_world_size()) == ("gloo", 0, 1)
        joined = gather(torch.ones(2, requires_grad=True))
        assert (joined.tolist(), joined.requires_grad) == ([1, 1], False)
    finally:
        dist.destroy_process_group()
    assert (get_rank(), get_world_size()) == (2, 4)
    with pytest.raises(mmpre.ConfigError, match="Call init_distributed"):
        gather(torch.ones(2))


def test_a_seed_is_given_or_drawn_and_reaches_every_generator():
    def draws(seed):
        seed_everything(seed)
        return {random.random(), np.random.rand(), torch.rand(()).item()}

    assert shared_seed(0) == 0
    assert 0 <= shared_seed() < 2**31
    assert draws(2**40) == draws(2**40)
    assert not draws(1) & draws(2)


@pytest.mark.parametrize(("backends", "carried_on"), [("meta:only", "meta"), ("meta:one,cpu:other", "cpu")])
def test_gather_moves_a_tensor_to_where_the_backend_can_carry_it(monkeypatch, backends, carried_on):
    seen = []
    monkeypatch.setattr(distributed, "_has_peers", lambda: True)
    monkeypatch.setattr(dist, "get_backend_config", lambda: backends)
    monkeypatch.setattr(dist, "all_gather", lambda parts, sent: seen.extend([*parts, sent]))
    monkeypatch.setattr(torch, "cat", lambda parts: torch.ones(2))  # A meta tensor has no values to bring back.
    gather(torch.ones(2))
    assert [tensor.device.type for tensor in seen] == [carried_on] * 2


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ("SLURM_PROCID=3 SLURM_NTASKS=8 SLURM_STEP_NUM_TASKS=4 ENVIRONMENT=BATCH", (3, 4)),
        ("SLURM_PROCID=3 SLURM_NTASKS=4 WORLD_SIZE=4", (3, 4)),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH", (0, 1)),  # The batch script itself.
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 RANK=11 WORLD_SIZE=16", (11, 16)),  # srun torchrun.
    ],
)
def test_srun_gives_the_rank_unless_another_launcher_does(monkeypatch, variables, place):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    assert (get_rank(), get_world_size()) == place


def test_sruns_tasks_are_told_to_set_an_address(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(mmpre.ConfigError, match=r"srun started 2 tasks.*export MASTER_ADDR="):
        init_distributed("cpu")
