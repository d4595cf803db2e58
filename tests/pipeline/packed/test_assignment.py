import numpy as np
import pytest

from mmpre.pipeline.packed.assignment import Assignment


def epoch_of(assignment, seed=0, epoch=0):
    return [assignment.epoch(seed, epoch).sequence(number)[0] for number in range(assignment.count)]


@pytest.mark.parametrize("rows", [400, 6000])
def test_a_realistic_spread_fills_the_sequences(rows):
    random = np.random.default_rng(0)
    crops = random.choice([0, 2, 5, 7, 13], rows)
    sizes = np.stack([np.minimum(random.lognormal(5, 0.9, rows) + 1 + crops * 110, 4096), crops], 1).astype(np.int32)
    sequences = epoch_of(Assignment(sizes, [4096, 40], 256))
    loads = np.array([sizes[each].sum(axis=0) for each in sequences])
    assert sorted(np.concatenate(sequences)) == list(range(rows))
    assert (loads <= [4096, 40]).all()
    assert loads[:, 0].mean() / 4096 >= 0.97


@pytest.mark.parametrize("seed", range(12))
def test_every_budget_holds_and_every_row_comes_once(seed):
    random = np.random.default_rng(seed)
    budgets, max_rows = [int(random.integers(1, 50)), int(random.integers(0, 6))], int(random.integers(1, 9))
    sizes = random.integers(0, np.add(budgets, 1), (random.integers(1, 60), 2))
    sizes[1:][random.random(len(sizes) - 1) < 0.2] = -1
    for sequences in (epoch_of(Assignment(sizes, budgets, max_rows), seed, epoch) for epoch in range(2)):
        assert sorted(np.concatenate(sequences)) == list(range(len(sizes)))
        for good in (each[sizes[each, 0] >= 0] for each in sequences):
            assert 1 <= len(good) <= max_rows
            assert (sizes[good].sum(axis=0) <= budgets).all()


def test_it_depends_on_counts_seed_and_epoch_alone():
    sizes = np.arange(1, 41)[:, None] * 7 % 31 + 1
    one, other = (Assignment(sizes, [64], 8) for _ in range(2))
    drawn = {key: [each.tolist() for each in epoch_of(one, *key)] for key in [(0, 0), (0, 1), (1, 0)]}
    assert [each.tolist() for each in epoch_of(other, 1, 0)] == drawn[1, 0]
    assert drawn[0, 0] != drawn[0, 1] != drawn[1, 0] != drawn[0, 0]
    # Saved states rest on this order.
    assert drawn[0, 0][:3] == [[20, 28, 23, 0], [38, 11, 1], [12, 27, 2, 30]]


def test_weights_hold_over_epochs_of_one_length():
    random = np.random.default_rng(0)
    sizes, weights = random.integers(5, 60, (600, 1)), np.resize([0.0, 0.5, 1.0, 2.5], 600)
    assignment = Assignment(sizes, [128], 256, weights)
    seen = np.bincount(np.concatenate([each for epoch in range(4) for each in epoch_of(assignment, 0, epoch)]) % 4)
    np.testing.assert_allclose(seen / seen.sum(), weights[:4] / 4, atol=0.02)
