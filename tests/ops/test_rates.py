import numpy as np
import pytest
import tensorflow as tf

from mmpre.ops import rates
from tests.av_plans import both_ways


@pytest.mark.parametrize(("fps", "expected"), [(50.0, [0, 2, 4]), (25.0, [0, 1, 2, 3, 4]), (12.5, np.arange(10) // 2)])
def test_frames_are_dropped_or_repeated(fps, expected):
    picked = both_ways(lambda x: rates.resampled_frames(tf.size(x), fps=fps, new_fps=25.0), np.zeros(5))
    np.testing.assert_array_equal(picked, expected)


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (8000, 16000), (16001, 16000)])
def test_resampling_equals_the_sum_of_windowed_sincs(old, new):
    audio = np.random.default_rng(0).normal(size=(2, 200)).astype(np.float32)
    cutoff = 0.99 * min(old, new)
    phase = cutoff * (np.arange(200)[:, None] / old - np.arange(np.ceil(200 * new / old)) / new)
    weights = cutoff / old * np.sinc(phase) * np.cos(np.pi * phase / 12) ** 2 * (np.abs(phase) < 6)
    resampled = both_ways(lambda x: rates.resample_audio(x, sample_rate=old, new_rate=new), audio)
    np.testing.assert_allclose(resampled, audio @ weights, atol=1e-5)  # float32 sums.
