"""The random tensor steps: how often they fire, and on what."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from mmpre.errors import ConfigError
from mmpre.preprocessors.audio import effects
from mmpre.preprocessors.video import color
from mmpre.tasks.av_sync import frame_steps
from tests.av_plans import SEED, both_ways
from tests.draws import draw_many

RANDOM = np.random.default_rng(0)
SEGMENTED = {
    "video": tf.constant(RANDOM.integers(0, 256, (5, 1, 2, 3, 3), dtype=np.uint8).repeat(2, axis=1)),
    "audio": tf.constant(RANDOM.uniform(-0.4, 0.4, (5, 64)), tf.float32),
}
STEPS = [
    (effects.add_reverb, "audio", "probability"),
    (effects.change_volume, "audio", "probability"),
    (effects.shift_pitch, "audio", "probability"),
    (effects.lowpass_audio, "audio", "probability"),
    (effects.add_audio_noise, "audio", "probability"),
    (color.distort_color, "video", "jitter_probability"),
    (color.distort_color, "video", "gray_probability"),
    (frame_steps.flip_segments, "video", "probability"),
]


@pytest.mark.parametrize(("step", "key", "setting"), STEPS)
def test_each_segment_has_its_own_coin(step, key, setting):
    results = draw_many(lambda seed: step(SEGMENTED, seed=seed, **{setting: 0.3})[key], 200)
    fired = (results != SEGMENTED[key].numpy()).reshape(200, 5, -1).any(axis=2)
    assert stats.binomtest(fired.sum(), fired.size, 0.3).pvalue > 0.001
    assert stats.binomtest((~fired.any(axis=1)).sum(), 200, 0.7**5).pvalue > 0.001
    if key == "video":
        np.testing.assert_array_equal(results[:, :, 0], results[:, :, 1])


@pytest.mark.parametrize(("step", "key", "setting"), STEPS)
def test_a_whole_clip_is_changed_but_not_at_probability_zero_or_in_evaluation(step, key, setting):
    clip = {key: SEGMENTED[key][0]}
    assert np.any(step(clip, seed=SEED, **{setting: 1.0})[key] != clip[key])
    assert step(clip, seed=SEED, **{setting: 0.0})[key] is clip[key]
    assert step(clip, seed=SEED, split="test", **{setting: 1.0})[key] is clip[key]
    with pytest.raises(ConfigError, match="from 0 to 1, not 20"):
        step(clip, seed=SEED, **{setting: 20})


def test_noise_is_gaussian_and_differs_between_segments():
    noise = effects.add_audio_noise({"audio": tf.zeros([2, 2000])}, seed=SEED, probability=1.0)["audio"].numpy()
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.01).cdf).pvalue > 0.001
    assert abs(np.corrcoef(noise)[0, 1]) < 0.1


def test_equal_frames_get_different_jitter():
    video = color.jitter_color_per_frame(SEGMENTED, seed=SEED)["video"].numpy()
    assert (video[:, 0] != video[:, 1]).any(axis=(1, 2, 3)).all()


def test_a_zoom_is_a_smaller_crop_from_anywhere_and_comes_out_at_full_size():
    def draw(seed):
        example = {"picture": tf.zeros([16, 18, 0]), "flipped": tf.constant(False)}
        example = frame_steps.crop_or_zoom(example, seed=seed, size=14, zoom_probability=0.2)
        height, width, _ = tf.unstack(tf.shape(example["picture"]))
        video = frame_steps.enlarge_zoom({**example, "video": tf.zeros([2, height, width, 3], tf.uint8)})["video"]
        assert video.shape == (2, 14, 14, 3)
        return height, example["corner"]

    sides, corners = draw_many(draw)
    assert stats.binomtest((sides == 12).sum(), 2000, 0.2).pvalue > 0.001
    assert corners[sides == 12].max(axis=0).tolist() == [4, 6]
    assert corners[sides == 14].max(axis=0).tolist() == [2, 4]


@pytest.mark.parametrize("chosen", [True, False, [True, False, True]])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_only_the_chosen_are_mirrored(chosen, dtype):
    frames = np.random.default_rng(0).integers(0, 256, (3, 2, 6, 8, 3)).astype(dtype)
    expected = np.where(np.reshape(chosen, (-1, 1, 1, 1, 1)), frames[..., ::-1, :], frames)
    np.testing.assert_array_equal(both_ways(lambda x: frame_steps.flip_where(chosen, x), frames), expected)
