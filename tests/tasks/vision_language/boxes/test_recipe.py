import json
import logging

import numpy as np
import pytest
from PIL import Image

import mmpre
from mmpre.ops.image.pixels import CLIP_MEAN, CLIP_STD, unnormalize

# A rectangle in each channel of a 120x200 image, as (x, y, width, height).
RECTANGLES = [(10, 20, 60, 40), (90, 60, 100, 50), (150, 5, 30, 30)]
SMALL = ["IMAGE_SIZE = (96, 128)", "MAX_OBJECTS = 4", "draw_object_masks.size = (96, 128)"]


def write_coco(folder, change=lambda document: None, copies=1):
    pixels, annotations = np.zeros((120, 200, 3), np.uint8), []
    for channel, (x, y, width, height) in enumerate(RECTANGLES):
        pixels[y : y + height, x : x + width, channel] = 255
        outline = [x, y, x + width, y, x + width, y + height, x, y + height]
        fields = {"category_id": 10 * (channel + 1), "iscrowd": int(channel == 2), "segmentation": [outline]}
        annotations += [{"image_id": n, "bbox": [x, y, width, height], **fields} for n in range(copies)]
    exif = Image.Exif()
    exif[0x0112] = 6  # COCO's annotations ignore it.
    Image.fromarray(pixels).save(folder / "a.png", exif=exif)
    document = {
        "images": [{"id": n, "file_name": "a.png", "height": 120, "width": 200} for n in range(copies)],
        "annotations": [{"id": number, **annotation} for number, annotation in enumerate(annotations)],
        "categories": [{"id": number, "name": f"c{number}"} for number in (10, 20, 30)],
    }
    change(document)
    (folder / "instances.json").write_text(json.dumps(document))
    return folder / "instances.json"


def load(manifest, *bindings, split="validation", **options):
    return mmpre.load("image_boxes", split=split, manifest=manifest, bindings=[*SMALL, *bindings], threads=1, **options)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


def test_evaluation_fits_the_whole_image(tmp_path):
    [batch] = load(write_coco(tmp_path), batch_size=1)
    assert extent(batch["image_mask"][0]) == [10, 0, 86, 128]
    np.testing.assert_allclose(batch["boxes"][0, 0], np.array([20, 10, 60, 70]) * 0.64 + [10, 0, 10, 0], atol=1e-4)
    assert batch["labels"].tolist() == [[0, 1, 2, -1]]
    assert batch["object_valid"].tolist() == [[True, True, True, False]]
    assert batch["is_crowd"].tolist() == [[False, False, True, False]]
    assert (batch["boxes"][0, 3] == -1).all()
    assert not batch["masks"][0, 3].any()


def test_pixels_boxes_and_masks_line_up_under_jitter(tmp_path):
    [batch] = load(write_coco(tmp_path, copies=24), split="train", batch_size=24)
    assert len(np.unique(batch["image_info"], axis=0)) > 12
    assert batch["object_valid"].sum(axis=1).min() < 3
    painted = unnormalize(batch["image"], CLIP_MEAN, CLIP_STD).numpy() > 0.5
    for example, slot in np.argwhere(batch["object_valid"]):
        box = batch["boxes"][example, slot]
        if (box[2:] - box[:2]).min() > 3:
            # Whole pixels, a truncated size and a nearest resize each move an edge by under one.
            np.testing.assert_allclose(extent(painted[example, ..., batch["labels"][example, slot]]), box, atol=2)
            np.testing.assert_allclose(extent(batch["masks"][example, slot]), box, atol=2)


def test_crowds_can_be_dropped(tmp_path):
    [batch] = load(write_coco(tmp_path), "place_objects.crowds = 'drop'", "MAX_OBJECTS = 2", batch_size=1)
    assert batch["labels"].tolist() == [[0, 1]]


def test_too_many_objects_are_not_dropped_in_silence(tmp_path):
    with pytest.raises(mmpre.DataError, match=r"a\.png: it has 3 objects, but the maximum is 2\. Raise MAX_OBJECTS"):
        list(load(write_coco(tmp_path), "MAX_OBJECTS = 2", batch_size=1))


def test_bad_rows_and_an_image_without_objects(tmp_path, caplog):
    def change(document):
        document["images"][0]["file_name"] = "absent.png"
        document["images"][1]["width"] = 400
        document["annotations"][2]["segmentation"] = {"size": [3, 3], "counts": [9]}
        document["images"].append({**document["images"][2], "id": 9})

    with caplog.at_level(logging.WARNING, "mmpre"):
        [batch] = load(write_coco(tmp_path, change, copies=3), batch_size=4, on_error="skip")
    assert batch["valid"].tolist() == [False, False, False, True]
    assert not batch["object_valid"].any()
    causes = ["absent.png", "is 200x120, but its annotations are for one of 400x120", "object 1: the RLE's size"]
    assert all(cause in message for cause, message in zip(causes, caplog.messages, strict=True))


def test_coco_at_full_size(shared):
    manifest = shared / "media/coco/annotations/instances_val2017.json"
    [batch] = mmpre.load("image_boxes", split="validation", manifest=manifest, batch_size=6)
    assert (batch["image"].shape, batch["masks"].shape) == ((6, 1024, 1024, 3), (6, 100, 256, 256))
    assert batch["object_valid"].sum() == len(json.loads(manifest.read_text())["annotations"])
    for box, mask in zip(batch["boxes"][batch["object_valid"]], batch["masks"][batch["object_valid"]], strict=True):
        top, left, bottom, right = np.maximum(box / 4 + [-1, -1, 2, 2], 0).astype(int)
        assert mask[top:bottom, left:right].sum() == mask.sum() > 0


@pytest.mark.parametrize(("orientation", "turn"), [(6, Image.Transpose.ROTATE_90), (3, Image.Transpose.ROTATE_180)])
def test_annotations_for_the_upright_image(tmp_path, caplog, monkeypatch, orientation, turn):
    monkeypatch.setattr("mmpre.media.orientation._warned", set())
    manifest = write_coco(tmp_path)
    [expected] = load(manifest, batch_size=1)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.open(tmp_path / "a.png").transpose(turn).save(tmp_path / "a.png", exif=exif)
    [batch] = load(manifest, batch_size=1)
    assert ("a.png: has EXIF orientation" in caplog.text) == (orientation == 3)
    if orientation == 3:  # Sizes cannot tell, so it is read as stored.
        assert (batch["image"] != expected["image"]).any()
        [batch] = load(manifest, "jitter_scale.orient = True", batch_size=1)
    for key in ("image", "boxes", "masks"):
        np.testing.assert_array_equal(batch[key], expected[key])


@pytest.mark.parametrize(("bindings", "level"), [([], 1), (["decode_annotated_image.alpha = 'drop'"], 0)])
def test_transparency(tmp_path, bindings, level):
    manifest = write_coco(tmp_path)
    Image.new("RGBA", (200, 120)).save(tmp_path / "a.png")
    [batch] = load(manifest, *bindings, batch_size=1)
    np.testing.assert_allclose(unnormalize(batch["image"][0, 48, 64], CLIP_MEAN, CLIP_STD), level, atol=1e-5)
