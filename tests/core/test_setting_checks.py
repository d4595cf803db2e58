import logging

import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.preprocessors.audio import spectrograms
from mmpre.preprocessors.video import clips
from mmpre.tasks.av_sync import offset_steps
from mmpre.tasks.vision_language.molmo import conversation_steps


@pytest.mark.parametrize(
    ("step", "settings", "message"),
    [
        (clips.probe_clip, {"fps": "25"}, "fps must be a number or None, not '25'"),
        (clips.probe_clip, {"short_side": 255.5}, "short_side must be a whole number or None, not 255.5"),
        (clips.finish_video, {"mean": None}, "mean must be a number or a list, not None"),
        (conversation_steps.probe_images, {"orient": "False"}, "orient must be True or False, not 'False'"),
        (offset_steps.crop_with_offset, {"jitter_seconds": -1}, "jitter_seconds must be a number, 0 or more"),
    ],
)
def test_a_slip_in_a_setting_is_named(step, settings, message):
    with pytest.raises(ConfigError, match=message):
        step({"seed": tf.constant([0, 0], tf.int64)}, **settings)


def test_no_limit_keeps_the_whole_clip():
    plan = {"frames": tf.range(500), "sound": tf.zeros([320_000, 0]), "audio_start": tf.constant(0, tf.int64)}
    assert [len(offset_steps.trim_streams(plan, max_seconds=limit)["frames"]) for limit in (10, None)] == [250, 500]


@pytest.mark.parametrize(("spectra", "warns"), [(65, False), (70, False), (193, True)])
def test_cutting_much_of_the_sound_gets_a_warning(caplog, spectra, warns):
    with caplog.at_level(logging.WARNING, "mmpre"):
        spectrograms.pad_audio({"audio": tf.zeros([2, spectra])})
    assert (f"only the first 66 of {spectra} spectra" in caplog.text) == warns
