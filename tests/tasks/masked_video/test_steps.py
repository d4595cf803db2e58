import collections

import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.preprocessors.video.sampling import drop_view_axis
from mmpre.tasks.masked_video import multiscale_crop
from mmpre.tasks.masked_video import steps as masked_video
from tests.draws import draw_many


def plan(frames=30, height=40, width=64):
    return {
        "frames": 100 + tf.range(frames),
        "fps": tf.constant(29.97, tf.float64),
        "picture": tf.zeros([height, width, 0], tf.uint8),
        "flipped": tf.constant(False),
    }


def sample(frames, seed=(0, 1), **settings):
    return masked_video.sample_context_and_target(plan(frames), seed=seed, **settings)


def test_training_draws_step_gap_and_start_uniformly():
    settings = {"unit": "frames", "step": 2, "gap": (5, 8), "first_frame": 3, "random_step": True}
    frames = draw_many(lambda seed: sample(18, seed, **settings)["frames"]) - 100
    steps, gaps = np.diff(frames).T
    np.testing.assert_allclose(np.bincount(steps) / len(frames), [0, 0.5, 0.5], atol=0.045)  # 4 standard errors
    np.testing.assert_allclose(np.bincount(gaps) / len(frames), [0] * 5 + [1 / 3] * 3, atol=0.045)
    starts = frames[(steps == 2) & (gaps == 7), 0]
    np.testing.assert_allclose(np.bincount(starts) / len(starts), [0] * 3 + [0.2] * 5, atol=0.09)


def test_a_video_one_frame_too_short_is_a_bad_row_with_a_usable_plan():
    enough, short, single = (sample(frames, split="validation") for frames in (12, 11, 1))
    assert (enough["frames"].numpy().tolist(), enough["error"]) == ([100, 104, 108], b"")
    assert b"the context, gap and targets need 12 frames, but it has 11" in short["error"].numpy()
    assert single["frames"].numpy().tolist() == [100] * 3


def test_crops_are_drawn_uniformly_from_the_candidates():
    def box(seed):
        example = masked_video.crop_multiscale(plan(), seed=seed, size=40, scales=[1, 0.5])
        return tf.concat([example["corner"], tf.shape(example["picture"])[:2]], 0)

    drawn = collections.Counter(map(tuple, draw_many(box, 5200)))
    offered = collections.Counter(map(tuple, multiscale_crop.candidate_boxes(40, 64, size=40, scales=[1, 0.5]).numpy()))
    assert drawn.keys() == offered.keys()
    for candidate, times in offered.items():
        assert drawn[candidate] == pytest.approx(100 * times, rel=0.4)  # At least 4 standard errors


def test_a_side_snaps_to_the_final_size_only_as_far_as_the_frame_goes():
    boxes = multiscale_crop.candidate_boxes(223, 300, size=224, scales=[1]).numpy()
    assert (boxes[:, 2:] == [223, 224]).all()
    assert (boxes[:, :2] >= 0).all()


def test_evaluation_takes_the_central_square_unless_told_not_to_crop():
    centred = masked_video.crop_multiscale(plan(), seed=(0, 1), split="test")
    assert (centred["corner"].numpy().tolist(), centred["picture"].shape[:2]) == ([0, 12], (40, 40))
    assert masked_video.crop_multiscale(plan(), seed=(0, 1), crop="none")["picture"].shape[:2] == (40, 64)


def test_a_drawn_ratio_pads_the_targets_and_marks_the_padding():
    def masked(seed):
        video = tf.fill([2, 8, 8, 3], np.uint8(255))
        settings = {"kind": "factored", "ratio": "magvit", "tubelet": 1, "patch": 2, "standardize": False}
        return masked_video.mask_patches({"video": video}, seed=seed, **settings)

    batch = draw_many(masked, 20)
    assert batch["targets"].shape == (20, 16, 12)
    assert len(set(batch["mask"].sum(1))) > 3
    np.testing.assert_array_equal(batch["targets_mask"].sum(1), batch["mask"].sum(1))
    assert (batch["targets"] == batch["targets_mask"][..., None]).all()


@pytest.mark.parametrize(
    ("step", "example", "settings", "message"),
    [
        (masked_video.sample_context_and_target, {}, {"gap": (300, 100)}, "one time or"),
        (masked_video.sample_context_and_target, {}, {"unit": "frames", "step": 1.5}, "whole numbers"),
        (masked_video.crop_multiscale, {}, {"scales": [1, 875]}, "at most 1"),
        (drop_view_axis, {"frames": tf.zeros([4, 16], tf.int32)}, {}, "`views` to 1"),
        (masked_video.mask_patches, {"video": tf.zeros([3, 2, 16, 16])}, {}, "before finish_video"),
        (masked_video.mask_patches, {"video": tf.zeros([2, 2, 16, 16, 3], tf.uint8)}, {}, "one clip"),
    ],
)
def test_bad_settings_are_explained(step, example, settings, message):
    with pytest.raises(ConfigError, match=message):
        step(plan() | example, seed=(0, 1), **settings)
