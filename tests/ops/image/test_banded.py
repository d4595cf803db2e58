import cv2
import numpy as np
import pytest
from PIL import Image

from mmpre.ops.image import banded

FILTERS = {"simd_bilinear": Image.BILINEAR, "simd_bicubic": Image.BICUBIC, "simd_lanczos": Image.LANCZOS}


@pytest.mark.parametrize("method", FILTERS)
@pytest.mark.parametrize("sizes", [[(60, 90)], [(17, 33)], [(130, 100)], [(1, 1)], [(160, 240), (48, 48)]])
def test_it_is_within_a_level_of_pillow_for_each_resize(method, sizes):
    # Mid tones, so that no overshoot is clipped between two resizes.
    image = cv2.blur(np.random.default_rng(0).integers(40, 216, (60, 90, 3), np.uint8), (2, 2))
    expected = Image.fromarray(image)
    for height, width in sizes:
        expected = expected.resize((width, height), FILTERS[method])
    planes = banded.resize_to_planes(image, sizes, method)
    gaps = np.abs(planes.transpose(1, 2, 0).astype(int) - np.asarray(expected))
    assert gaps.max() <= 1 + len(sizes)
    assert gaps.mean() < 0.35


def test_a_view_gives_what_its_copy_does():
    view = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8).swapaxes(0, 1)[::-1]
    results = [banded.resize_to_planes(each, [(20, 70)], "simd_bilinear") for each in (view, view.copy())]
    np.testing.assert_array_equal(*results)
