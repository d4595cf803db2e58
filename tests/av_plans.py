"""Plans and graph runs for the tests of the audio-visual operations and steps."""

import numpy as np
import tensorflow as tf

SEED = np.array([3, 7])


def plan(frames=250, samples=160000, **row):
    """Returns what `probe_clip` gives for a 25 fps, 16 kHz clip. Its frames are numbered from 1000."""
    return {
        "frames": 1000 + tf.range(frames),
        "fps": tf.constant(25, tf.float64),
        "sound": tf.zeros([samples, 0], tf.uint8),
        "audio_start": tf.constant(0, tf.int64),
        "sample_rate": tf.constant(16000),
        **{name: tf.constant(value, tf.float64) for name, value in row.items()},
    }


def both_ways(function, values):
    """Returns `function(values)`, having checked that a graph which knows no length of the first axis agrees."""
    values = tf.constant(values)
    eager = tf.nest.map_structure(np.asarray, function(values))
    mapped = next(tf.data.Dataset.from_tensor_slices(values).batch(len(values)).map(function).as_numpy_iterator())
    tf.nest.map_structure(lambda got, wanted: np.testing.assert_array_equal(got, wanted, strict=True), mapped, eager)
    return eager
