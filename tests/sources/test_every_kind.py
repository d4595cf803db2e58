"""The same rows give the same batches from every kind of manifest. `tests/source_kinds.py` lists the kinds."""

import pytest

import mmpre
from tests import source_kinds as kinds
from tests.clips import assert_same_batches

RECIPE = """
recipe.source = @read_images
recipe.plan = [@probe_image, @random_resized_crop]
random_resized_crop.key = "image"
random_resized_crop.size = 16
recipe.decode = @decode_image
recipe.outputs = ["image", "label"]
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return kinds.write_images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    recipe = tmp_path_factory.mktemp("recipe") / "images.gin"
    recipe.write_text(RECIPE)
    return lambda manifest, **more: mmpre.load(recipe, manifest=manifest, keep="score", batch_size=2, seed=1, **more)


@pytest.fixture(scope="module")
def expected(tmp_path_factory, load, images):
    batches = list(load(kinds.loose_files(tmp_path_factory.mktemp("loose"), images)))
    assert all(batch["valid"].all() for batch in batches)
    return batches


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_the_batches_are_those_of_loose_files(tmp_path, load, images, expected, kind):
    assert_same_batches(list(load(kind(tmp_path, images))), expected)


def test_a_run_resumes_from_rows_that_were_made_again(tmp_path, load, images, expected):
    stream = load(kinds.data_frame(tmp_path, images))
    next(iter(stream))
    assert_same_batches(list(load(kinds.data_frame(tmp_path, images), state=stream.state())), expected[1:])


def test_a_bad_row_of_a_mixture_is_named_by_file_and_row(tmp_path, load, images):
    (tmp_path / "bad.jpg").write_bytes(b"no image")
    folder = kinds.hub_folder(tmp_path, [*images[:5], {**images[5], "path": str(tmp_path / "bad.jpg")}])
    with pytest.raises(mmpre.MediaError, match=r"bad.jpg: is not an image.*train-00001-of-00002.parquet:2\)"):
        list(load({"disk": folder, "memory": kinds.embedded(images)}, on_error="raise", epochs=2))
