import copy
import json

import pytest

from mmpre.errors import ManifestError
from mmpre.sources.coco import category_index, read_instances
from tests.manifest_samples import COCO, TRIANGLE, values, write


def labels(rows):
    return [[entry["label"] for entry in json.loads(text)] for text in rows.columns["objects"]]


def test_a_row_for_each_image(tmp_path):
    rows = read_instances(write(tmp_path, "a.json", COCO), split="train")
    assert (values(rows)["height"], values(rows)["width"]) == ([30, 20, 20], [40, 10, 10])
    assert (labels(rows), rows.class_names) == ([[2], [1, 0], []], ("person", "stop sign", "toothbrush"))
    expected = {"bbox": [0, 0, 5, 5], "label": 2, "category_id": 90, "iscrowd": 1, "segmentation": TRIANGLE}
    assert json.loads(rows.columns["objects"][0]) == [expected]


def test_a_class_list_numbers_categories_by_name(tmp_path):
    rows = read_instances(
        write(tmp_path, "a.json", COCO), split="val", labels=["toothbrush", "x", "person", "stop sign"]
    )
    assert labels(rows) == [[0], [3, 2], []]


@pytest.mark.parametrize("folder", ["val2017", "images/val2017", "images", "annotations"])
def test_usual_layouts_need_no_root(tmp_path, folder):
    picture = write(tmp_path, f"{folder}/set/b.jpg")
    rows = read_instances(write(tmp_path, "annotations/instances_val2017.json", COCO), split="val")
    assert rows.take([1])["path"].tolist() == [picture]


def test_a_folder_gives_images_without_objects(tmp_path):
    write(tmp_path, "a.jpg")
    assert labels(read_instances(tmp_path, split="test")) == [[]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, -3, 4]}, ":2: a `bbox` is"),
        ({"bbox": [1, 2, "3", 4]}, ":2: a `bbox` is"),
        ({"bbox": [1, 2, float("nan"), 4]}, ":2: a `bbox` is"),
        ({"category_id": 5}, ":2: .* not in `categories`"),
        ({"segmentation": [[1, 2, 3]]}, ":2: a `segmentation` is"),
        ({"segmentation": {"counts": "ab"}}, ":2: a `segmentation` is"),
        ({"image_id": None}, "entry 1 of `annotations` has no `image_id`"),
    ],
)
def test_bad_annotations(tmp_path, change, message):
    document = copy.deepcopy(COCO)
    document["annotations"][0] |= change
    with pytest.raises(ManifestError, match=message):
        read_instances(write(tmp_path, "a.json", document), split="train")


def test_category_index():
    assert category_index([1, 11, 12, 13, 27, 90, 91]).tolist() == [0, 10, -1, 11, 24, 79, -1]


def test_real_annotations(shared):
    rows = read_instances(shared / "media/coco/annotations/instances_val2017.json", split="val")
    assert (len(rows), len(rows.class_names), rows.root) == (6, 80, str(shared / "media/coco/val2017"))
