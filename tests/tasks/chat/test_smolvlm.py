import numpy as np
import pytest
from PIL import Image

from mmpre.tasks.chat.smolvlm import resize_in_turn


@pytest.mark.parametrize("size", [(20, 30), (48, 64), (64, 64), (100, 150), (300, 400)])
@pytest.mark.parametrize("sizes", [[(190, 256), (64, 64)], [(190, 256), (192, 256)], [(32, 32), (64, 64)], [(64, 64)]])
def test_the_steps_left_out_change_even_noise_by_less_than_a_level(size, sizes):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    expected = Image.fromarray(image)
    for height, width in sizes:
        expected = expected.resize((width, height), Image.LANCZOS)
    assert np.abs(resize_in_turn(image, sizes, "simd_lanczos").astype(int) - np.asarray(expected)).mean() < 1
