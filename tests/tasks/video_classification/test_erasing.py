import numpy as np
import pytest
import tensorflow as tf

from mmpre.tasks.video_classification import erasing

SEED = [7, 8]
BOXES = np.broadcast_to(np.int32([[[[4, 6, 30, 20]]], [[[0, 0, 0, 0]]]]), (2, 5, 1, 4))


def test_boxes_are_drawn_with_the_given_probability_number_and_area():
    boxes = erasing.draw_boxes(SEED, (200, 240), 4000, 2, probability=0.6, count=3).numpy()
    np.testing.assert_array_equal(boxes[:, 0], boxes[:, 1])
    assert (boxes >= 0).all() and (boxes[..., :2] + boxes[..., 2:] <= (200, 240)).all()
    shares = boxes[:, 0, :, 2] * boxes[:, 0, :, 3] / (200 * 240)
    counts = np.count_nonzero(shares, axis=1)
    assert np.bincount(counts) / 4000 == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.025)
    assert shares[counts == 3].sum(axis=1).mean() == pytest.approx((0.02 + 1 / 3) / 2, abs=0.01)


def test_without_cube_each_frame_draws_for_itself():
    boxes = erasing.draw_boxes(SEED, (64, 64), 1, 2000, probability=0.25, cube=False).numpy()[0, :, 0]
    assert boxes.any(axis=1).mean() == pytest.approx(0.25, abs=0.03)
    assert len(np.unique(boxes, axis=0)) > 400


def test_a_box_that_never_fits_is_empty():
    assert not erasing.box_size((8, 8), np.array([0.9]), np.array([3.0])).numpy().any()


@pytest.mark.parametrize(("mode", "distinct"), [("const", 1), ("rand", 3 * 5), ("pixel", 3 * 5 * 30 * 20)])
def test_only_the_box_is_filled_and_anew_in_each_frame(mode, distinct):
    clips = tf.fill([2, 3, 5, 40, 40], 9.0)
    (got,) = tf.data.Dataset.from_tensors(clips).map(lambda x: erasing.erase(x, BOXES, SEED, mode=mode))
    fill = got.numpy()[0, :, :, 4:34, 6:26]
    assert np.count_nonzero(got != 9) == np.count_nonzero(fill != 9) == fill.size
    assert len(np.unique(fill)) == pytest.approx(distinct, rel=0.01)
    assert (clips.numpy() == 9).all()
    if mode == "pixel":
        assert (fill.mean(), fill.std()) == pytest.approx((0, 1), abs=0.03)
        np.testing.assert_array_equal(erasing.erase(clips, BOXES, SEED, mode=mode), got)
        assert not np.array_equal(erasing.erase(clips, BOXES, [7, 9], mode=mode), got)
