"""COCO segmentations and run-length strings to masks, and back. NumPy functions, for kernels and metrics to call."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mmpre.errors import DataError

# pycocotools walks along every edge in fifths of a pixel, so a wild coordinate would take all memory.
_FARTHEST_POINT_IN_SIDES = 16


def decode_segmentation(segmentation: Any, height: int, width: int) -> np.ndarray:
    """Rasterises a COCO segmentation exactly as pycocotools does.

    Args:
        segmentation: Polygons `[[x0, y0, x1, ...], ...]`, one such polygon, an RLE `{"size", "counts"}` with counts as
            text or integers, or a list of RLEs. Parts are united. No parts, or a polygon of under three points, cover
            nothing.
        height: The image's height.
        width: The image's width.

    Returns:
        uint8 [height, width] of 0 and 1, in column-major memory order.

    Raises:
        DataError: The segmentation is malformed, or is an RLE of another size.
    """
    rles, polygons = _parts(segmentation, height, width)
    if polygons := [polygon for polygon in polygons if len(polygon) >= 6]:
        rles.append(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))
    masks = [_decode_runs(rle, (height, width)) for rle in rles] or [np.zeros((height, width), np.uint8, order="F")]
    for mask in masks[1:]:
        masks[0] |= mask
    return masks[0]


def check_segmentation(segmentation: Any, height: int, width: int) -> None:
    """Raises the DataError that `decode_segmentation` would, without drawing anything."""
    for rle in _parts(segmentation, height, width)[0]:
        _read_runs(rle, (height, width))


def encode_rle(mask: np.ndarray) -> str:
    """Returns the nonzero pixels of a mask [h, w] as COCO's RLE in JSON: `{"size": [h, w], "counts": "..."}`."""
    rle = coco_mask.encode(np.asfortranarray(mask != 0).view(np.uint8))
    return json.dumps({"size": list(mask.shape), "counts": rle["counts"].decode()})


def decode_rle(text: str | bytes) -> np.ndarray:
    """Decodes a `mask_rle`: uint8 [h, w] of 0 and 1, in column-major memory order. Raises DataError on other text."""
    try:
        rle = json.loads(text)
        height, width = rle["size"]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f'an RLE string is JSON with "size" and "counts", not {text!r:.40}') from error
    return _decode_runs(rle, (height, width))


def _parts(segmentation: Any, height: int, width: int) -> tuple[list[Mapping[str, Any]], list[list[float]]]:
    """Returns a segmentation's RLEs, and its polygons, checked."""
    if not isinstance(segmentation, Mapping | list | tuple):
        raise DataError(f"a segmentation is a list of polygons or an RLE, not {segmentation!r:.40}")
    single = isinstance(segmentation, Mapping) or (segmentation and isinstance(segmentation[0], int | float))
    parts = [segmentation] if single else segmentation
    rles = [part for part in parts if isinstance(part, Mapping)]
    return rles, [_check_polygon(part, height, width) for part in parts if not isinstance(part, Mapping)]


def _check_polygon(polygon: Any, height: int, width: int) -> list[float]:
    try:
        points = np.asarray(polygon, np.float64).reshape(-1, 2)
    except (ValueError, TypeError) as error:
        raise DataError(f"a polygon is a list of numbers x0, y0, x1, y1, ..., not {polygon!r:.40}") from error
    if not (np.abs(points) <= _FARTHEST_POINT_IN_SIDES * max(height, width)).all():
        raise DataError(f"a polygon has a point that is not a number, or lies far outside its {width}x{height} image")
    return points.ravel().tolist()


def _decode_runs(rle: Mapping[str, Any], size: tuple[int, int]) -> np.ndarray:
    # Not pycocotools' decoder, which fills the rest of the mask with stale memory when the runs stop short.
    runs = _read_runs(rle, size)
    values = (np.arange(len(runs)) & 1).astype(np.uint8)
    return np.repeat(values, runs).reshape(size[::-1]).T


def _read_runs(rle: Mapping[str, Any], size: tuple[int, int]) -> np.ndarray:
    if "counts" not in rle or not isinstance(rle.get("size"), list | tuple):
        raise DataError('an RLE needs "size" and "counts"')
    height, width = size
    if tuple(rle["size"]) != size:
        raise DataError(f"the RLE's size is {list(rle['size'])}, but the image's height and width are {list(size)}")
    counts = rle["counts"]
    runs = _parse_counts(counts) if isinstance(counts, str | bytes) else _check_counts(counts)
    if (runs < 0).any() or runs.sum() != height * width:
        raise DataError(f"the RLE's runs do not add up to the {height * width} pixels of its {width}x{height} image")
    return runs


def _check_counts(counts: Any) -> np.ndarray:
    if not isinstance(counts, list | tuple) or not all(isinstance(run, int) and run < 1 << 40 for run in counts):
        raise DataError(f"an RLE's counts are text or a list of integers, not {counts!r:.40}")
    return np.array([max(run, -1) for run in counts], np.int64)


def _parse_counts(text: str | bytes) -> np.ndarray:
    """Reads COCO's compressed counts: signed numbers in groups of 5 bits, from the fourth on as differences."""
    codes = np.frombuffer(text.encode(errors="replace") if isinstance(text, str) else text, np.uint8) - np.int64(48)
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        raise DataError("the RLE's counts are not COCO's compressed text")
    ends = np.flatnonzero(codes < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((codes & 31) << shifts, starts) - ((codes[ends] >> 4) << (5 * lengths))
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
