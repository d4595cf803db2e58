import gc
import itertools
import logging
import os
import signal

import psutil
import pytest

import mmpre
from mmpre import startup
from mmpre.pipeline.workers import worker_main
from mmpre.pipeline.workers.pool import Pool, check_workers
from tests.pipeline.workers.counting import Counting, Foreign


def take(pool, position, count=None):
    items = list(itertools.islice(pool.read({"position": position}), count))
    assert [progress.state["position"] - 1 for _, progress in items] == [batch["number"][-1] for batch, _ in items]
    return [batch for batch, _ in items]


def numbers(batches):
    return [batch["number"][0] for batch in batches]


def test_workers_take_turns_from_any_position_and_end_with_the_pool(monkeypatch, caplog):
    monkeypatch.setattr(startup, "default_threads", lambda: 7)
    pool = Pool(Counting(events={1: "skip", 6: "skip"}), 3)
    batches = take(pool, 0, 2) + take(pool, 2, 3)
    assert numbers(batches + take(pool, 7) + take(pool, 9) + take(pool, 3, 2)) == [0, 1, 2, 3, 4, 7, 8, 3, 4]
    assert caplog.messages == ["Skipped 1"]  # Batch 6 was made, but never handed over.
    pids = [batch["pid"] for batch in batches]
    assert (len(set(pids)), pids[:2], batches[0]["threads"]) == (3, pids[3:], 2)
    del pool
    gc.collect()
    assert not any(map(psutil.pid_exists, pids))


def test_errors_arrive_in_order_and_a_death_names_its_status():
    pool = Pool(Counting(events={1: mmpre.MediaError("a.mp4", "bad"), 3: KeyError("k"), 5: Foreign("f"), 7: "exit"}), 2)
    first = take(pool, 0, 1)
    with pytest.raises(mmpre.MediaError, match=r"a\.mp4: bad"):
        take(pool, 1)
    assert take(pool, 2, 1)[0]["pid"] == first[0]["pid"]
    for position, kind, message in [(3, KeyError, "k"), (5, RuntimeError, "Foreign: f"), (7, mmpre.WorkerError, "3")]:
        with pytest.raises(kind, match=message):
            take(pool, position)
    assert numbers(take(pool, 8)) == [8]


def test_a_stuck_worker_is_heard_and_ctrl_c_ends_the_wait(monkeypatch):
    pool = Pool(Counting(events={1: "hang"}), 1)
    [batch] = take(pool, 0, 1)
    monkeypatch.setattr(logging.getLogger("mmpre"), "handle", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        take(pool, 1)
    assert not psutil.pid_exists(batch["pid"])
    assert numbers(take(pool, 2, 2)) == [2, 3]


def test_one_worker_reads_a_packed_stream_on_all_the_threads(monkeypatch, caplog):
    monkeypatch.setattr(startup, "default_threads", lambda: 8)
    batches = take(Pool(Counting(batches_per_epoch=None), 2), 0, 3)
    assert (numbers(batches), batches[0]["threads"], len({batch["pid"] for batch in batches})) == ([0, 1, 2], 8, 1)
    assert "packed stream cannot be shared" in caplog.text


def test_what_cannot_reach_a_worker_is_refused(monkeypatch):
    with pytest.raises(mmpre.ConfigError, match=r"cannot be sent to the workers.*workers=0"):
        Pool(Counting(events={0: lambda: None}), 1)
    pool = Pool(Counting(), 1)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(mmpre.ConfigError, match="after forking"):
        take(pool, 0)
    monkeypatch.setattr(worker_main, "in_worker", True)
    with pytest.raises(mmpre.ConfigError, match="__main__"):
        check_workers(1)
