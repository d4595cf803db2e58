import numpy as np
import pytest
import tensorflow as tf

from mmpre.ops.image import pixels
from mmpre.ops.video import resized_crop
from mmpre.ops.video.resized_crop import Crops

SEED = [5, 6]
RATIO = (0.75, 4 / 3)
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 3, 20, 27, 3), np.uint8)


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


@pytest.mark.parametrize(("inverse", "median"), [(False, 200), (True, 150)])
def test_short_sides_are_uniform_in_the_side_or_its_inverse(inverse, median):
    sides = resized_crop.draw_short_sides(SEED, 8000, 100, 300, inverse=inverse).numpy()
    assert (sides.min(), np.median(sides), sides.max()) == pytest.approx((100, median, 300), abs=3)


def test_fixed_corners_follow_the_long_side():
    corners = [resized_crop.fixed_corner([[9, 15], [15, 9], [9, 9]], 4, k).numpy().tolist() for k in range(3)]
    assert corners == [[[3, 0], [0, 3], [3, 0]], [[3, 6], [6, 3], [3, 3]], [[3, 11], [11, 3], [3, 5]]]


def test_render_equals_its_steps_in_tensorflow():
    boxes = np.array([[[2, 3, 17, 22], [0, 0, 20, 27], [5, 5, 1, 1]], [[1, 4, 9, 20]] * 3])
    crops = Crops(boxes, [[8, 10], [13, 31]], [[0, 0], [2, 17]], [True, True])
    options = {"mean": pixels.IMAGENET_MEAN, "std": pixels.IMAGENET_STD}
    (got,) = tf.data.Dataset.from_tensors(FRAMES).map(lambda x: resized_crop.render(x, crops, (8, 10), **options))
    for clip, frame in np.ndindex(2, 3):
        (top, left, height, width), (y, x) = boxes[clip, frame], crops.corners[clip]
        box = pixels.normalize(pixels.to_unit(FRAMES[clip, frame, top : top + height, left : left + width]), **options)
        expected = tf.image.resize(box, crops.scaled_sizes[clip])[y : y + 8, x : x + 10, ::][:, ::-1]
        np.testing.assert_allclose(np.moveaxis(got[clip, :, frame], 0, -1), expected, atol=2e-5)


def test_spread_crops_are_ordered_by_view_then_crop():
    expected = np.array([FRAMES[view, :, :, left : left + 20] for view in range(2) for left in (0, 3, 7)])
    np.testing.assert_array_equal(resized_crop.spread_crops(tf.constant(FRAMES), 20, 3), expected)
    np.testing.assert_array_equal(
        resized_crop.spread_crops(tf.constant(FRAMES.swapaxes(2, 3)), 20, 3), expected.swapaxes(2, 3)
    )
    np.testing.assert_array_equal(resized_crop.spread_crops(tf.constant(FRAMES), 16, 1), FRAMES[:, :, 2:18, 5:21])
