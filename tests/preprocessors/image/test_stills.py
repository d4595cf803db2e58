import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from mmpre.core.plans import ImagePlan
from mmpre.errors import ConfigError
from mmpre.preprocessors.image import cropping
from mmpre.preprocessors.image.stills import decode_image, probe_image

IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 50, 3), np.uint8))
OPTIONS = {"key": "image", "seed": tf.constant([1, 2], tf.int64)}


@pytest.fixture
def plan(tmp_path):
    IMAGE.save(tmp_path / "a.png")
    return probe_image({"path": str(tmp_path / "a.png")})


def test_a_resize_and_a_central_crop_equal_pillows(plan):
    example = cropping.resize_short_side(plan, size=12, method="pillow_bicubic", **OPTIONS)
    example = decode_image(cropping.crop_frames(example, size=8, split="test", **OPTIONS))
    np.testing.assert_array_equal(example["image"], IMAGE.resize((20, 12), Image.BICUBIC).crop((6, 2, 14, 10)))
    assert example.keys() == {"path", "error", "image"}
    stretched = decode_image(cropping.resize_frames(plan, size=(7, 9), **OPTIONS))["image"]
    np.testing.assert_array_equal(stretched, IMAGE.resize((9, 7), Image.BILINEAR))


def test_a_random_resized_crop_is_cut_then_resized_then_mirrored(plan):
    example = cropping.random_resized_crop(plan, size=(8, 10), scale=(0.2, 0.5), **OPTIONS)
    top, left, height, width = ImagePlan(example).box.numpy()
    assert 0.18 < height * width / 1500 < 0.52
    expected = np.array(IMAGE.crop((left, top, left + width, top + height)).resize((10, 8), Image.BILINEAR))
    image = decode_image(cropping.flip_frames(example, probability=1, **OPTIONS))["image"]
    np.testing.assert_array_equal(image, expected[:, ::-1])
    with pytest.raises(ConfigError, match="Plan that crop last"):
        cropping.crop_frames(example, size=4, **OPTIONS)


@pytest.mark.parametrize(("orient", "shape"), [(True, (50, 30, 3)), (False, (30, 50, 3))])
def test_exif_orientation_can_be_ignored(tmp_path, orient, shape):
    exif = Image.Exif()
    exif[274] = 6
    IMAGE.save(tmp_path / "a.jpg", exif=exif)
    assert decode_image(probe_image({"path": str(tmp_path / "a.jpg")}, orient=orient))["image"].shape == shape


def test_a_bad_row_gets_a_cause_and_keeps_its_shape(plan):
    for start, cause in ((plan, "too small for a 40x40 crop"), (probe_image({"path": "absent.png"}), "is missing")):
        example = decode_image(cropping.crop_frames(start, size=40, **OPTIONS))
        assert cause in example["error"].numpy().decode()
        np.testing.assert_array_equal(example["image"], np.zeros((40, 40, 3)))
