import numpy as np
import pytest
import tensorflow as tf

from mmpre.core.plans import VideoPlan
from mmpre.media import read_audio, read_frames
from mmpre.media.synthetic import write_video
from mmpre.preprocessors.image import cropping
from mmpre.preprocessors.video import clips

SEED = tf.constant([1, 2], tf.int64)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "clip.mp4"
    random = np.random.default_rng(0)
    write_video(path, random.integers(0, 255, (60, 24, 32, 3), np.uint8), fps=30, audio=random.uniform(-1, 1, 32000))
    return str(path)


def probe(path, start=np.nan, end=np.nan, **settings):
    row = {"path": path, "start_seconds": np.float64(start), "end_seconds": np.float64(end)}
    return clips.probe_clip(row, **settings)


def test_a_time_range_pairs_its_first_frame_with_that_frames_sound(path):
    example = clips.decode_clip(probe(path, 0.51, 1.01, sample_rate=16000))
    np.testing.assert_array_equal(example["video"], read_frames(path, range(16, 31)))
    np.testing.assert_array_equal(example["audio"], read_audio(path)[8533:16533])


def test_conforming_takes_the_frame_on_screen(path):
    example = probe(path, fps=25, short_side=12)
    assert example["frames"].numpy().tolist() == [number * 30 // 25 for number in range(50)]
    assert clips.decode_clip(example)["video"].shape == (50, 12, 16, 3)
    assert probe(path, fps=30)["frames"].numpy().tolist() == list(range(60))


def test_flips_and_crops_compose_in_the_order_given(path):
    example = cropping.flip_frames({**probe(path), "frames": tf.constant([[7, 3], [3, 3]])}, probability=1, seed=SEED)
    example = VideoPlan(VideoPlan(example).crop(2, 3, 20, 20)).crop(1, 4, 8, 9)
    expected = read_frames(path, [7, 3, 3, 3])[:, :, ::-1][:, 3:11, 7:16]
    np.testing.assert_array_equal(clips.decode_clip(example)["video"], expected.reshape(2, 2, 8, 9, 3))


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (lambda path: probe(path, 3, 4), "the time range 3 to 4 s does not fit in its 2.00 s"),
        (lambda path: probe(path, 0.51, 0.52), "no frame starts between"),
        (lambda path: probe(path + "x"), "is missing"),
        (lambda path: cropping.crop_frames(probe(path), size=28, seed=SEED), "too small for a 28x28 crop"),
        (lambda path: clips.probe_clip({"path": path, "frame_count": 61}), "gives it 61 frames, but it has 60"),
    ],
)
def test_a_bad_row_gets_a_cause_and_a_placeholder(path, plan, cause):
    example = clips.decode_clip(cropping.crop_frames(plan(path), size=8, seed=SEED))
    assert cause in example["error"].numpy().decode()
    assert example["video"].shape[1:] == (8, 8, 3) and not example["video"].numpy().any()


def test_an_example_over_the_size_limit_is_a_bad_row(path, monkeypatch):
    monkeypatch.setenv("MMPRE_MAX_EXAMPLE_BYTES", "1000")
    assert "MMPRE_MAX_EXAMPLE_BYTES" in clips.decode_clip(probe(path))["error"].numpy().decode()


def test_a_step_is_a_seqio_preprocessor_by_itself(path):
    dataset = tf.data.Dataset.from_tensors({"path": path}).repeat(8)
    corners = cropping.crop_frames(clips.probe_clip(dataset), size=4).map(lambda example: example["corner"])
    assert len({tuple(corner) for corner in corners.as_numpy_iterator()}) > 4
