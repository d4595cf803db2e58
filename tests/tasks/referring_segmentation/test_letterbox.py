import numpy as np
import pytest

from mmpre.errors import DataError
from mmpre.tasks.referring_segmentation import letterbox


def keys_matrix(positions, side):
    """Bicubic weights over a source that has two border pixels on each end."""
    x = np.abs(np.arange(-2, side + 2) - np.clip(np.floor(positions * 32 + 0.5) / 32, -2, side + 1)[:, None])
    return np.select([x <= 1, x < 2], [1.25 * x**3 - 2.25 * x**2 + 1, -0.75 * (x**3 - 5 * x**2 + 8 * x - 4)])


@pytest.mark.parametrize(("height", "width"), [(40, 80), (64, 20), (5, 8), (1, 1), (1, 160), (160, 1), (330, 200)])
@pytest.mark.parametrize("size", [32, 80])
def test_the_image_is_sampled_bicubically_on_a_border_colour(height, width, size):
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    scale = size / max(height, width)
    rows, columns = (keys_matrix((np.arange(size) - (size - n * scale) / 2) / scale, n) for n in (height, width))
    above_border = np.pad(image - np.array(letterbox.BORDER_COLOR), [(2, 2), (2, 2), (0, 0)])
    expected = np.einsum("yh,hwc,xw->yxc", rows, above_border, columns, optimize=True) + letterbox.BORDER_COLOR
    # Half a level for rounding, and a little for float32.
    np.testing.assert_allclose(letterbox.warp_image(image, size), expected.clip(0, 255), atol=0.51)


def test_a_large_image_is_warped_in_strips_to_the_same_result(monkeypatch):
    image = np.random.default_rng(0).integers(0, 256, (331, 203, 3), np.uint8)
    whole = letterbox.warp_image(image, 80)
    monkeypatch.setattr(letterbox, "_STRIP_PIXELS", 7000)
    monkeypatch.setattr(letterbox, "_plan_strips", letterbox._plan_strips.__wrapped__)
    assert len(letterbox._plan_strips(331, 203, 80)[2]) > 5
    np.testing.assert_array_equal(letterbox.warp_image(image, 80), whole)


def test_masks_keep_soft_edges_whatever_their_values_and_memory_order():
    mask = np.zeros((30, 50), np.uint8)
    mask[5:20, 10:33] = 1
    warped = letterbox.warp_mask(mask, 64)
    assert (warped.dtype, warped.min(), warped.max()) == (np.float32, 0, 1)
    assert ((warped > 0) & (warped < 1)).any()
    np.testing.assert_array_equal(letterbox.warp_mask(np.asfortranarray(mask * 200), 64), warped)
    assert not letterbox.warp_mask(mask * 0, 64).any()


def test_restoring_inverts_the_warp_from_logits_of_full_size():
    mask = np.zeros((30, 50), bool)
    mask[5:20, 10:33] = True
    logits = np.where(letterbox.warp_mask(mask.view(np.uint8), 200) > 0.5, 1000, -1000)
    np.testing.assert_array_equal(letterbox.restore_probability(logits, 30, 50, 200) > 0.5, mask)


def test_a_picture_too_long_for_opencv_is_refused():
    with pytest.raises(DataError, match="Scale the image down"):
        letterbox.warp_image(np.zeros((1, 40000, 3), np.uint8), 32)
