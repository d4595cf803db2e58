import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from mmpre.tasks.video_classification import mixing

SEED = [9, 10]
SIZE = (20, 30)


def draw(count=6000, seed=SEED, **options):
    return mixing.draw(seed, count, SIZE, **{"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "mode": "elem", **options})


def test_the_method_follows_the_probabilities_and_the_blend_is_beta():
    blend, boxes = map(np.asarray, draw(probability=0.8, switch_probability=0.25))
    cut = boxes.any(axis=1)
    assert (np.mean(blend < 1), cut.mean()) == pytest.approx((0.6, 0.2), abs=0.02)
    assert (blend[cut] == 1).all()
    assert scipy.stats.kstest(blend[blend < 1], "beta", (0.8, 0.8)).statistic < 0.025


def test_an_alpha_of_zero_turns_its_method_off():
    only_mixup, only_cutmix, neither = draw(cutmix_alpha=0), draw(mixup_alpha=0), draw(mixup_alpha=0, cutmix_alpha=0)
    assert np.all(only_mixup.blend < 1) and not np.any(only_mixup.boxes)
    assert np.all(only_cutmix.blend == 1) and np.mean(mixing.own_shares(only_cutmix, SIZE) < 1) > 0.97
    assert np.all(mixing.own_shares(neither, SIZE) == 1)


def test_a_tiny_alpha_gives_numbers():
    assert np.isfinite(draw(mixup_alpha=1e-4, cutmix_alpha=0).blend).all()


def test_bounded_boxes_span_their_range():
    boxes = draw(mixup_alpha=0, cutmix_alpha=0, cutmix_sides=(0.2, 0.8)).boxes.numpy()
    assert boxes.min(axis=0).tolist() == [0, 0, 4, 6]
    assert boxes[:, 2:].max(axis=0).tolist() == [15, 23]
    assert (boxes[:, :2] + boxes[:, 2:]).max(axis=0).tolist() == [19, 29]


@pytest.mark.parametrize(("mode", "distinct"), [("batch", 1), ("pair", 4), ("elem", 8)])
def test_the_mode_says_who_shares_a_draw(mode, distinct):
    blend = draw(8, mode=mode, cutmix_alpha=0).blend.numpy()
    assert len(set(blend)) == distinct
    assert np.array_equal(blend, blend[::-1]) == (mode != "elem")


@pytest.mark.parametrize("count", [8, 7])
@pytest.mark.parametrize("mode", mixing.MODES)
def test_targets_are_mixed_as_much_as_the_pixels(mode, count):
    # Clip j is filled with j and has label j, so its mean and its expected label must agree.
    clips = tf.broadcast_to(tf.range(count, dtype=tf.float32)[:, None, None, None, None], [count, 3, 2, *SIZE])

    def mix(number):
        drawn = draw(count, tf.stack([number, 0]), mode=mode, probability=0.8)
        targets = mixing.soft_targets(tf.range(count), mixing.own_shares(drawn, SIZE), count, 0.0)
        return mixing.mix_pixels(clips, drawn), targets

    mixed, targets = map(np.asarray, next(iter(tf.data.Dataset.range(12).map(mix).batch(12))))
    np.testing.assert_allclose(mixed.mean(axis=(2, 3, 4, 5), dtype=np.float64), targets @ np.arange(count), atol=1e-5)
    assert np.mean(targets[:, 0, -1] > 0) > 0.5
    assert (np.arange(count) == clips.numpy().T).all()
