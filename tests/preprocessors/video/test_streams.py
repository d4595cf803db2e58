import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.preprocessors.video import framing, streams
from mmpre.preprocessors.video.clips import finish_video

VIDEO = np.random.default_rng(0).integers(0, 256, (6, 4, 8, 3), dtype=np.uint8)
CLIP = {"video": tf.constant(VIDEO), "audio": tf.zeros([4410])}


def test_conforming_updates_the_rates_and_keeps_shapes_static():
    dataset = streams.conform_streams(tf.data.Dataset.from_tensors(CLIP), fps=30, sample_rate=22050, size=6)
    assert (dataset.element_spec["video"].shape, dataset.element_spec["audio"].shape) == ((5, 6, 6, 3), (3200,))
    (example,) = dataset.as_numpy_iterator()
    assert (example["fps"], example["sample_rate"]) == (25, 16000)


def test_resizing_a_short_side_works_on_known_and_unknown_sizes():
    known = framing.resize_video(tf.data.Dataset.from_tensors(CLIP), size=2)
    assert known.element_spec["video"].shape == (6, 2, 4, 3)
    resize = tf.function(
        lambda video: framing.resize_video({"video": video}, size=2)["video"],
        input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)],
    )
    np.testing.assert_array_equal(resize(VIDEO), next(iter(known))["video"])


def test_segments_are_resampled_along_their_own_time():
    segments = VIDEO.reshape(3, 2, 4, 8, 3)
    result = streams.resample_video({"video": tf.constant(segments)}, new_fps=50)
    np.testing.assert_array_equal(result["video"], segments.repeat(2, axis=1))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_finishing_equals_the_separate_steps(dtype):
    separate = streams.normalize_video(streams.video_to_unit(CLIP, dtype=dtype))
    expected = streams.permute_streams(separate, video="t h w c -> c t h w")["video"].numpy()
    np.testing.assert_array_equal(finish_video(CLIP, mean=0.5, std=0.5, dtype=dtype)["video"], expected, strict=True)


def test_mistakes_in_a_recipe_are_named():
    with pytest.raises(ConfigError, match=r"does not suit audio, \(4410,\)"):
        streams.permute_streams(CLIP, audio="s f t -> s t f")
    with pytest.raises(ConfigError, match="Put segment_audio before it"):
        streams.resample_audio({**CLIP, "segment_samples": tf.zeros([1, 1])}, new_rate=8000)
