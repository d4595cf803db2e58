import numpy as np
import pytest
import tensorflow as tf

from mmpre.core.plans import Crops
from mmpre.ops.image import pixels
from mmpre.tasks.video_classification import crops as cropping

SEED = [5, 6]
FRAMES = np.random.default_rng(0).integers(0, 256, (2, 3, 20, 27, 3), np.uint8)


@pytest.mark.parametrize(("inverse", "median"), [(False, 200), (True, 150)])
def test_short_sides_are_uniform_in_the_side_or_its_inverse(inverse, median):
    sides = cropping.draw_short_sides(SEED, 8000, 100, 300, inverse=inverse).numpy()
    assert (sides.min(), np.median(sides), sides.max()) == pytest.approx((100, median, 300), abs=3)


def test_fixed_corners_follow_the_long_side():
    corners = [cropping.fixed_corner([[9, 15], [15, 9], [9, 9]], 4, k).numpy().tolist() for k in range(3)]
    assert corners == [[[3, 0], [0, 3], [3, 0]], [[3, 6], [6, 3], [3, 3]], [[3, 11], [11, 3], [3, 5]]]


def test_render_equals_its_steps_in_tensorflow():
    boxes = np.array([[[2, 3, 17, 22], [0, 0, 20, 27], [5, 5, 1, 1]], [[1, 4, 9, 20]] * 3])
    crops = Crops(boxes, [[8, 10], [13, 31]], [[0, 0], [2, 17]], [True, True])
    options = {"mean": pixels.IMAGENET_MEAN, "std": pixels.IMAGENET_STD}
    (got,) = tf.data.Dataset.from_tensors(FRAMES).map(lambda x: cropping.render(x, crops, (8, 10), **options))
    for clip, frame in np.ndindex(2, 3):
        (top, left, height, width), (y, x) = boxes[clip, frame], crops.corners[clip]
        box = pixels.normalize(pixels.to_unit(FRAMES[clip, frame, top : top + height, left : left + width]), **options)
        expected = tf.image.resize(box, crops.scaled_sizes[clip])[y : y + 8, x : x + 10, ::][:, ::-1]
        np.testing.assert_allclose(np.moveaxis(got[clip, :, frame], 0, -1), expected, atol=2e-5)


def test_spread_crops_are_ordered_by_view_then_crop():
    expected = np.array([FRAMES[view, :, :, left : left + 20] for view in range(2) for left in (0, 3, 7)])
    np.testing.assert_array_equal(cropping.spread_crops(tf.constant(FRAMES), 20, 3), expected)
    np.testing.assert_array_equal(
        cropping.spread_crops(tf.constant(FRAMES.swapaxes(2, 3)), 20, 3), expected.swapaxes(2, 3)
    )
    np.testing.assert_array_equal(cropping.spread_crops(tf.constant(FRAMES), 16, 1), FRAMES[:, :, 2:18, 5:21])
