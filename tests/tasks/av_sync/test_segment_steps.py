import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.tasks.av_sync.offset_steps import crop_without_offset, trim_streams
from mmpre.tasks.av_sync.segment_steps import plan_segments, segment_audio, segment_video
from tests.av_plans import SEED, plan
from tests.draws import draw_many


def planned(example, **settings):
    return plan_segments(example, split="test", seed=SEED, **settings)


@pytest.mark.parametrize(("stride", "distinct"), [(0.5, 40), (1.0, 64), (1.5, 64)])
def test_each_frame_is_decoded_once_and_lands_in_its_segments(stride, distinct):
    example = planned(plan(), count=4, stride=stride)
    assert len(example["frames"]) == distinct
    video = tf.reshape(example["frames"], [-1, 1, 1, 1])
    audio = tf.range(len(example["sound"]), dtype=tf.int64) + example["audio_start"]
    cut = segment_audio(segment_video({**example, "video": video, "audio": audio}))
    firsts = (250 - 16 - 48 * stride) // 2 + 16 * stride * np.arange(4)[:, None]
    np.testing.assert_array_equal(cut["video"][..., 0, 0, 0], 1000 + firsts + np.arange(16))
    np.testing.assert_allclose(cut["audio"], 640 * firsts + np.arange(10240), atol=1)  # Truncation can cost a sample.
    np.testing.assert_array_equal(cut["segment_first_frames"], firsts[:, 0])
    np.testing.assert_array_equal(cut["segment_first_samples"], cut["audio"][:, 0])
    assert not {"segment_frames", "segment_samples"} & set(cut)


def test_training_takes_every_start_and_jitters_within_the_clip():
    def draw(seed):
        example = plan_segments(plan(), seed=seed, count=14, jitter_seconds=0.05)
        return example["segment_first_frames"][0], example["audio_start"], example["error"]

    frames, samples, errors = draw_many(draw)
    jitter = samples - 640 * frames
    assert set(errors) == {b""}
    assert set(frames) == set(range(27))
    assert not jitter[frames == 0].any()
    assert 600 < np.abs(jitter[frames == 1]).max() <= 640
    assert -801 <= jitter.min() < -780 < 780 < jitter.max() <= 800


def test_a_short_clip_is_a_bad_row_of_the_right_shape():
    example = planned(plan(100, 64000), count=14)
    assert b"it has 4.00 s of video and 4.00 s of audio, and 14 segments need 8.96 s" in example["error"].numpy()
    assert len(example["frames"]) == 224


def test_all_that_fit_needs_a_fixed_length():
    window = crop_without_offset(plan(), seed=SEED)
    assert planned(window, stride=0.5)["segment_frames"].shape == (14, 16)
    any_length = tf.function(lambda length: planned(plan(length)), autograph=False)
    with pytest.raises(ConfigError, match="Set count, or crop a window first"):
        any_length(tf.constant(250))


def test_mistakes_in_a_recipe_are_named():
    with pytest.raises(ConfigError, match="14 segments span 224 frames, but the window has 125"):
        planned(crop_without_offset(plan(), seed=SEED), count=14)
    with pytest.raises(ConfigError, match="must come before plan_segments"):
        trim_streams(planned(plan(), count=2))
    with pytest.raises(ConfigError, match="needs plan_segments"):
        segment_audio({"audio": tf.zeros([9])})
