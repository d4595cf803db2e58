import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from mmpre.errors import DataError
from mmpre.ops.image.coco_masks import decode_rle, decode_segmentation, encode_rle

SQUARE = [2, 1, 6, 1, 6, 4, 2, 4]


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 0.999, 1])
def test_rle_strings_round_trip_and_pycocotools_reads_them(density):
    mask = np.random.default_rng(0).random((211, 190)) < density
    text = encode_rle(mask * 255)
    np.testing.assert_array_equal(decode_rle(text), mask)
    np.testing.assert_array_equal(decode_rle(text.encode()), mask)
    assert coco_mask.area(json.loads(text)) == mask.sum()


def test_parts_are_united_and_degenerate_polygons_cover_nothing():
    expected = np.zeros((6, 8), np.uint8)
    expected[1:4, 2:6] = 1
    np.testing.assert_array_equal(decode_segmentation(SQUARE, 6, 8), expected)
    # pycocotools would take a first part of four numbers for a box.
    np.testing.assert_array_equal(decode_segmentation([[0, 0, 5, 5], SQUARE, SQUARE], 6, 8), expected)
    expected[:2, 0] = 1
    np.testing.assert_array_equal(decode_segmentation([SQUARE, {"size": [6, 8], "counts": [0, 2, 46]}], 6, 8), expected)
    np.testing.assert_array_equal(decode_segmentation([], 6, 8), np.zeros((6, 8)))


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        (None, "list of polygons or an RLE"),
        ([[1, 2, 3]], "list of numbers"),
        ([["a", "b"]], "list of numbers"),
        ([[0, 0, 1e9, 0, 3, 3]], "far outside"),
        ([[0, 0, float("nan"), 0, 3, 3]], "not a number"),
        ({"counts": [48]}, "needs"),
        ({"size": [8, 6], "counts": [48]}, r"size is \[8, 6\]"),
        ({"size": [6, 8], "counts": [10, 3]}, "do not add up"),
        ({"size": [6, 8], "counts": [50, -2]}, "do not add up"),
        ({"size": [6, 8], "counts": [47.5, 0.5]}, "list of integers"),
        ({"size": [6, 8], "counts": "é!"}, "compressed text"),
    ],
)
def test_malformed_segmentations_are_explained(segmentation, message):
    with pytest.raises(DataError, match=message):
        decode_segmentation(segmentation, 6, 8)


def test_other_text_is_not_an_rle():
    with pytest.raises(DataError, match="JSON with"):
        decode_rle("")
