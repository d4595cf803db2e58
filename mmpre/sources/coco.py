"""COCO's annotation files: their images, their objects, and where the pictures lie."""

import collections
import dataclasses
import json
import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError, suggest
from mmpre.sources import filenames, keep
from mmpre.sources.cells import column_name, objects
from mmpre.sources.formats import documents
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.labels import Classes, Labels, class_fields, read_classes
from mmpre.sources.problems import RowError, logger, show
from mmpre.sources.rows import Rows
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table

_COLUMNS = ("path", "id", "split", "height", "width")
_UNUSED_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_RANKS = {number: rank for rank, number in enumerate(n for n in range(1, 91) if n not in _UNUSED_IDS)}
_SET_NAME = re.compile(r"(?:train|val|test)[0-9]{4}")


def category_index(ids: Iterable[int]) -> np.ndarray:
    """Returns each id's rank among COCO's 80 category ids, as int64; -1 for any other id."""
    return np.array([_RANKS.get(int(number), -1) for number in ids], np.int64)


def is_coco(document: Any) -> bool:
    """Says whether a JSON document has COCO's form: a list of `images`, each an object with a file name or URL."""
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and (
        "annotations" in document or any(isinstance(image, dict) and "file_name" in image for image in images)
    )


def key_of(value: Any) -> str:
    """Returns an id in a form to join by, so that 7, 7.0 and "7" agree."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def entries(document: dict[str, Any], key: str, manifest: str, *required: str) -> list[dict[str, Any]]:
    """Returns the list of objects under `key`, having checked that each has the required keys."""
    listed = document.get(key, [])
    if not isinstance(listed, list):
        raise ManifestError(f"{manifest}: `{key}` is {show(listed)}. In a COCO file it is a list of objects.")
    for number, entry in enumerate(listed, 1):
        for name in required:
            if not isinstance(entry, dict) or entry.get(name) is None:
                raise ManifestError(f"{manifest}: entry {number} of `{key}` has no `{name}`: {show(entry)}. Add it.")
    return listed


def image_table(document: dict[str, Any], manifest: str, root: str) -> Table:
    """Returns a row for each entry of `images`: its `path`, `height`, `width` and list of `annotations`."""
    images = entries(document, "images", manifest, "id")
    by_image = collections.defaultdict(list)
    for annotation in entries(document, "annotations", manifest, "image_id"):
        by_image[key_of(annotation["image_id"])].append(annotation)
    keys = [key_of(image["id"]) for image in images]
    if strays := set(by_image).difference(keys):
        logger.warning("%s: the annotations of %d images that it does not list are ignored.", manifest, len(strays))
    cells = {
        "path": objects(_file_name(image) for image in images),
        "height": objects(image.get("height") for image in images),
        "width": objects(image.get("width") for image in images),
        "annotations": objects(by_image.get(key, []) for key in keys),
    }
    if keep.wanted():
        keys_used = dict.fromkeys(key for image in images for key in image if key != "id")
        cells = {column_name(key): objects(image.get(key) for image in images) for key in keys_used} | cells
    table = Table(manifest, root, cells, np.arange(1, len(images) + 1))
    uses = collections.Counter(keys)
    cause, remedy = "another image has the id {} too.", "Give each image its own id."
    table.reject(np.array([uses[key] > 1 for key in keys], bool), "bad_annotation", cause, remedy, objects(keys))
    return table


def _file_name(image: dict[str, Any]) -> Any:
    """LVIS gives only a URL, which ends in the set's folder and the file."""
    return image.get("file_name") or "/".join(str(image.get("coco_url") or "").split("/")[-2:])


def find_images(table: Table, *, root_given: bool) -> None:
    """Moves the table's root to where COCO's and RefCOCO's usual layouts keep the pictures, if they are there."""
    paths = [table.cells["path"][row] for row in filenames.sample_rows(len(table))]
    paths = [path for path in paths if isinstance(path, str) and path]
    stem = os.path.splitext(os.path.basename(table.manifest))[0]
    sets = [*_SET_NAME.findall(" ".join([*paths[:1], stem])), stem.rpartition("_")[2]]
    inner = ["", *sets, *(f"images/{name}" for name in sets), "images", f"images/mscoco/images/{sets[0]}"]
    for base in [table.root] if root_given else ancestors(table.root):
        for folder in dict.fromkeys(storage.join(base, name) if name else base for name in inner):
            if any(filenames.is_present(folder, path, [""]) for path in paths):
                table.root = folder
                return


def ancestors(folder: str) -> Iterator[str]:
    """Gives a folder and the two above it, short of leaving a bucket."""
    yield folder
    folder = folder if storage.is_remote(folder) else os.path.abspath(folder)
    for _ in range(2):
        folder = storage.parent(folder)
        if folder.endswith(":"):
            return
        yield folder


def _is_numbers(values: Any) -> bool:
    try:
        return isinstance(values, list | tuple) and math.isfinite(sum(values))
    except (TypeError, OverflowError):
        return False


def checked_box(box: Any) -> list[float]:
    """Returns a COCO box, [x, y, width, height], or raises RowError."""
    if not _is_numbers(box) or len(box) != 4 or min(box[2:]) < 0:
        raise RowError("bad_annotation", f"a `bbox` is {show(box)}.", "Write it as [x, y, width, height].")
    return list(box)


