import numpy as np
import pytest

from mmpre.errors import ConfigError
from mmpre.ops.text.vocabularies import ImageTokenIds
from mmpre.tasks.vision_language.boxes.padded_resize import canvas_colors
from mmpre.tasks.vision_language.molmo.crop_layout import CropLayout

IDS = ImageTokenIds(900, 901, 902, 903, 904)


def test_each_local_token_shows_its_own_part_of_the_image():
    layout = CropLayout(crop_size=16, patch_size=2, margins=(2, 2), max_crops=6)
    # 24x32 is exactly the canvas of 2x3 crops. Each 4x4 cell holds its number in the grid of 6x8.
    image = np.kron(np.arange(48).reshape(6, 8), np.ones((4, 4)))[..., None].repeat(3, -1).astype(np.uint8)
    assert layout.select_tiling((24, 32)) == (2, 3)
    crops = np.empty((7, *layout.crop_shape), np.float32)
    layout.write_crops(crops, image, *canvas_colors(0, 1 / 255, 0))
    tokens, places = layout.image_tokens((2, 3), IDS)
    cells = crops.reshape(7, 4, 2, 4, 2, -1).mean(axis=(2, 4, 5)).reshape(7, 16)
    shown = np.full(len(tokens), np.nan)
    shown[places[places >= 0]] = cells[places >= 0]
    np.testing.assert_allclose(shown[tokens == IDS.patch][16:], np.arange(48), atol=1e-4)


@pytest.mark.parametrize("layout", [CropLayout(), CropLayout(crop_size=378, margins=(2, 6), column_tokens=False)])
def test_every_patch_token_has_one_cell(layout):
    for tiling in [(1, 1), (1, 12), (4, 3)]:
        tokens, places = layout.image_tokens(tiling, IDS)
        np.testing.assert_array_equal(np.sort(places[places != -100]), np.flatnonzero(tokens == IDS.patch))


def test_a_side_equal_to_the_margins_scores_infinity():
    assert CropLayout().select_tiling((112, 112)) == (1, 1)
    assert CropLayout().select_tiling((112, 784)) == (1, 3)


def test_crops_within_a_length():
    # The densest image has 3x4 local crops: 13 crops in 1196 tokens.
    assert [CropLayout().most_crops_within(length) for length in (1196, 2304)] == [13, 25]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop_size": 330}, "multiple of patch_size 14"),
        ({"margins": (3, 4)}, "multiples of pooling 2"),
        ({"margins": (12, 12)}, "less than a crop's 24 patches"),
        ({"margins": 4}, "two numbers"),
        ({"max_crops": 0}, "max_crops must be a positive integer"),
        ({"mode": "overlap"}, "Unknown crop mode"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ConfigError, match=message):
        CropLayout(**settings)
