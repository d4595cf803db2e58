"""Also covers `photometric` and `warping`, with Pillow as the independent reference."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from mmpre.errors import ConfigError
from mmpre.tasks.video_classification import rand_augment
from mmpre.tasks.video_classification.rand_augment import NAMES, SKIPPED, Draws, Policy

SEED = [3, 4]


def noise(*shape):
    """Frames of white noise, the hardest case for interpolation, each with its own range of levels."""
    frames = np.random.default_rng(0).integers(0, 256, (*shape, 3))
    return (frames // np.arange(1, shape[0] + 1)[:, None, None, None]).astype(np.uint8)


def pillow(frame, name, a, bicubic):
    image, name = Image.fromarray(frame), name.removesuffix("Increasing").removesuffix("Original")
    options = {"resample": Image.BICUBIC if bicubic else Image.BILINEAR, "fillcolor": (128,) * 3}
    matrices = {
        "ShearX": (1, a, 0, 0, 1, 0),
        "ShearY": (1, 0, 0, a, 1, 0),
        "TranslateX": (1, 0, a, 0, 1, 0),
        "TranslateY": (1, 0, 0, 0, 1, a),
        "TranslateXRel": (1, 0, a * image.width, 0, 1, 0),
        "TranslateYRel": (1, 0, 0, 0, 1, a * image.height),
    }
    if name in matrices:
        return image.transform(image.size, Image.AFFINE, matrices[name], **options)
    if hasattr(ImageEnhance, name):
        return getattr(ImageEnhance, name)(image).enhance(a)
    return {
        "Rotate": lambda: image.rotate(a, **options),
        "AutoContrast": lambda: ImageOps.autocontrast(image),
        "Equalize": lambda: ImageOps.equalize(image),
        "Invert": lambda: ImageOps.invert(image),
        "Posterize": lambda: ImageOps.posterize(image, int(a)),
        "Solarize": lambda: ImageOps.solarize(image, a),
        "SolarizeAdd": lambda: image.point(lambda p: min(255, p + int(a)) if p < 128 else p),
    }[name]()


def run(frames, name, argument, bicubic=True):
    return rand_augment.apply(frames[None], Draws([[NAMES.index(name)]], [[argument]], [[bicubic]]))[0].numpy()


@pytest.mark.parametrize("shape", [(2, 141, 270), (1, 1, 1), (3, 2, 5)])
@pytest.mark.parametrize("name", NAMES)
def test_each_operation_matches_pillow(name, shape):
    frames = noise(*shape)
    for magnitude, sign, bicubic in [(6.83, 1, True), (9.1, -1, True), (3.3, -1, False)]:
        argument = rand_augment.argument_of(name, magnitude, sign, 32)
        expected = np.array([pillow(frame, name, argument, bicubic) for frame in frames])
        errors = np.abs(run(frames, name, argument, bicubic).astype(int) - expected)
        # Both truncate, so a value within float32's error of a whole number may fall on either side.
        assert errors.max() <= 1
        assert errors.sum() <= 1 + 0.02 * errors.size


def test_posterizing_to_no_bits_gives_black():
    assert not run(noise(1, 4, 4), "PosterizeIncreasing", 0).any()


def test_a_flat_frame_keeps_its_level_when_warped():
    assert set(np.unique(run(np.full((1, 40, 50, 3), 201, np.uint8), "Rotate", 17.3))) == {128, 201}


def test_a_chain_limited_to_boxes_equals_its_operations_run_one_by_one_on_whole_frames():
    frames, count, random = noise(2, 30, 41), 150, np.random.default_rng(1)
    draws = rand_augment.draw(SEED, Policy.parse("rand-m9-n7-mstd1"), count, interpolation="random", crop_size=16)
    corners = random.integers(0, [30, 41], (count, 2, 2))
    boxes = np.concatenate([corners, random.integers(1, [31, 42] - corners)], axis=-1)
    expected = frames[None]
    for layer in range(7):
        expected = rand_augment.apply(expected, Draws(*(field[:, layer : layer + 1] for field in draws)))
    got = rand_augment.apply(frames[None], draws, boxes).numpy()
    for clip, whole, kept in zip(got, expected.numpy(), boxes, strict=True):
        for top, left, height, width in kept:
            box = np.s_[:, top : top + height, left : left + width]
            np.testing.assert_array_equal(clip[box], whole[box])


def test_it_runs_in_a_dataset_on_frames_of_unknown_size():
    def augment(frames):
        draws = rand_augment.draw(SEED, Policy.parse("rand-n6"), 2, interpolation="bicubic", crop_size=8)
        return rand_augment.apply(frames, draws)

    frames = noise(2, 9, 11)[None]
    spec = tf.TensorSpec([1, 2, None, None, 3], tf.uint8)
    (got,) = tf.data.Dataset.from_generator(lambda: [frames], output_signature=spec).map(augment)
    np.testing.assert_array_equal(got, augment(frames))
    assert not np.array_equal(got[0], got[1])


def test_draws_are_uniform_run_half_the_time_and_have_the_given_magnitude():
    policy = Policy.parse("rand-m7-n4-mstd0.5-inc1")
    draws = rand_augment.draw(SEED, policy, 10_000, interpolation="random", crop_size=224)
    operations, arguments, bicubic = map(np.asarray, draws)
    assert np.mean(operations == SKIPPED) == pytest.approx(0.5, abs=0.01)
    assert bicubic.mean() == pytest.approx(0.5, abs=0.01)
    assert len(policy.names) == 15 and "ColorIncreasing" in policy.names
    assert [np.mean(operations == NAMES.index(name)) for name in policy.names] == pytest.approx([1 / 30] * 15, rel=0.1)
    angles = arguments[operations == NAMES.index("Rotate")]
    assert np.mean(angles > 0) == pytest.approx(0.5, abs=0.05)
    assert (np.abs(angles).mean(), np.abs(angles).std()) == pytest.approx((21, 1.5), abs=0.15)


def test_weighted_draws_follow_the_weights_and_never_repeat():
    policy = Policy.parse("rand-n13-w0")
    operations = rand_augment.draw(SEED, policy, 3000, interpolation="bilinear", crop_size=8).operations.numpy()
    first = operations[operations[:, 0] != SKIPPED, 0]
    assert [np.mean(first == NAMES.index(name)) for name in policy.names] == pytest.approx(policy.weights, abs=0.03)
    assert not np.isin(operations, [NAMES.index("Invert"), NAMES.index("Posterize")]).any()
    assert all(len(set(ran)) == len(ran) for ran in (row[row != SKIPPED] for row in operations))


def test_magnitudes_are_clipped():
    assert [rand_augment.argument_of("Rotate", magnitude, 1, 0) for magnitude in (-2, 12)] == [0, 30]


def test_inc0_is_honoured():
    assert Policy.parse("rand-inc0") == Policy.parse("rand")


@pytest.mark.parametrize(
    "config", ["", "auto-m7", "rand-", "rand-q3", "rand-m7.5", "rand-m7-m8", "rand-w1", "rand-mstd"]
)
def test_a_wrong_config_is_refused(config):
    with pytest.raises(ConfigError, match="Cannot read the RandAugment config"):
        Policy.parse(config)


def test_other_wrong_settings_are_refused():
    with pytest.raises(ConfigError, match="picks 14 operations, but only 13"):
        Policy.parse("rand-n14-w0")
    with pytest.raises(ConfigError, match="Did you mean 'Rotate'"):
        Policy.parse("rand", ["Rotation"])
    with pytest.raises(ConfigError, match="Unknown interpolation 'lanczos'"):
        rand_augment.draw(SEED, Policy.parse("rand"), 1, interpolation="lanczos", crop_size=8)
