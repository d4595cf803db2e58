import logging
import math
import types

import pytest
import torch

from mmpre.torch import Meter, Meters
from mmpre.torch.training import meters


def test_window_statistics_forget_and_the_mean_does_not():
    meter = Meter(window=4)
    for value, weight in [(100, 2), (4, 1), (1, 1), (3, 1), (torch.tensor(2.0, requires_grad=True), 1)]:
        meter.update(value, weight)
    assert (meter.median, meter.window_mean, meter.max, meter.last, meter.mean) == (2, 2.5, 4, 2, 35)
    assert meter.mean_over_ranks() == 35


def test_a_batch_without_valid_examples_leaves_the_mean_alone():
    meter = Meter("loss")
    meter.update(math.nan, 0)
    assert str(meter) == "loss=nan (nan)"
    meter.update(0.5, 3)
    assert meter.mean == 0.5


def test_track_separates_the_wait_for_data_from_the_step(monkeypatch, caplog):
    clock = types.SimpleNamespace(now=0.0)
    monkeypatch.setattr(meters, "time", types.SimpleNamespace(perf_counter=lambda: clock.now))

    class Slow(list):
        def __iter__(self):
            for batch in self[7:]:
                clock.now += 1
                yield batch

    group = Meters(Meter("Lr", ".1f"))
    with caplog.at_level(logging.INFO):
        for batch in group.track(Slow(range(10)), every=4, prefix="Train ", start=7):
            clock.now += 2
            group.update(Lr=batch)
    times = "data_seconds=1.0000 (1.0000)  step_seconds=3.0000 (3.0000)"
    assert caplog.messages == [f"Train [ 8/10]  Lr=7.0  {times}", f"Train [10/10]  Lr=9.0  {times}"]


def test_a_window_must_hold_something():
    with pytest.raises(ValueError, match="at least 1"):
        Meter(window=0)


def test_the_missing_norm_of_an_accumulating_step_is_passed_over():
    group = Meters()
    group.update(Loss=1, Norm=None)
    group.update(Loss=3, Norm=4)
    assert (group["Loss"].mean, group["Norm"].mean) == (2, 4)
