import numpy as np
import pytest
import tensorflow as tf

from mmpre.ops.image import framing, resizing
from tests.av_plans import both_ways

SEGMENTS = np.random.default_rng(0).integers(0, 256, (3, 2, 12, 20, 3), dtype=np.uint8)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("size", [(6, 10), (5, 31), (14, 23), (12, 20)])
def test_resizing_rounds_the_float_result(size, antialias):
    resized = both_ways(lambda x: resizing.resize(x, *size, method=framing.bilinear(antialias)), SEGMENTS)
    assert resized.dtype == np.uint8
    np.testing.assert_allclose(resized[2], tf.image.resize(SEGMENTS[2], size, antialias=antialias), atol=0.501)


@pytest.mark.parametrize(
    ("old", "rows", "columns"),
    [((10, 20), (2, 7), (0, 10)), ((30, 10), (0, 10), (3, 6)), ((5, 5), (0, 10), (0, 10)), ((1, 99), (4, 5), (0, 10))],
)
def test_letterbox_centres_the_picture(old, rows, columns):
    expected = np.zeros((1, 10, 10, 3), np.uint8)
    expected[:, slice(*rows), slice(*columns)] = 9
    boxed = both_ways(lambda x: framing.letterbox(x, 10, 10), np.full((1, *old, 3), 9, np.uint8))
    np.testing.assert_array_equal(boxed, expected)
