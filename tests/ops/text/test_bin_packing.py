import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmpre.ops.text.bin_packing import choose_bins


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 6)), max_size=30), st.integers(1, 8))
def test_every_example_once_within_all_budgets(sizes, most):
    bins = choose_bins(sizes, max_tokens=30, max_crops=6, max_examples=most)
    assert sorted(example for members in bins for example in members) == list(range(len(sizes)))
    for members in bins:
        assert 0 < len(members) <= most
        assert (np.sum([sizes[example] for example in members], axis=0) <= [30, 6]).all()


@pytest.mark.parametrize("longest_caption", [40, 500])
def test_full_size_images_leave_little_padding(longest_caption):
    random = np.random.default_rng(0)
    sizes = np.array([[740, 7], [748, 7], [972, 10], [316, 2]])[random.choice(4, 256, p=[0.5, 0.3, 0.1, 0.1])]
    sizes[:, 0] += random.integers(15, longest_caption, 256)
    bins = choose_bins(sizes.tolist(), max_tokens=2304, max_crops=25, max_examples=64)
    assert sizes[:, 0].sum() / (len(bins) * 2304) > 0.9


def test_finds_the_exact_fit_that_best_fit_misses():
    assert len(choose_bins([(size, 0) for size in (5, 4, 4, 3, 2, 2)], max_tokens=10, max_crops=0, max_examples=9)) == 2