def checked_segmentation(segmentation: Any) -> Any:
    """Returns polygons, an RLE or a list of RLEs as they are, and [] for none. Raises RowError for anything else."""
    if not segmentation:
        return []
    for part in segmentation if isinstance(segmentation, list) else [segmentation]:
        if isinstance(part, dict):
            counts, size = part.get("counts"), part.get("size")
            good = (isinstance(counts, str) or _is_numbers(counts)) and _is_numbers(size) and len(part["size"]) == 2
        else:
            good = _is_numbers(part) and len(part) % 2 == 0
        if not good:
            remedy = 'Write polygons, [[x0, y0, x1, y1, ...]], or an RLE, {"size": [height, width], "counts": ...}.'
            raise RowError("bad_annotation", f"a `segmentation` is {show(segmentation)}.", remedy)
    return segmentation


def compact_json(value: Any) -> str:
    """Returns the text of a ragged column's cell."""
    return json.dumps(value, separators=(",", ":"))


def _category_name(category: dict[str, Any]) -> str:
    return unicodedata.normalize("NFC", str(category.get("name") or category["id"]).strip())


@dataclasses.dataclass
class _Categories:
    """The label and name of each category id."""

    classes: Classes | None = None
    labels: dict[str, int | None] = dataclasses.field(default_factory=dict)
    names: dict[str, str] = dataclasses.field(default_factory=dict)

    def read(self, categories: Sequence[dict[str, Any]], manifest: str) -> None:
        self.names = {key_of(entry["id"]): _category_name(entry) for entry in categories}
        if len(self.names) < len(categories) or not all(re.fullmatch("[0-9]{1,18}", key) for key in self.names):
            raise ManifestError(f"{manifest}: its category ids are not distinct whole numbers. Correct `categories`.")
        keys = sorted(self.names, key=int)
        if self.classes:
            self.labels = {key: self.classes.find(self.names[key]) for key in keys}
        else:
            self.labels = {key: rank for rank, key in enumerate(keys)}
            self.classes = Classes(tuple(self.names[key] for key in keys), None)

    def label(self, key: str) -> int:
        if key not in self.labels:
            cause = f"an object has the `category_id` {key}, which is not in `categories`."
            raise RowError("bad_label", cause, "Add the category, or correct the id.")
        if (label := self.labels[key]) is None:
            remedy = suggest(self.names[key], self.classes.names if self.classes else ())
            raise RowError("bad_label", f"the category {show(self.names[key])} is not in the class list.", remedy)
        return label


@with_saved_settings
def read_instances(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
) -> Rows:
    """Reads a COCO instances file: a row for each image, with objects or not.

    Args:
        manifest: The COCO file. A general format, such as a folder, gives images without objects, for inference.
        split: The split to keep, if the manifest has splits. A COCO file has none.
        root: The folder of the images. By default it is looked for where COCO's layout has it.
        labels: A class list that numbers the categories by name. By default a label is its category id's rank.
        columns: The manifest's names for them.

    Returns:
        `id`, `path`; `height`, `width` (int64, -1 if absent); `objects`, a JSON list of objects with `bbox`
        [x, y, width, height], `label`, `category_id`, `iscrowd` and `segmentation` ([] if absent).
    """
    categories = _Categories(None if labels is None else read_classes(labels))

    def read_document(document: Any, name: str, folder: str) -> Table:
        if not is_coco(document):
            return documents.read_document(document, name, folder)
        categories.read(entries(document, "categories", name, "id"), name)
        images = image_table(document, name, folder)
        find_images(images, root_given=root is not None)
        return images

    def describe(annotation: dict[str, Any]) -> dict[str, Any]:
        if "bbox" not in annotation:
            cause = f"an annotation has no `bbox`: {show(annotation)}."
            raise RowError("bad_annotation", cause, "Use COCO's instances file, or add the box.")
        key, crowd = key_of(annotation.get("category_id")), key_of(annotation.get("iscrowd") or 0).lower()
        if crowd not in ("0", "1", "true", "false"):
            raise RowError("bad_annotation", f"an `iscrowd` is {show(crowd)}.", "Write 0 or 1.")
        return {
            "bbox": checked_box(annotation["bbox"]),
            "label": categories.label(key),
            "category_id": int(key),
            "iscrowd": int(crowd in ("1", "true")),
            "segmentation": checked_segmentation(annotation.get("segmentation")),
        }

    table = open_table(manifest, root, headings=_COLUMNS, columns=columns, media="images", read_document=read_document)
    if not table.layout.has_header and not columns:
        table.name_columns("path")
    table.map_columns(_COLUMNS, columns)
    table.check_columns(_COLUMNS, columns, required=["path"])
    if not categories.names and any(name in table for name in ("objects", "bbox", "boxes")):
        raise ManifestError(f"{table.manifest}: has boxes, but is no COCO instances file. Convert it to one.")
    table = table.select(split)
    paths = table.paths()
    values = {
        "id": table.ids(paths),
        "path": paths,
        "height": table.counts("height"),
        "width": table.counts("width"),
        "objects": table.map(lambda found: compact_json([*map(describe, found or [])]), table.raw("annotations")),
    }
    return table.rows(values, **class_fields(categories.classes))
