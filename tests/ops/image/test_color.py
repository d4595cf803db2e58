import colorsys

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from mmpre.errors import ConfigError
from mmpre.ops.image import color
from tests.av_plans import SEED, both_ways
from tests.draws import draw_many

SEGMENTS = np.random.default_rng(0).integers(0, 256, (3, 2, 9, 37, 3), dtype=np.uint8)


def only(name, amount):
    order = np.array([color.ADJUSTMENTS.index(name)] + [color.SKIP] * 3)
    return color.ColorDraws(order, np.full(4, amount), False)


@pytest.mark.parametrize("turns", [-0.5, -0.01, 0.3, 0.5])
def test_hue_agrees_with_colorsys(turns):
    frames = SEGMENTS[0] / np.float32(255)
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in frames.reshape(-1, 3).tolist()]
    expected = np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv], frames.shape)
    np.testing.assert_allclose(both_ways(lambda x: color.distort(x, only("hue", turns)), frames), expected, atol=5e-6)


def test_contrast_uses_each_frames_own_mean():
    frames = np.stack([np.full((2, 2, 3), level, np.uint8) for level in (10, 200)])
    # The grey weights add up to 0.9999, and the grey is truncated.
    assert color.distort(tf.constant(frames), only("contrast", 0.0)).numpy()[:, 0, 0, 0].tolist() == [9, 199]


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_each_segment_gets_its_own_draw_and_the_input_stays(dtype):
    frames = SEGMENTS if dtype == np.uint8 else (SEGMENTS / 255).astype(dtype)
    order = np.full((3, 4), color.SKIP)
    order[0, 0] = color.ADJUSTMENTS.index("brightness")
    given = tf.constant(frames)
    result = color.distort(given, color.ColorDraws(order, np.full((3, 4), 0.5), [False, False, True])).numpy()
    np.testing.assert_array_equal(result[0], (frames[0] / 2).astype(dtype), strict=True)
    np.testing.assert_array_equal(result[1], frames[1])
    assert (result[2] == result[2][..., :1]).all()
    np.testing.assert_array_equal(given, frames)


def test_draws_have_the_stated_distribution():
    draws = draw_many(lambda seed: color.draw_distortion(seed, jitter_probability=0.6, gray_probability=0.2))
    jittered = draws.order[:, 0] != color.SKIP
    assert stats.binomtest(jittered.sum(), 2000, 0.6).pvalue > 0.001
    assert stats.binomtest((jittered & draws.gray).sum(), 2000, 0.12).pvalue > 0.001
    _, counts = np.unique(draws.order[jittered], axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001
    for amounts, (low, high) in zip(draws.amounts.T, [(0.2, 1.8)] * 3 + [(-0.2, 0.2)], strict=True):
        assert stats.kstest(amounts, stats.uniform(low, high - low).cdf).pvalue > 0.001


def test_strength_is_bounded():
    with pytest.raises(ConfigError, match=r"from 0 to 2\.5"):
        color.draw_distortion(SEED, jitter_probability=1, gray_probability=0, strength=3)
