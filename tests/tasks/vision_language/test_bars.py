import numpy as np
import pytest
import tensorflow as tf

from mmpre.tasks.vision_language import bars


@pytest.mark.parametrize("color", ["black", "white"])
@pytest.mark.parametrize("dtype", [tf.uint8, tf.float32])
def test_keeps_what_any_frame_shows(color, dtype):
    frames = np.zeros((2, 20, 30, 3), np.uint8)
    frames[0, 2:18, 5:22], frames[1, 10, 27, 1] = 100, 40
    frames = bars.convert_video_dtype(frames if color == "black" else 255 - frames, dtype)
    trim = tf.function(lambda x: bars.remove_bars(x, color=color), input_signature=[tf.TensorSpec([None] * 4, dtype)])
    np.testing.assert_array_equal(trim(frames), frames[:, 2:18, 5:28])
