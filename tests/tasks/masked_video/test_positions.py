import numpy as np

from mmpre.tasks.masked_video import positions


def test_each_row_draws_from_its_own_map_in_proportion():
    weights = np.float32([[[0, 1, 0], [3, 0, 0]], [[-2, -1, 0], [-2, -2, -1]], np.full((2, 3), -5), np.zeros((2, 3))])
    before = weights.copy()
    drawn = positions.sample_positions(weights, (0, 1), size=(4, 4000)).numpy()
    shares = np.array([np.bincount(row @ [3, 1], minlength=6) / 4000 for row in drawn])
    expected = np.array([[0, 0.25, 0, 0.75, 0, 0], [0, 0.25, 0.5, 0, 0, 0.25], [1 / 6] * 6, [1 / 6] * 6])
    np.testing.assert_allclose(shares, expected, atol=0.03)  # 4 standard errors
    assert not shares[expected == 0].any()
    np.testing.assert_array_equal(weights, before)


def test_one_map_serves_all_rows_and_the_seed_decides_the_draws():
    first, again, other = (
        positions.sample_positions(np.ones((1, 5, 7)), (0, n), size=(3, 8)).numpy() for n in (1, 1, 2)
    )
    assert first.shape == (3, 8, 2)
    assert (first == again).all()
    assert (first != other).any()
    assert (first[0] != first[1]).any()
