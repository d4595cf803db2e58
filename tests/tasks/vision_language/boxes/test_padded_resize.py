import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError, DataError
from mmpre.tasks.vision_language.boxes import padded_resize
from mmpre.tasks.vision_language.boxes.padded_resize import ScaleJitter, resize_and_pad

SEEDS = tf.data.Dataset.range(24).map(lambda number: tf.stack([number, 1]))


def noise(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)


@pytest.mark.parametrize(
    ("source", "size", "draws"),
    [
        ((480, 640), (560, 784), None),
        ((1100, 700), (336, 336), None),
        ((131, 131), (336, 336), None),
        ((1, 400), (336, 336), None),
        ((900, 2), (64, 48), None),
        ((1, 1), (8, 5), None),
        ((427, 640), (300, 200), [1.9, 0.0, 0.7, 0.4]),
        ((427, 640), (128, 128), [1.7, 0.9, 0.99, 0.99]),
    ],
)
def test_fast_path_equals_tensorflow(source, size, draws):
    options = {"pad_value": 0.25, "jitter": ScaleJitter(cover_probability=0.5) if draws else None, "draws": draws}
    fast = resize_and_pad(noise(*source), size, **options)
    plain = resize_and_pad(noise(*source).astype(np.float32) / 255, size, **options)
    # Only the order of float32 sums differs.
    np.testing.assert_allclose(fast.image, plain.image, atol=1e-5)
    assert fast.image_mask.numpy().sum() == np.prod(np.minimum(fast.image_info[9:], size))


@pytest.mark.parametrize("mask_size", [(90, 70), (23, 101)])
def test_masks_equal_two_nearest_resizes(mask_size):
    masks = np.arange(1, 2 * 77 * 131 + 1, dtype=np.int32).reshape(2, 77, 131, 1)
    for seed in SEEDS.take(8):
        result = resize_and_pad(
            noise(77, 131), (90, 70), masks=masks, mask_size=mask_size, jitter=ScaleJitter(), seed=seed
        )
        top, left, *_, y, x, height, width = result.image_info.numpy().astype(int)
        cut = tf.image.resize(masks, (height, width), "nearest")[:, y : y + 90, x : x + 70]
        expected = tf.image.resize(tf.image.pad_to_bounding_box(cut, top, left, 90, 70), mask_size, "nearest")
        np.testing.assert_array_equal(result.masks, expected)


def test_jitter_in_a_graph_is_seeded_and_keeps_boxes_on_their_pixels():
    image = np.zeros((100, 160, 3), np.uint8)
    image[20:70, 40:120] = 255

    def jitter(seed):
        unknown = tf.constant(image)[: 100 + seed[0]]
        options = {"jitter": ScaleJitter(0.7, 1.5), "seed": seed, "method": "random", "normalize": False}
        result = resize_and_pad(unknown, (128, 128), boxes=[[0.2, 0.25, 0.7, 0.75]], **options)
        return result.image, result.boxes[0]

    dataset = SEEDS.map(jitter)
    assert dataset.element_spec[0].shape == [128, 128, 3]
    results = list(dataset.as_numpy_iterator())
    for (canvas, box), (again, _) in zip(results, dataset.as_numpy_iterator(), strict=True):
        rows, columns = np.nonzero(canvas[..., 0] > 0.5)
        np.testing.assert_allclose([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1], box, atol=1.5)
        np.testing.assert_array_equal(canvas, again)
    assert len({tuple(box) for _, box in results}) > 12


def test_random_method_draws_several_eagerly():
    options = {"jitter": ScaleJitter(), "draws": [1, 0, 0, 0], "method": "random"}
    images = {resize_and_pad(noise(90, 90), (70, 70), seed=seed, **options).image.numpy().tobytes() for seed in SEEDS}
    assert 5 < len(images) <= len(padded_resize.METHODS)


def test_no_masks_still_get_the_new_size():
    assert resize_and_pad(noise(9, 7), (4, 6), masks=np.zeros((0, 9, 7, 1), bool)).masks.shape == [0, 4, 6, 1]


def test_refusals():
    with pytest.raises(DataError, match=r"add a last axis to \[n, h, w\]"):
        resize_and_pad(noise(9, 7), (4, 4), masks=np.zeros((2, 9, 7)))
    with pytest.raises(ConfigError, match="needs a seed"):
        resize_and_pad(noise(9, 7), (4, 4), jitter=ScaleJitter())
    with pytest.raises(ConfigError, match="Did you mean 'bicubic'"):
        resize_and_pad(noise(9, 7), (4, 4), method="cubic")
    with pytest.raises(ConfigError, match="min_scale <= max_scale"):
        ScaleJitter(2, 1)
