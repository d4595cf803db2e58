import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmpre.pipeline.order import Order, example_seeds, permutation

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def global_slots(batches, ranks, **order):
    """Returns [field, batch, slot of the global batch]."""
    each = [np.stack(Order(rank=rank, ranks=ranks, **order).slots(batches)) for rank in range(ranks)]
    return np.concatenate([fields[:4].reshape(4, len(batches), -1) for fields in each], axis=2)


def test_order_and_seeds_are_pinned():
    # Saved states hold only a position, so these may never change.
    slots = Order([10], seed=7, batch_size=5, shuffle=True).slots(range(4))
    assert slots.row.tolist() == [0, 4, 8, 7, 5, 2, 6, 3, 1, 9, 0, 6, 9, 3, 1, 8, 2, 5, 4, 7]
    assert example_seeds(7, slots.epoch, 0, slots.row)[11].tolist() == [4905379208385795917, -7279833747595489855]
    mixed = Order([3, 5], seed=7, batch_size=4, shuffle=True, rates=[1, 1]).slots(range(3))
    assert (mixed.member * 10 + mixed.row).tolist() == [11, 0, 12, 1, 2, 14, 0, 10, 1, 13, 2, 13]


@quick
@given(st.integers(1, 70), st.integers(1, 6), st.sampled_from([1, 2, 3, 5]), st.integers(-5, 2**63), st.booleans())
def test_each_row_comes_once_per_epoch(rows, batch_size, ranks, seed, shuffle):
    order = {"sizes": [rows], "seed": seed, "batch_size": batch_size, "shuffle": shuffle}
    count = Order(ranks=ranks, **order).batches_per_epoch
    _, _, found, epochs = global_slots(range(count, 2 * count), ranks, **order)
    assert sorted(found[found >= 0]) == list(range(rows))
    assert (found[:-1] >= 0).all() and (epochs == 1).all()


@quick
@given(
    st.lists(st.integers(1, 30), min_size=1, max_size=4), st.sampled_from([2, 3, 5]), st.booleans(), st.integers(0, 99)
)
def test_global_batches_do_not_depend_on_the_ranks(sizes, ranks, by_rate, start):
    order = {"sizes": sizes, "seed": 1, "shuffle": True, "rates": sizes[::-1] if by_rate else None}
    batches = range(start, start + 5)
    whole, split = (
        global_slots(batches, 1, batch_size=30, **order),
        global_slots(batches, ranks, batch_size=30 // ranks, **order),
    )
    np.testing.assert_array_equal(whole[1:], split[1:])


@quick
@given(st.lists(st.tuples(st.integers(1, 20), st.floats(0.01, 5)), min_size=2, max_size=4))
def test_members_keep_their_rates_and_cycle_through_their_own_epochs(members):
    sizes, rates = zip(*members, strict=True)
    order = Order(sizes, seed=3, batch_size=4, shuffle=True, rates=rates)
    slots = order.slots(range(30 * order.batches_per_epoch))
    for member, size in enumerate(sizes):
        rows = slots.row[slots.member == member]
        assert abs(len(rows) - len(slots.row) * rates[member] / sum(rates)) <= 2
        np.testing.assert_array_equal(slots.epoch[slots.member == member], np.arange(len(rows)) // size)
        for epoch in rows[: len(rows) // size * size].reshape(-1, size):
            assert sorted(epoch) == list(range(size))


@pytest.mark.parametrize("size", [65_536, 65_537])
def test_epochs_are_whole_and_unrelated(size):
    first, second = permutation(size, 0, 0), permutation(size, 0, 1)
    assert len(set(first)) == size
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02


def test_seeds_differ_for_every_run_epoch_member_and_row():
    epoch, row = np.indices((8, 64)).reshape(2, -1)
    seeds = np.concatenate([example_seeds(seed, epoch, member, row) for seed, member in np.ndindex(8, 8)])
    assert len(np.unique(seeds)) == seeds.size
