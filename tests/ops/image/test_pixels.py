import numpy as np
import pytest
import tensorflow as tf

from mmpre.core import finish_kernel
from mmpre.core.finishing import Finish
from mmpre.ops.image import pixels

FRAMES = np.random.default_rng(0).integers(0, 256, (5, 12, 14, 3), np.uint8)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("layout", pixels.LAYOUTS)
@pytest.mark.parametrize("index", [None, np.array([[0, 1, 2], [2, 3, 4]], np.int32)])
def test_finishing_gives_the_bits_of_the_separate_operations_even_in_a_graph(dtype, layout, index):
    mean, std = pixels.IMAGENET_MEAN, pixels.IMAGENET_STD
    finish = Finish.from_json(
        Finish(
            "video", pixels.normalization_table(mean, std, dtype), layout, None if index is None else "index"
        ).to_json()
    )
    expected = (FRAMES.astype(dtype) / np.array(255, dtype) - np.array(mean, dtype)) / np.array(std, dtype)

    def both(frames):
        return finish_kernel.apply_finish({"video": frames, "index": index}, finish)["video"], pixels.normalize(
            pixels.to_unit(frames, dtype), mean, std
        )

    finished, separate = next(tf.data.Dataset.from_tensors(FRAMES).map(both).as_numpy_iterator())
    np.testing.assert_array_equal(separate, expected, strict=True)
    expected = np.einsum(f"...thwc->...{layout}", expected if index is None else expected[index])
    np.testing.assert_array_equal(finished, expected, strict=True)


@pytest.mark.parametrize("run", [1, 4])
def test_finishing_patches_keeps_their_places_and_fills_the_padding(run):
    levels, shown = np.random.default_rng(0).integers(0, 256, (4, 24), np.uint8), np.array([True, False, True, False])
    finish = Finish("x", pixels.normalization_table(pixels.CLIP_MEAN, pixels.CLIP_STD), "flat", run=run, fill=-1.0)
    finished = finish_kernel.apply_finish({"x": levels, "x_shown": shown}, Finish.from_json(finish.to_json()))
    assert list(finished) == ["x"]
    expected = np.where(shown[:, None], finish.table[np.arange(24) // run % 3, levels], -1)
    np.testing.assert_array_equal(finished["x"], expected, strict=True)
