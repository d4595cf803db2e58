import errno
import os
import socket

import numpy as np
import pytest
import torch

import mmpre
from mmpre.pipeline.workers import shared_memory


@pytest.fixture
def ends():
    near, far = socket.socketpair()
    with near, far:
        yield shared_memory.Sender(far), shared_memory.Receiver(near)


def batch(value):
    return {
        "id": np.array([b"x" * value], object),
        "video": np.full((3, 50_001), value, np.float16),
        "label": np.array([value]),
        "audio": np.full((40_000, 2), -value, np.float32).T,
    }


def test_a_loop_that_drops_its_batches_uses_two_blocks(ends):
    sender, receiver = ends
    used, labels = set(), []
    for value in range(12):
        ticket = sender.send(batch(value), value)
        got, note = receiver.receive(ticket)
        assert (list(got), note) == (list(batch(value)), value)
        for key, expected in batch(value).items():
            np.testing.assert_array_equal(got[key], expected, strict=True)
            assert got[key].flags.writeable
        labels.append(got["label"])
        used.add(ticket.block)
    assert used == {0, 1}
    assert np.concatenate(labels).tolist() == list(range(12))


def test_kept_views_are_never_overwritten_and_hold_a_bounded_number_of_blocks(ends):
    sender, receiver = ends
    kept, used = [], set()
    for value in range(30):
        ticket = sender.send(batch(value), None)
        kept.append(torch.from_dlpack(receiver.receive(ticket)[0]["video"])[1, -5:])
        used.add(ticket.block)
    assert [view.tolist() for view in kept] == [[value] * 5 for value in range(30)]
    assert len(used) == 9
    del kept[3]
    assert sender.send(batch(0), None).block == 3


def test_unused_tickets_are_reclaimed_and_a_longer_note_gets_a_larger_block(ends):
    sender, receiver = ends
    held, _ = receiver.receive(sender.send(batch(1), None))
    assert [sender.send(batch(2), None).block for _ in range(2)] == [1, 2]
    sender.reclaim()
    assert receiver.receive(sender.send(batch(3), "n" * 200_000))[1] == "n" * 200_000
    assert sender.send(batch(4), None).block == 1
    assert (held["video"] == 1).all()


def test_running_out_of_shared_memory_is_an_error_with_a_remedy(ends, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    with pytest.raises(mmpre.StorageError, match=r"Too little shared memory.*No space left.*--shm-size"):
        ends[0].send(batch(1), None)


def test_space_is_checked_for_all_batches_together():
    shared_memory.require_space(1000, 3)
    with pytest.raises(mmpre.StorageError, match="Too little shared memory for 1000000000 batches of 1 MB"):
        shared_memory.require_space(10**6, 10**9)
