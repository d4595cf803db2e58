"""bfloat16 and channels-last, in each family and by each way out."""

import ml_dtypes
import numpy as np
import pytest

import mmpre
from mmpre import families
from tests.clips import TINY_AV, assert_same_batches, write_clips

VIDEO = ["finish_video.dtype = 'bfloat16'", "finish_video.layout = 'thwc'"]
KINETICS = ["FRAMES = 4", "SHORT_SIDE = 64", "CROP_SIZE = 56", "NUM_CLASSES = 2", "erase_rectangles.probability = 1"]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("jax"), 2, seconds=1)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_classification_is_float32_moved_and_rounded(clips, split):
    def video(*bindings):
        return next(mmpre.load("kinetics", split, manifest=clips, batch_size=2, bindings=[*KINETICS, *bindings]))[
            "video"
        ]

    got, expected = video(*VIDEO), np.moveaxis(video(), -4, -1)
    assert got.dtype == ml_dtypes.bfloat16
    if split == "train":  # Mixup rounds again. Half a step of bfloat16 is 1/64 for values under 8.
        np.testing.assert_allclose(got.astype(np.float32), expected, atol=2 / 64)
    else:
        np.testing.assert_array_equal(got, expected.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("options", [{"format": "tar"}, {"compact": True}])
def test_exports_and_datasets_keep_it(clips, tmp_path, options):
    data = {"manifest": clips, "bindings": [*KINETICS, *VIDEO]}
    stream = mmpre.load("kinetics", "validation", **data)
    (tensors,), expected = stream.dataset.as_numpy_iterator(), list(stream)
    np.testing.assert_array_equal(tensors["video"], expected[0]["video"], strict=True)
    assert_same_batches(mmpre.read(mmpre.export("kinetics", "validation", out=tmp_path, **data, **options)), expected)


@pytest.mark.parametrize("compact", [False, True])
def test_the_torch_loader_gives_torchs_bfloat16(clips, compact):
    torch = pytest.importorskip("torch")
    data = {"manifest": clips, "bindings": [*KINETICS, *VIDEO]}
    (batch,) = mmpre.torch.loader("kinetics", "validation", workers=0, compact=compact, **data)
    assert batch["video"].dtype == torch.bfloat16
    expected = next(mmpre.load("kinetics", "validation", **data))["video"]
    np.testing.assert_array_equal(batch["video"].float().numpy(), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("recipe", "manifest", "key", "bindings"),
    [
        ("av_sync", "clips.csv", "video", [*VIDEO, *TINY_AV]),
        ("av_pretrain", "clips.csv", "video", VIDEO),
        ("videomae", "clips.csv", "video", VIDEO),
        ("cwm", "clips.csv", "video", VIDEO),
        ("refcoco", "referring.jsonl", "image", ["finish_image.dtype = 'bfloat16'", "finish_image.layout = 'hwc'"]),
        ("image_boxes", "instances.json", "image", ["resize_onto_canvas.dtype = 'bfloat16'"]),
        ("molmo", "captions.jsonl", "images", ["decode_crops.dtype = 'bfloat16'"]),
    ],
)
def test_the_other_families(tmp_path, recipe, manifest, key, bindings):
    demo = next(each for each in families.collect("demo", "DEMOS") if each.manifest == manifest)
    (tmp_path / manifest).write_text(demo.files[manifest]())
    if recipe in ("refcoco", "molmo"):
        bindings = [*bindings, f"TOKENIZER = '{mmpre.ops.write_byte_tokenizer(str(tmp_path / 'bytes.json'))}'"]
    for split in ("train", "test"):
        spec = mmpre.load(recipe, split, manifest=tmp_path / manifest, batch_size=1, bindings=bindings).element_spec[
            key
        ]
        assert spec.dtype.name == "bfloat16" and spec.shape[-1] == (588 if recipe == "molmo" else 3)
