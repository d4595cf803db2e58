import numpy as np
import pytest
import tensorflow as tf
from scipy.io import wavfile

from mmpre.errors import ConfigError
from mmpre.media import read_audio
from mmpre.media.synthetic import write_video
from mmpre.preprocessors.audio.spectrograms import mel_spectrogram, pad_audio
from mmpre.preprocessors.audio.waveforms import crop_audio, decode_audio, probe_audio
from mmpre.preprocessors.video.streams import resample_audio

RAMP = np.arange(1, 16001, dtype=np.float32) / 16384  # Each sample tells its place.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waveforms")
    wavfile.write(folder / "a.wav", 16000, RAMP)
    write_video(folder / "a.mp4", np.zeros((25, 16, 16, 3), np.uint8), audio=RAMP / 2)
    write_video(folder / "mute.mp4", np.zeros((2, 16, 16, 3), np.uint8))
    return folder


def window(path, split="test", seed=0, row=(), **settings):
    row = {"path": str(path), **{name: np.float64(value) for name, value in dict(row).items()}}
    return decode_audio(crop_audio(probe_audio(row), split=split, seed=tf.constant([seed, 0], tf.int64), **settings))


def test_a_window_is_central_in_evaluation_and_random_in_training(folder):
    np.testing.assert_array_equal(window(folder / "a.wav", seconds=0.5)["audio"], RAMP[4000:12000])
    np.testing.assert_array_equal(window(folder / "a.wav", seconds=0.5, position="start")["audio"], RAMP[:8000])
    starts = set()
    for seed in range(5):
        audio = window(folder / "a.wav", "train", seed, seconds=0.5)["audio"].numpy()
        starts.add(start := round(audio[0] * 16384) - 1)
        np.testing.assert_array_equal(audio, RAMP[start : start + 8000])
    assert len(starts) == 5


def test_a_short_time_range_is_padded_with_zeros_and_its_mask_follows_the_last_axis(folder):
    example = window(folder / "a.wav", row={"start_seconds": 0.25, "end_seconds": 0.5}, seconds=1)
    np.testing.assert_array_equal(example["audio"], np.pad(RAMP[4000:8000], (0, 12000)))
    np.testing.assert_array_equal(example["audio_mask"], np.arange(16000) < 4000)
    np.testing.assert_array_equal(resample_audio(example, new_rate=8000)["audio_mask"], np.arange(8000) < 2000)
    spectra = pad_audio(mel_spectrogram(example, hop_samples=160, num_bands=8), length=128)
    np.testing.assert_array_equal(spectra["audio_mask"], np.arange(128) < 1 + 4000 // 160)


def test_the_track_of_a_video_is_read(folder):
    audio = decode_audio(probe_audio({"path": str(folder / "a.mp4")}, sample_rate=8000))["audio"]
    np.testing.assert_array_equal(audio, read_audio(folder / "a.mp4", 8000))


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mute.mp4", {}, "it has no audio"),
        ("absent.wav", {}, "is missing"),
        ("a.wav", {"row": {"start_seconds": 2}}, "from 2 s does not fit in its 1.00 s"),
        ("a.wav", {"on_long": "reject"}, "lasts 1.00 s, more than the window of 0.5 s"),
        ("a.wav", {"row": {"end_seconds": 0.25}, "on_short": "reject"}, "lasts 0.25 s, less than the window"),
    ],
)
def test_a_bad_row_gets_a_cause_and_keeps_its_shape(folder, name, options, cause):
    example = window(folder / name, seconds=0.5, **options)
    assert cause in example["error"].numpy().decode()
    np.testing.assert_array_equal(example["audio"], np.zeros(8000))


def test_a_step_with_another_key_than_the_probe_is_refused(folder):
    with pytest.raises(ConfigError, match="needs a plan for `speech`"):
        window(folder / "a.wav", key="speech")
