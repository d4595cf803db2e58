import numpy as np
import pytest

from mmpre.ops.video import resized_crop

SEED = [5, 6]
RATIO = (0.75, 4 / 3)


def test_boxes_fit_and_cover_the_ranges_of_area_aspect_and_place():
    top, left, height, width = resized_crop.draw_boxes(SEED, (300, 300), 8000, scale=(0.1, 0.5), ratio=RATIO).numpy().T
    assert top.min() == left.min() == 0 and (top + height).max() == (left + width).max() == 300
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    assert np.quantile(height * width / 300**2, quartiles) == pytest.approx(np.linspace(0.1, 0.5, 5), abs=0.01)
    assert np.quantile(np.log(width / height), quartiles) == pytest.approx(np.linspace(*np.log(RATIO), 5), abs=0.015)
    assert np.mean(top / (300 - height)) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize(
    ("size", "box"), [((10, 200), [0, 93, 10, 13]), ((200, 10), [93, 0, 13, 10]), ((1, 1), [0, 0, 1, 1])]
)
def test_a_frame_in_which_no_try_fits_gets_a_central_box(size, box):
    assert resized_crop.draw_boxes(SEED, size, 2, scale=(0.9, 1), ratio=RATIO).numpy().tolist() == [box, box]


@pytest.mark.parametrize("length", [1, 2, 7, 8, 16, 32])
def test_moving_boxes_match_torch(length):
    torch = pytest.importorskip("torch")
    first, last = np.random.default_rng(length).integers(0, 400, (2, 500, 4))
    expected = [torch.linspace(a, b, length).int().tolist() for a, b in zip(first.flat, last.flat, strict=True)]
    np.testing.assert_array_equal(
        resized_crop.moving_boxes(first, last, length).numpy().swapaxes(1, 2).flat, np.ravel(expected)
    )
