import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from mmpre.errors import ConfigError
from mmpre.ops.image import coco_masks
from mmpre.ops.text import vocabularies
from mmpre.preprocessors.image.stills import finish_image
from mmpre.tasks.referring_segmentation import steps
from tests.draws import draw_many

START, END = 513, 514


@pytest.fixture
def tokenize(tmp_path):
    (tmp_path / "merges.txt").write_text("o f</w>\n")

    def run(sentences, seed=(0, 1), tokenizer=f"clip-{tmp_path}", **settings):
        example = {"sentences": json.dumps(sentences)}
        return steps.tokenize_sentences(example, seed=seed, tokenizer=tokenizer, **settings)

    return run


def test_training_draws_each_sentence_equally_often(tokenize):
    words = draw_many(lambda seed: tokenize(["a", "b", "c"], seed)["tokens"][1])
    np.testing.assert_allclose(np.unique(words, return_counts=True)[1] / 2000, [1 / 3] * 3, atol=0.045)  # 4 s.e.


def test_the_token_mask_tells_an_exclamation_mark_from_padding(tokenize):
    example = tokenize(["!?", "of"], split="validation", length=5)
    assert example["tokens"].numpy().tolist() == [START, 0, 286, END, 0]
    assert example["token_mask"].numpy().tolist() == [True, True, True, True, False]


def test_test_sentences_are_padded_and_never_dropped(tokenize):
    example = tokenize(["of", "of of of"], split="test", length=4, max_sentences=3)
    assert example["tokens"].numpy().tolist() == [[START, 512, END, 0], [START, 512, 512, END], [0] * 4]
    assert (example["sentence_mask"].numpy().tolist(), example["error"]) == ([True, True, False], b"")
    assert b"max_sentences=4" in tokenize(["of"] * 4, split="test", max_sentences=3)["error"].numpy()
    assert b"no sentence" in tokenize([])["error"].numpy()


def test_another_tokenizer_brings_its_own_start_and_end(tokenize, tmp_path):
    name = vocabularies.write_byte_tokenizer(tmp_path / "bytes.json")
    words = vocabularies.build_vocabulary(name).encode("Hi")
    assert tokenize(["Hi"], tokenizer=name, length=5)["tokens"].numpy().tolist() == [1, *words, 2, 0]
    with pytest.raises(ConfigError, match="at least 3"):
        tokenize(["Hi"], length=2)


@pytest.fixture
def image(tmp_path):
    """A 40x20 picture with a white left half, whose EXIF asks for a quarter turn."""
    levels, exif = np.zeros((20, 40, 3), np.uint8), Image.Exif()
    levels[:, :20], exif[0x0112] = 255, 6
    Image.fromarray(levels).save(tmp_path / "image.jpg", exif=exif, quality=100)
    Image.fromarray(levels[..., 0] // 255).save(tmp_path / "mask.png")
    Image.fromarray(levels[..., 0].T).save(tmp_path / "turned.png")
    Image.fromarray(levels[:, :30, 0]).save(tmp_path / "narrow.png")
    return str(tmp_path / "image.jpg")


def test_image_and_mask_stay_together_whatever_exif_says(image, tmp_path):
    from_file = steps.decode_letterboxed({"path": image, "mask": str(tmp_path / "mask.png")}, size=40)
    polygon = {"path": image, "segmentation": "[[0, 0, 20, 0, 20, 20, 0, 20]]", "height": 20, "width": 40}
    np.testing.assert_array_equal(from_file["mask"], from_file["image"].numpy()[..., 0] > 200)
    np.testing.assert_array_equal(from_file["mask"], steps.decode_letterboxed(polygon, size=40)["mask"])
    assert from_file["mask"].numpy().sum() == 400
    evaluated = steps.decode_letterboxed(polygon, size=32, split="validation")
    np.testing.assert_array_equal(coco_masks.decode_rle(evaluated["mask_rle"].numpy()), from_file["mask"][10:30])


def test_a_mask_that_fits_only_the_upright_image_turns_it(image, tmp_path):
    row = {"path": image, "mask": str(tmp_path / "turned.png")}
    upright = steps.decode_letterboxed(row, size=40)
    np.testing.assert_array_equal(upright["mask"], upright["image"].numpy()[..., 0] > 200)
    assert upright["mask"].numpy()[:20, 10:30].all()
    assert b"turned.png is for 20x40" in steps.decode_letterboxed(row, size=40, orient=False)["error"].numpy()


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"mask": "narrow.png"}, "narrow.png is for 30x20"),
        ({"mask": "absent.png"}, "absent.png"),
        ({"height": 40, "width": 30}, "its annotation is for 30x40"),
        ({"segmentation": '{"size": [20, 40], "counts": [1]}'}, "do not add up"),
    ],
)
def test_a_bad_annotation_is_a_bad_row_of_the_right_shape(image, tmp_path, monkeypatch, split, row, message):
    monkeypatch.chdir(tmp_path)
    example = steps.decode_letterboxed({"path": image, **row}, size=32, split=split)
    assert message in example["error"].numpy().decode()
    assert example["image"].shape == (32, 32, 3)


def test_finishing_follows_layout_and_dtype():
    levels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    example = {"image": tf.constant(levels)}
    finished = finish_image(example, mean=0, std=[1, 2, 4], layout="hwc", dtype="float16")
    assert finished["image"].dtype == tf.float16
    np.testing.assert_allclose(finished["image"], levels / 255 / [1, 2, 4], rtol=1e-3)
    with pytest.raises(ConfigError, match="float16 already"):
        finish_image(finished)
