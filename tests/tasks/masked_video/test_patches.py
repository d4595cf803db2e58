import numpy as np
import pytest
import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.tasks.masked_video import patches

VIDEO = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 6, 16), np.uint8)
SIZES = {"tubelet": 2, "patch": (3, 4)}


def test_unpatchify_inverts_patchify_in_a_graph_with_an_unknown_batch():
    def there_and_back(video):
        return patches.unpatchify(patches.patchify(video, **SIZES), grid=(2, 2, 4), **SIZES)

    dataset = tf.data.Dataset.from_tensor_slices(VIDEO).batch(3).map(there_and_back)
    assert dataset.element_spec.shape.as_list() == [None, 3, 4, 6, 16]
    np.testing.assert_array_equal(dataset.get_single_element(), VIDEO)


def test_padded_targets_go_back_to_their_places():
    mask = np.arange(16) % 3 == 0
    targets = patches.patch_targets(VIDEO[0].transpose(1, 2, 3, 0), mask, length=9, standardize=False, **SIZES)
    assert not targets.numpy()[6:].any()
    video = patches.unpatchify(targets[None], grid=(2, 2, 4), mask=mask[None], **SIZES)
    shown = mask.reshape(2, 2, 4).repeat(2, 0).repeat(3, 1).repeat(4, 2)
    np.testing.assert_array_equal(video[0], VIDEO[0] * shown / np.float32(255))


def test_standardised_targets_match_float64_across_chunks_and_flat_patches_are_zero():
    rng = np.random.default_rng(1)
    frames, mask = rng.integers(0, 256, (4, 112, 112, 3), np.uint8), np.arange(98) % 10 != 9
    frames[:2, :16, :16] = (255, 77, 1)
    tokens = patches.patchify(frames.transpose(3, 0, 1, 2)[None], tubelet=2, patch=16).numpy()[0, mask]
    tokens = tokens.reshape(-1, 512, 3) / 255
    expected = (tokens - tokens.mean(1, keepdims=True)) / (tokens.std(1, ddof=1, keepdims=True) + 1e-6)
    got = patches.patch_targets(frames, mask, length=89, tubelet=2, patch=16, standardize=True).numpy()
    np.testing.assert_allclose(got, expected.reshape(89, -1), atol=1e-5)  # float32 arithmetic
    assert not got[0].any()


def test_sizes_that_do_not_fit_are_explained():
    with pytest.raises(ConfigError, match="4 frames of 6x16 pixels do not divide"):
        patches.patchify(VIDEO, tubelet=3, patch=2)
    with pytest.raises(ConfigError, match="room for only 3"):
        patches.patch_targets(VIDEO[0].transpose(1, 2, 3, 0), np.ones(16, bool), length=3, standardize=True, **SIZES)
    with pytest.raises(ConfigError, match="with tubelet 1"):
        patches.unpatchify(np.zeros((1, 8, 72)), grid=(2, 4), **SIZES)
