"""Judges what two_ranks.py leaves. It is launched once."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from tests.conftest import REPOSITORY

ROWS, STEPS_PER_EPOCH = list(range(12)), 3


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    """Returns a function that gives both ranks' results of a scenario."""
    folder = tmp_path_factory.mktemp("two_ranks")
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.torch.trainers.two_ranks", folder]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=REPOSITORY, env=environment, start_new_session=True, **pipes) as launch:
        try:
            output, _ = launch.communicate(timeout=1200)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(launch.pid, signal.SIGKILL)
    ranks = [json.loads(file.read_text()) for file in sorted(folder.glob("results-*.json"))]

    def results(name):
        found = [rank[name] for rank in ranks if name in rank]
        assert len(found) == 2, output[-5000:]
        for each in found:
            assert "failure" not in each, each["failure"]
        return found

    return results


def epochs(*ranks):
    """Returns what the ranks' steps hold together, for each of two epochs."""
    assert {len(steps) for steps in ranks} == {2 * STEPS_PER_EPOCH}
    return [
        [value for steps in ranks for step in steps[start : start + STEPS_PER_EPOCH] for value in step]
        for start in (0, STEPS_PER_EPOCH)
    ]


@pytest.mark.parametrize("name", ["trainer", "accelerate", "lightning", "checkpoint"])
def test_an_epoch_has_each_row_once(scenario, name):
    first, second = epochs(*(rank["unbroken"]["seen"] for rank in scenario(name)))
    assert sorted(row for row, _, _ in first) == sorted(row for row, _, _ in second) == ROWS
    assert not {draw for _, draw, _ in first} & {draw for _, draw, _ in second}


def assert_ends_alike(run, unbroken):
    assert (run["weights"], run["result"]) == (unbroken["weights"], unbroken["result"])


@pytest.mark.parametrize("name", ["trainer", "accelerate", "lightning", "checkpoint"])
def test_a_run_that_is_interrupted_at_an_epochs_end_and_mid_epoch_equals_an_unbroken_one(scenario, name):
    for rank in scenario(name):
        seen = rank["unbroken"]["seen"]
        assert [part["seen"] for part in rank["parts"]] == [seen[:3], seen[3:4], seen[4:]]
        assert_ends_alike(rank["parts"][-1], rank["unbroken"])


def test_lightning_resumes_from_its_own_checkpoint_of_an_epoch(scenario):
    for (_, resumed), rank in zip(scenario("lightning epochs"), scenario("lightning"), strict=True):
        assert resumed["seen"] == rank["unbroken"]["seen"][3:]
        assert_ends_alike(resumed, rank["unbroken"])


@pytest.mark.parametrize("name", ["trainer", "accelerate", "lightning"])
def test_evaluation_counts_no_padding(scenario, name):
    assert [rank["unbroken"]["result"]["clips"] for rank in scenario(name)] == [7, 7]


def test_trainer_leaves_bad_rows_out_of_predictions_and_loss(scenario):
    for rank in scenario("evaluation"):
        assert len(rank["logits"][0]) == 4
        for key in ("logits", "loss"):
            np.testing.assert_allclose(*rank[key], rtol=1e-5)  # float32, summed in batches of other sizes.


def test_sft_trainer_trains_resumes_and_evaluates(scenario):
    ranks = scenario("sft")
    first, second = epochs(*(rank["unbroken"] for rank in ranks))
    assert sorted(first) == sorted(second) == ROWS and first != second
    for rank in ranks:
        assert rank["checkpoint-3"] == rank["unbroken"][5:]
        assert rank["evaluated"] == list(range(7))


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("early", "in Lightning, in train_dataloader()"),
        ("plain", "pass it to mmpre.torch.Trainer"),
        ("wrapped", "Do not wrap it in a dataset"),
        ("skip", "register_for_checkpointing(loader)"),
        ("unsharded", "data-parallel rank"),
        ("parallel", "shard=(rank // 2, world_size // 2)"),
    ],
)
def test_what_would_train_on_the_wrong_rows_is_refused_on_every_rank(scenario, case, remedy):
    for rank in scenario("refusals"):
        assert remedy in rank[case]


def test_trainers_ranks_that_share_a_model_get_the_same_batches_or_the_remedy(scenario):
    first, second = scenario("shared batches")
    assert all("shard=(rank // 2, world_size // 2)" in rank["default"] for rank in (first, second))
    assert first["seen"] == second["seen"]
    assert sorted(row for step in first["seen"] for row, _, _ in step) == ROWS


def test_ranks_come_from_srun_a_group_or_a_mesh(scenario):
    assert scenario("srun") == [[0, 2], [1, 2]]
    ranks = scenario("shards")
    assert [rank["pairs"] for rank in ranks] == [[[number, 2]] * 3 + [[0, 1]] * 3 for number in (0, 1)]
    assert ranks[0]["rows"] == ranks[1]["rows"] and sorted(np.ravel(ranks[0]["rows"])) == ROWS
    assert 'shard=mesh["dp"]' in ranks[0]["unclear"]


def test_jax_gets_global_arrays_with_each_row_once(scenario):
    ranks = scenario("jax")
    assert {size for rank in ranks for size, _ in rank["seen"]} == {4}
    assert [sorted(epoch) for epoch in epochs(*([rows for _, rows in rank["seen"]] for rank in ranks))] == [ROWS] * 2
    assert ranks[0]["loss"] == ranks[1]["loss"] > 0
