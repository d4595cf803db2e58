"""Images with a mask and sentences: RefCOCO's refs, the JSON prepared from them, or a general form."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import coco, filenames
from mmpre.sources.cells import as_path, as_text, objects
from mmpre.sources.columnar import hub_folders
from mmpre.sources.formats import documents, folders
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.formats.text import parse_json, read_text
from mmpre.sources.labels import Labels, class_fields, classes_for, label_ids
from mmpre.sources.problems import EmptySplitError, RowError, show
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.saved_settings import relative_path, with_saved_settings
from mmpre.sources.table import ColumnMap, Table

_COLUMNS = ("path", "id", "split", "mask", "segmentation", "sentence", "label", "height", "width", "bbox")
_PREPARED = {"img_name": "path", "segment_id": "id", "cat": "label"}


@with_saved_settings
def read_referring(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    test_split: str = "test",
    instances: Path | None = None,
    masks: Path | None = None,
) -> Rows:
    """Reads one split of a referring segmentation data set.

    Args:
        manifest: RefCOCO's `refs(unc).p` or the like; a prepared JSON list; or a general format with `path`, `sentence`
            (one or a list), and `mask` (a file) or `segmentation` (as in COCO).
        split: The split to keep, if the manifest has splits.
        root: What relative paths are joined to; by default the manifest's folder, or where RefCOCO's layout has images.
        labels: A class list for a general format's text labels.
        columns: The manifest's names for them.
        test_split: Which rows the split "test" means: "testA", "testB", "testC", or "test" for all of them.
        instances: The COCO file that refs point into; by default `instances.json` beside them.
        masks: The folder of a prepared list's `<segment_id>.png`; by default it is looked for near the list.

    Returns:
        `id`, `path`; `mask` (a file, or ""); `segmentation` (JSON, or ""); `sentences` (a JSON list of at least one);
        `height`, `width`, `label` (int64, -1 if absent); `bbox` (JSON: [left, top, right, bottom], or []).
    """
    manifest = os.fspath(manifest)
    table = _open(manifest, root, columns)
    settings: dict[str, str] = {}
    if _is_refs(table) and "path" not in (columns or {}):
        settings["instances"] = os.fspath(instances or _find_instances(manifest))
        table = _select(table, split, test_split)
        _join_instances(table, settings["instances"])
        coco.find_images(table, root_given=root is not None)
    elif table.layout.unit != "sample" and "img_name" in table and "segment_id" in table:
        table.cells = {_PREPARED.get(name, name): cells for name, cells in table.cells.items()}
        coco.find_images(table, root_given=root is not None)
        settings["masks"] = os.fspath(masks or _find_masks(table))
        folder = relative_path(settings["masks"], table.root)
        table.cells["mask"] = objects(storage.join(folder, f"{number}.png") for number in table.text("id"))
    elif not table.layout.has_header and not columns:
        table.name_columns("path", "mask", "sentence")
    table.map_columns(_COLUMNS, columns)
    if "sentences" in table:
        pairs = zip(table.raw("sentence"), table.cells.pop("sentences"), strict=True)
        table.cells["sentence"] = objects(one or several for one, several in pairs)
    needs_mask = table.layout.needs_targets and "segmentation" not in table
    table.check_columns(_COLUMNS, columns, required=["path", "sentence", *(["mask"] if needs_mask else [])])
    classes = classes_for(table, labels)
    table = _select(table, split, test_split)
    return table.rows(
        _columns(table) | {"label": label_ids(table, classes)},
        media={"path": "image", "mask": "image"},
        **class_fields(classes, **settings),
    )


def prepare_refs(refs: Sequence[dict[str, Any]], instances: dict[str, Any], split: str) -> list[dict[str, Any]]:
    """Returns the refs of a split in the prepared form.

    Args:
        refs: RefCOCO's refs.
        instances: The COCO document that they point into.
        split: RefCOCO's name for a split, such as "val" or "testA".

    Returns:
        Objects with `segment_id`, `img_name`, `cat`, `bbox`, `sentences` and `sentences_num`, and also the `height`,
        `width` and `segmentation` from which the prepared form's mask is drawn.
    """
    prepare = _preparer(instances, "instances")
    return [prepare(ref) for ref in refs if _in_split(ref["split"], split)]


def _in_split(written: str, wanted: str) -> bool:
    """The split "testAB" is part of both "testA" and "testB"."""
    if wanted in ("testA", "testB", "testC"):
        return wanted[-1] in written.upper().removeprefix("TEST") and written.lower().startswith("test")
    return "test" in written if wanted == "test" else written == wanted


def _preparer(document: Any, path: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    if not coco.is_coco(document):
        raise ManifestError(f"{path}: is not a COCO file. Set the reader's `instances` to RefCOCO's instances.json.")
    images = {coco.key_of(entry["id"]): entry for entry in coco.entries(document, "images", path, "id", "file_name")}
    annotations = {coco.key_of(entry["id"]): entry for entry in coco.entries(document, "annotations", path, "id")}

    def prepare(ref: dict[str, Any]) -> dict[str, Any]:
        image, annotation = images.get(as_text(ref["image_id"])), annotations.get(as_text(ref["ann_id"]))
        if image is None or annotation is None:
            key = "image_id" if image is None else "ann_id"
            cause = f"the `{key}` {show(ref[key])} is not in {path}."
            raise RowError("bad_annotation", cause, "Use the instances file that came with the refs.")
        left, top, width, height = map(int, coco.checked_box(annotation.get("bbox")))
        category = as_text(ref.get("category_id"))
        listed = ref["sentences"] if isinstance(ref.get("sentences"), list | tuple) else []
        sentences = [
            {
                "idx": index,
                "sent_id": entry.get("sent_id") if isinstance(entry, dict) else None,
                "sent": _sentence(entry),
            }
            for index, entry in enumerate(listed)
        ]
        return {
            "segment_id": ref.get("ref_id"),
            "img_name": image["file_name"],
            "cat": int(coco.category_index([int(category) if category.isdecimal() else -1])[0]),
            "bbox": [left, top, left + width, top + height],
            "sentences": sentences,
            "sentences_num": len(sentences),
            "height": image.get("height"),
            "width": image.get("width"),
            "segmentation": annotation.get("segmentation"),
        }

    return prepare


def _open(manifest: str, root: Path | None, columns: ColumnMap | None) -> Table:
    is_plain_folder = storage.is_folder(manifest) and not hub_folders.holds_tables(manifest)
    if is_plain_folder and ((listed := folders.list_files(manifest, "images"))[0] or not listed[1]):
        raise ManifestError(
            f"{manifest}: is a folder, which gives no sentences. Name a file in it, such as refs(unc).p, or its tars."
        )
    headings = [*_COLUMNS, "sentences"]
    return open_table(manifest, root, headings=headings, columns=columns, media="images", read_document=_read_json)


def _is_refs(keys: Table) -> bool:
    return "ann_id" in keys and "image_id" in keys and "path" not in keys


def _read_json(document: Any, manifest: str, root: str) -> Table:
    if coco.is_coco(document):
        raise ManifestError(f"{manifest}: is a COCO file, which has no sentences. Name the refs, such as refs(unc).p.")
    return documents.read_document(document, manifest, root)


def _select(table: Table, split: str, test_split: str) -> Table:
    table = table.select(split)
    if canonical_split(split) != "test" or test_split == "test" or "split" not in table:
        return table
    written = table.text("split")
    keep = np.array([_in_split(name, test_split) for name in written])
    if not keep.any():
        raise EmptySplitError(
            f"{table.manifest}: has no rows in {test_split!r}, only in {show(sorted(set(written)))}. "
            "Set the reader's `test_split` to one of those."
        )
    return table.where(keep)


def _find_instances(manifest: str) -> str:
    found = filenames.first_present(storage.parent(manifest), ["instances.json"])
    if found is None:
        raise ManifestError(f"{manifest}: has no instances.json beside it. Set the reader's `instances` to that file.")
    return found


def _join_instances(table: Table, path: str) -> None:
    """Replaces the columns of refs with the general ones."""
    prepare = _preparer(parse_json(read_text(path), path), path)
    keys = list(table.cells)
    records = table.map(
        lambda *cells: prepare(dict(zip(keys, cells, strict=True))), *table.cells.values(), placeholder={}
    )
    table.cells = {"split": table.cells["split"]} if "split" in table else {}
    for key in (*_PREPARED, "sentences", "bbox", "height", "width", "segmentation"):
        table.cells[_PREPARED.get(key, key)] = objects(record.get(key) for record in records)


def _find_masks(table: Table) -> str:
    """CRIS keeps the masks of `anns/refcoco/val.json` in `masks/refcoco`."""
    folder = storage.parent(table.manifest)
    data_set = os.path.basename(folder if storage.is_remote(folder) else os.path.abspath(folder))
    files = [f"{number}.png" for number in table.text("id")[filenames.sample_rows(len(table))]]
    for base in [*coco.ancestors(folder), table.root]:
        for inner in (storage.join(base, f"masks/{data_set}"), storage.join(base, "masks"), base):
            if filenames.first_present(inner, files):
                return inner
    raise ManifestError(f"{table.manifest}: its masks, such as {files[0]}, are not near it. Set the reader's `masks`.")


def _sentence(entry: Any) -> str:
    return as_text(entry.get("sent", entry) if isinstance(entry, dict) else entry)


def _sentences(cell: Any) -> str:
    sentences = [text for text in map(_sentence, cell if isinstance(cell, list) else [cell]) if text]
    if not sentences:
        raise RowError("bad_text", "the row has no sentence.", "Add one, or delete the row.")
    return coco.compact_json(sentences)


def _corners(box: Any) -> str:
    return coco.compact_json(coco.checked_box(box) if box else [])


def _columns(table: Table) -> dict[str, np.ndarray]:
    paths = table.paths()
    mask = table.map(lambda cell: as_text(cell) and as_path(cell), table.raw("mask"))
    segmentation = table.map(
        lambda cell: coco.compact_json(coco.checked_segmentation(cell)) if cell else "",
        table.structured("segmentation"),
    )
    remedy = "Give it a `mask` file or a `segmentation`."
    if table.layout.needs_targets:
        table.reject((mask == "") & (segmentation == ""), "bad_annotation", "the row has no mask.", remedy)
    return {
        "id": table.ids(paths),
        "path": paths,
        "mask": mask,
        "segmentation": segmentation,
        "sentences": table.map(_sentences, table.structured("sentence", may_be_text=True)),
        "height": table.counts("height"),
        "width": table.counts("width"),
        "bbox": table.map(_corners, table.structured("bbox")),
    }
