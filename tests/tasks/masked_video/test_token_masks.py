import numpy as np
import pytest
from scipy import stats

from mmpre.errors import ConfigError
from mmpre.tasks.masked_video.token_masks import TokenMasking
from tests.draws import draw_many


def masks_of(*arguments, **options):
    masking = TokenMasking(*arguments, **options)
    return masking, draw_many(masking.draw).reshape(-1, *masking.grid)


@pytest.mark.parametrize(
    ("kind", "hidden", "frames_repeat", "equal_counts", "whole_rows"),
    [
        ("tube", 36, True, True, False),
        ("random", 36, False, False, False),
        ("tube_row", 30, False, True, True),
        ("random_row", 30, False, False, True),
    ],
)
def test_each_kind_hides_an_exact_uniform_subset(kind, hidden, frames_repeat, equal_counts, whole_rows):
    masking, masks = masks_of(kind, (3, 4, 5), 0.6)
    assert set(masks.sum((1, 2, 3))) == {hidden} == {masking.most_hidden}
    assert (masks == masks[:, :1]).all() == frames_repeat
    assert (masks.sum((2, 3)) == hidden // 3).all() == equal_counts
    assert (masks == masks[..., :1]).all() == whole_rows
    np.testing.assert_allclose(masks.mean(0), hidden / 60, atol=0.05)  # 4.5 standard errors


def test_factored_masks_leave_early_frames_visible_and_redraw_the_others():
    _, masks = masks_of("factored", (3, 4, 5), 0.6, masked_frames=2)
    assert (masks.sum((2, 3)) == [0, 12, 12]).all()
    np.testing.assert_allclose(masks[:, 1:].mean(0), 0.6, atol=0.05)
    assert (masks[:, 1] & masks[:, 2]).mean() == pytest.approx(0.36, abs=0.01)


@pytest.mark.parametrize(
    ("options", "cdf"),
    [
        ({"ratio": "magvit"}, lambda ratio: 1 - np.arccos(ratio) * 2 / np.pi),
        ({"ratio": "maskvit"}, stats.uniform(0.5, 0.5).cdf),
    ],
)
def test_drawn_ratios_follow_their_schedule(options, cdf):
    masking, masks = masks_of("factored", (2, 10, 10), **options)
    assert masking.most_hidden == 100
    counts = masks.sum((1, 2, 3))
    for below in (10, 50, 60, 75, 90, 99):
        assert (counts < below).mean() == pytest.approx(cdf(below / 100), abs=0.04)


def test_hiding_more_draws_one_count_from_the_ratio_up_to_all():
    masking, masks = masks_of("factored", (2, 2, 5), 0.7, masked_frames=2, hide_more=True)
    counts = masks.sum((2, 3))
    assert masking.most_hidden == 20
    assert (counts[:, 0] == counts[:, 1]).all()
    np.testing.assert_allclose(np.bincount(counts[:, 0]) / len(counts), [0] * 7 + [0.25] * 4, atol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "tubes"}, "Did you mean 'tube'"),
        ({"ratio": 90}, "from 0 to 1"),
        ({"ratio": "cosine"}, "magvit"),
        ({"masked_frames": 3}, "clip's 2 frames"),
    ],
)
def test_bad_settings_are_explained(options, message):
    with pytest.raises(ConfigError, match=message):
        TokenMasking(**{"kind": "factored", "grid": (2, 3, 3), "ratio": 0.5, **options})
