import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from mmpre.errors import ConfigError
from mmpre.media import scaling
from mmpre.ops.image import resizing, separable

FRAMES = np.random.default_rng(0).integers(0, 256, (2, 2, 12, 20, 3), dtype=np.uint8)


def pillow(resample):
    return lambda frame, size: Image.fromarray(frame).resize(size[::-1], resample)


def tensorflow(method, antialias):
    return lambda frame, size: np.clip(tf.image.resize(frame, size, method, antialias=antialias), 0, 255)


@pytest.mark.parametrize("size", [(5, 31), (12, 20)])
@pytest.mark.parametrize(
    ("method", "library"),
    [
        ("opencv", lambda frame, size: cv2.resize(frame, size[::-1])),
        ("pillow", pillow(Image.BILINEAR)),
        ("pillow_bicubic", pillow(Image.BICUBIC)),
        ("pillow_lanczos", pillow(Image.LANCZOS)),
        ("pillow_nearest", pillow(Image.NEAREST)),
        ("torch", tensorflow("bilinear", antialias=False)),
        ("tensorflow_bilinear", tensorflow("bilinear", antialias=True)),
        ("tensorflow_lanczos3", tensorflow("lanczos3", antialias=True)),
    ],
)
def test_a_method_gives_the_nearest_level_to_its_library(method, library, size):
    [resized] = tf.data.Dataset.from_tensors(FRAMES).map(lambda x: resizing.resize(x, *size, method=method))
    assert (resized.dtype, resized.shape) == (tf.uint8, (2, 2, *size, 3))
    np.testing.assert_allclose(resized[1, 1], np.float32(library(FRAMES[1, 1], size)), atol=0.501)
    np.testing.assert_array_equal(resizing.resize(FRAMES[1, 1], *size, method=method), resized[1, 1])


@pytest.mark.parametrize("size", [(5, 7), (12, 31), (40, 20), (1, 1)])
@pytest.mark.parametrize(
    ("method", "resample"),
    [("simd_bilinear", Image.BILINEAR), ("simd_bicubic", Image.BICUBIC), ("simd_lanczos", Image.LANCZOS)],
)
def test_simd_differs_from_pillow_only_by_rounding(method, resample, size, monkeypatch):
    frame = (FRAMES[0, 0] // 128 * 255)[:, ::-1]  # A view, in which the filters overshoot everywhere.
    width_first = pillow(resample)(np.array(pillow(resample)(frame, (len(frame), size[1]))), size)
    for library in (scaling.cykooz_resizer, None):
        monkeypatch.setattr(scaling, "cykooz_resizer", library)
        np.testing.assert_allclose(scaling.resize_frame(frame, size, method), np.float32(width_first), atol=1)


def test_floats_are_not_rounded_and_pillow_refuses_them():
    floats = np.float32(FRAMES[0] / 255)
    np.testing.assert_allclose(
        resizing.resize(floats, 5, 7, method="torch"), tf.image.resize(floats, [5, 7]), atol=1e-5
    )
    with pytest.raises(ConfigError, match="resizes uint8, not float32"):
        resizing.resize(floats, 5, 7, method="pillow")


@pytest.mark.parametrize("new", [5, 31])
def test_weights_give_a_window_of_tensorflows_resize(new):
    image = np.float32(FRAMES[0, 0])
    weights = separable.Weights(*separable.triangle_taps(12, new, 2, 3), 12)
    expected = tf.image.resize(image, [new, 20], antialias=True)[2:5]
    np.testing.assert_allclose(weights.apply(image[weights.sources]), expected, atol=1e-3)  # float32 sums up to 255.
