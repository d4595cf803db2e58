import json
import pickle

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.ops.image import coco_masks, pixels
from mmpre.tasks.referring_segmentation.metrics import MaskIoU

SENTENCES = ["the white half", "left", "the bright side"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("referring")
    (folder / "merges.txt").write_text("t h\nth e</w>\n")
    mask = np.zeros((26, 52), np.uint8)
    mask[:, :26] = 255
    Image.fromarray(mask).save(folder / "mask.png")
    Image.fromarray(mask).convert("RGB").save(folder / "image.png")
    rows = [{"path": "image.png", "mask": "mask.png", "sentence": text} for text in (SENTENCES, "left")]
    (folder / "rows.json").write_text(json.dumps(rows))
    return folder


def load(folder, split, recipe="refcoco", manifest=None, **options):
    options = {"batch_size": 2, "bindings": [f"TOKENIZER='clip-{folder}'"], **options}
    return list(mmpre.load(recipe, split=split, manifest=manifest or folder / "rows.json", **options))


def shapes(batch):
    return {key: value.shape[1:] for key, value in batch.items() if key not in ("id", "row", "valid")}


def test_training_draws_other_sentences_in_other_epochs(folder):
    batches = load(folder, "train", "refcocog", epochs=12)
    assert shapes(batches[0]) == {"image": (3, 416, 416), "mask": (416, 416), "tokens": (22,), "token_mask": (22,)}
    assert len({batch["tokens"][batch["row"] == 0].tobytes() for batch in batches}) == len(SENTENCES)
    levels = pixels.unnormalize(batches[0]["image"][0], pixels.CLIP_MEAN, pixels.CLIP_STD, axis=0).numpy() * 255
    np.testing.assert_allclose(
        levels[:, [0, 208, 208], [100, 100, 300]].T, [(123, 117, 104), [255] * 3, [0] * 3], atol=1e-3
    )
    assert batches[0]["mask"][0, [0, 208, 208], [100, 100, 300]].tolist() == [0, 1, 0]


def test_a_compact_batch_holds_the_levels_of_the_full_one(folder):
    (full,), (compact,) = load(folder, "val"), load(folder, "val", compact=True)
    table = pixels.normalization_table(pixels.CLIP_MEAN, pixels.CLIP_STD)
    np.testing.assert_array_equal(table[np.arange(3), compact["image"]].transpose(0, 3, 1, 2), full["image"])


def test_evaluation_carries_the_true_mask_and_counts_each_sentence_once(folder):
    (validation,), (test,) = load(folder, "val", batch_size=3), load(folder, "test", batch_size=3)
    common = {"image": (3, 416, 416), "mask_rle": (), "inverse": (2, 3), "original_size": (2,)}
    assert shapes(validation) == common | {"tokens": (17,), "token_mask": (17,)}
    assert shapes(test) == common | {"tokens": (8, 17), "token_mask": (8, 17), "sentence_mask": (8,)}
    np.testing.assert_array_equal(validation["tokens"][:2], test["tokens"][:2, 0])
    np.testing.assert_array_equal(coco_masks.decode_rle(test["mask_rle"][0]) * 255, Image.open(folder / "mask.png"))
    score = MaskIoU.from_model_output((validation["image"][:, :1] - 1).repeat(8, axis=1) * 20, **test)
    assert (score.count, score.compute()["pr@90"]) == (4, 1)


def test_a_tokenizer_that_cannot_be_loaded_stops_the_build(folder):
    with pytest.raises(mmpre.ConfigError, match=r"Cannot load CLIP's tokenizer from .*absent: there is no such file"):
        load(folder, "train", bindings=[f"TOKENIZER='clip-{folder}/absent'"])


def test_true_coco_masks_survive_the_warp_there_and_back(shared, folder, tmp_path):
    coco = shared / "media" / "coco"
    instances = coco / "annotations" / "instances_val2017.json"
    document = json.loads(instances.read_text())
    names = {category["id"]: category["name"] for category in document["categories"]}
    refs = [
        {
            "ref_id": number,
            "ann_id": found["id"],
            "split": split,
            "sentences": [{"sent": f"the {names[found['category_id']]}"}, {"sent": "the one that is outlined"}],
            **{key: found[key] for key in ("image_id", "category_id")},
        }
        for split in ("train", "val")
        for number, found in enumerate(found for found in document["annotations"] if found["area"] > 2000)
    ]
    (tmp_path / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=2))
    options = {
        "manifest": tmp_path / "refs(unc).p",
        "root": coco / "val2017",
        "batch_size": len(refs) // 2,
        "bindings": [f"TOKENIZER='clip-{folder}'", f"read_referring.instances='{instances}'"],
    }
    (warped,), (batch,) = load(folder, "train", shuffle=False, **options), load(folder, "val", **options)
    score = MaskIoU.from_model_output((warped["mask"] - 0.5) * 10, **batch)
    assert score.count == len(refs) // 2 > 10
    assert score.compute()["pr@90"] == 1


def test_a_mask_may_be_for_the_upright_image_and_transparency_is_white(folder, tmp_path, caplog):
    exif = Image.Exif()
    exif[0x0112] = 6
    clear_left = Image.new("RGBA", (52, 26), "black")
    clear_left.paste((0, 0, 0, 0), (0, 0, 26, 26))
    clear_left.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.png", exif=exif)
    rows = [{"path": "a.png", "mask": str(folder / "mask.png"), "sentence": "left"}]
    (manifest := tmp_path / "rows.json").write_text(json.dumps(rows))
    [batch], [expected] = load(folder, "validation", manifest=manifest), load(folder, "validation")
    np.testing.assert_array_equal(batch["image"][0], expected["image"][0])
    assert "EXIF" not in caplog.text
    bindings = [f"TOKENIZER='clip-{folder}'", "decode_letterboxed.alpha='drop'", "decode_letterboxed.orient=True"]
    [dropped] = load(folder, "validation", manifest=manifest, bindings=bindings)
    assert (dropped["image"][0, :, 208, 100] == expected["image"][0, :, 208, 300]).all()
