import os
import pathlib
import types

import numpy as np
import pytest

from mmpre.pipeline.members import select
from mmpre.pipeline.packed import count_index
from mmpre.pipeline.packed import counter as counting
from mmpre.pipeline.packed.counter import Counter
from mmpre.sources.stored import local_copies
from tests.packed_rows import Data, good_rows, rows_of, sequences, write_image


@pytest.fixture
def data(tmp_path):
    return Data(tmp_path, [*good_rows(29), {"path": "late.png", "caption": "Late."}])


def test_only_rows_without_valid_counts_are_counted(data, monkeypatch, caplog):
    [member] = select("molmo", "train", bindings=[*data.bindings, "recipe.pack = True"]).read(data.manifest)
    counter, counted = Counter(member), []

    def count(rows, variant=0, advance=None):
        counted.extend(rows.tolist() if advance else ())
        return Counter.count(counter, rows, variant=variant)

    def start():
        counted.clear()
        return count_index.counts_of(member)

    monkeypatch.setattr(counter, "count", count)
    monkeypatch.setattr(count_index, "Counter", lambda _: counter)
    monkeypatch.setattr(count_index, "_PART_ROWS", 15)
    first = start()
    assert (counted, np.flatnonzero(~first.good).tolist()) == (list(range(30)), [29])
    assert (start().digest, counted) == (first.digest, [])

    write_image(data.folder / "late.png", (9, 9))
    pathlib.Path(first.folder, "part-0.npz").write_bytes(b"PK\x03\x04 damaged")
    assert (start().good.all(), counted) == (True, [*range(15), 29])

    monkeypatch.setenv("XDG_CACHE_HOME", data.manifest)
    assert start().good.all()
    assert caplog.text.count("its counts cannot be saved") == 1


@pytest.mark.parametrize(("seconds_alone", "chosen"), [(1.1, 1), (4, 8)])
def test_counting_uses_threads_only_where_they_are_faster(data, monkeypatch, seconds_alone, chosen):
    [member] = select("molmo", "train", bindings=[*data.bindings, "recipe.pack = True"]).read(data.manifest)
    counter, rows, used, done = Counter(member), np.arange(30), [], []
    expected, with_threads = counter.count(rows), counting.feed.with_threads
    clock = types.SimpleNamespace(perf_counter=iter([0, seconds_alone, 0, 1]).__next__)
    monkeypatch.setattr(counting, "time", clock)
    monkeypatch.setattr(counting, "_TRIAL_ROWS", 4)
    monkeypatch.setattr(counting.startup, "default_threads", lambda: 8)
    monkeypatch.setattr(
        counting.feed, "with_threads", lambda each, count: used.append(count) or with_threads(each, count)
    )
    for _ in range(2):
        np.testing.assert_array_equal(counter.count(rows, advance=done.append), expected)
    assert (used, sum(done)) == ([1, 8, chosen, chosen], 60)


def test_a_process_that_need_not_wait_leaves_a_busy_part_alone(tmp_path):
    path = str(tmp_path / "part")
    with local_copies.turn(path, "rows") as first, local_copies.turn(path, "rows", wait=False) as second:
        assert (first, second) == (True, False)


def test_a_run_keeps_its_counts_when_files_change(data, caplog):
    stream = data.load(batch_size=1)
    state, before = stream.state(), sequences(stream)
    write_image(data.folder / "2.png", (90, 90))  # It needs more crops now.
    os.remove(data.folder / "3.png")
    caplog.clear()
    resumed = data.load(batch_size=1)
    assert resumed.state()["token_counts"] != state["token_counts"]
    resumed.seek(state)
    batches = list(resumed)
    assert len(batches) == len(before)
    assert all(
        set(rows) <= set(earlier) for batch, earlier in zip(batches, before, strict=True) for rows in sequences([batch])
    )
    assert "it has grown since it was counted" in caplog.text
    assert len(rows_of(batches)) + resumed.skipped == 30
    assert {row for row in range(29) if row % 3 == 0 or row % 4 < 2} <= set(rows_of(batches))
