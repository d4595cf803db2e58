import concurrent.futures
import io

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.ops.text.vocabularies import write_byte_tokenizer
from mmpre.sources.columnar import lone_row
from tests.clips import TINY_AV, write_clips

SMALL_IMAGE = ["SIZE = 16", "CROP_SIZE = 12"]
SMALL_VIDEO = ["FRAMES = 2", "SHORT_SIDE = 16", "CROP_SIZE = 12"]
TOKENIZER = "TOKENIZER = '{}/bytes.json'"
CLIP, IMAGE = {"path": "clip1.mp4", "label": 1}, {"path": "image.png"}
OBJECT = {**IMAGE, "sentence": ["the left one", "left"], "segmentation": [[1, 1, 20, 1, 20, 15]]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_clips(tmp_path_factory.mktemp("transforms"), 2).parent
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)).save(folder / "image.png")
    write_byte_tokenizer(str(folder / "bytes.json"))
    return folder


@pytest.fixture(scope="module")
def prepare(folder):
    return mmpre.transform("image_classification", root=folder, bindings=SMALL_IMAGE)


def assert_same(example, expected):
    assert example.keys() == expected.keys()
    for key in example.keys() - {"id"}:
        np.testing.assert_array_equal(example[key], expected[key], key, strict=True)


@pytest.mark.parametrize(
    ("recipe", "split", "row", "bindings"),
    [
        ("av_sync", "validation", CLIP, TINY_AV),
        ("image_boxes", "validation", IMAGE, []),
        ("image_classification", "train", {**IMAGE, "label": 3}, SMALL_IMAGE),
        ("image_text", "train", {**IMAGE, "caption": ["a", "bb", "ccc"]}, [*SMALL_IMAGE, TOKENIZER]),
        ("kinetics", "test", {**CLIP, "start_seconds": 0.5}, SMALL_VIDEO),
        ("molmo", "validation", {**IMAGE, "question": "Why?", "answer": "So."}, [TOKENIZER]),
        ("refcoco", "test", OBJECT, [TOKENIZER]),
        ("videomae", "validation", CLIP, []),
    ],
)
def test_an_example_equals_its_slot(folder, recipe, split, row, bindings):
    options = {"root": folder, "seed": 5, "bindings": [each.format(folder) for each in bindings]}
    (batch,) = mmpre.load(recipe, split, manifest=[row, row], batch_size=2, epochs=1, **options)
    slot = {key: value[batch["row"].tolist().index(1)] for key, value in batch.items()}
    prepare = mmpre.transform(recipe, split, **options)
    example = prepare(row, row=1)
    assert_same(example, slot)
    assert example["id"] == slot["id"]
    assert_same(prepare({**row, "path": (folder / row["path"]).read_bytes()}, row=1), slot)


def test_media_in_any_form_on_many_threads(folder, prepare):
    path, expected = folder / "image.png", prepare("image.png")
    data = path.read_bytes()
    forms = [path, data, Image.open(io.BytesIO(data)), np.array(Image.open(path)), {"image": data}, {"path": data}]
    others = [np.full((9, 9 + level, 3), level, np.uint8) for level in range(12)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        examples = list(pool.map(prepare, [*forms, *others]))
    for example in examples[: len(forms)]:
        assert_same(example, expected)
    levels = [round((each["pixel_values"][0, 0, 0] * 0.229 + 0.485) * 255) for each in examples[len(forms) :]]
    assert levels == list(range(12))
    assert (examples[1]["id"], expected["labels"]) == (f"<{len(data)} bytes>", -100)
    assert not lone_row._media


@pytest.mark.parametrize(
    ("item", "kind", "message"),
    [
        ("absent.png", mmpre.MediaError, r"absent\.png: "),
        (b"<html>", mmpre.MediaError, "^<6 bytes>: "),
        ({"note": "a"}, mmpre.ManifestError, "^<row>: .*path"),
        ({"path": object()}, mmpre.ManifestError, "^<row>: in `path`, a cell is a object"),
        (None, mmpre.ManifestError, "^<row>: the row is"),
        ({**IMAGE, "label": "cat"}, mmpre.ConfigError, "Pass `labels`"),
    ],
)
def test_bad_input_is_explained(prepare, item, kind, message):
    with pytest.raises(kind, match=message):
        prepare(item)
    assert not lone_row._media


def test_a_row_needs_no_target(folder):
    prepare = mmpre.transform("refcoco", root=folder, bindings=TOKENIZER.format(folder))
    np.testing.assert_array_equal(prepare({**IMAGE, "sentence": "the left one"})["image"], prepare(OBJECT)["image"])


@mmpre.source(image="path")
def read_unusual_list(manifest):
    raise AssertionError("A transform has no manifest.")


def test_with_a_source_of_ones_own_the_row_is_what_that_would_give(folder, prepare):
    options = {"root": folder, "labels": ["cat", "dog"], "keep": "score"}
    own = mmpre.transform(
        "image_classification", bindings=[*SMALL_IMAGE, "recipe.source = @read_unusual_list"], **options
    )
    example = own({**IMAGE, "label": "dog", "score": 0.5})
    assert (example["labels"], example["score"]) == (1, 0.5)
    np.testing.assert_array_equal(example["pixel_values"], prepare("image.png")["pixel_values"])
