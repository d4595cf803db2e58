"""Lists of labelled videos, audio files or images, and those of Something-Something, Kinetics and UCF101.

- Something-Something: the path is `id`, and the class is `template`.
- Kinetics: the id is `{youtube_id}_{time_start:06}_{time_end:06}`. A file is looked for under that name or the bare
  YouTube id, in the root or in folders by split and class.
- UCF101: labels count from 1, unless the list holds a 0. Test lists take their class from the folder.

A line such as `take 2 7` could be the file `take 2` or the folder `take`. The files on disk decide.
"""

import functools
import itertools
import os
import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import ConfigError, ManifestError, check_choice, suggest
from mmpre.sources import filenames
from mmpre.sources.cells import objects, whole_number
from mmpre.sources.derived.targets import read_labels
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.labels import Classes, Labels, class_fields, read_classes
from mmpre.sources.problems import logger
from mmpre.sources.rows import Rows
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table

_IMAGE_COLUMNS = ("path", "id", "label", "split")
_AUDIO_COLUMNS = (*_IMAGE_COLUMNS, "start_seconds", "end_seconds")
_COLUMNS = (*_AUDIO_COLUMNS, "frame_count")
_KINETICS_COLUMNS = ("youtube_id", "time_start", "time_end")
_PLURAL_LABELS = ("labels", "positive_labels")
_FORMS = ("general", "something_something", "kinetics", "ucf101")

_CLASS_FILES = {
    "something_something": ("labels.json", "something-something-v2-labels.json"),
    "ucf101": ("classInd.txt",),
}
_UCF_LIST = re.compile(r"(train|test)list[0-9]+\.txt", re.IGNORECASE)
_UCF_PATH = re.compile(r"\w+[/\\]v_\w+_g[0-9]+_c[0-9]+\.avi")
# How the usual download scripts lay out Kinetics. Either way, a file holds just the ten seconds.
_KINETICS_LAYOUTS = [
    folder + name
    for name in ("{youtube_id}_{time_start:06}_{time_end:06}", "{youtube_id}")
    for folder in ("", "{label}/", "{label_}/", "{split}/", "{split}/{label}/", "{split}/{label_}/")
]


@with_saved_settings
def read_clips(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    form: str | None = None,
    path_template: str | None = None,
    label_type: str = "single",
) -> Rows:
    """Reads one split of a list of videos or frame folders.

    Args:
        manifest: A general format, a `path label` or `folder count label` list, or a published list.
        split: The split to keep, if the manifest has a `split` column.
        root: What relative paths are joined to; by default the manifest's folder.
        labels: A class list: a file, or the names in order. Without one, text labels are numbered in sorted order.
        columns: The manifest's names for them.
        form: "general", "something_something", "kinetics" or "ucf101". By default it is told from the content.
        path_template: Makes each path from the row's columns, such as "{label}/{youtube_id}.mp4". `{label_}` has
            underscores for spaces.
        label_type: "single" for one class in each row, "multi" for several, or "real" for numbers to predict.

    Returns:
        `id`, `path`; `start_seconds`, `end_seconds` (float64, NaN if absent); `label`, `frame_count` (int64, -1 if
        absent).
    """
    if form is not None:
        check_choice("form", form, _FORMS)
    table = _open(manifest, root, columns, label_type, "clips", _COLUMNS, _KINETICS_COLUMNS)
    form = form or _recognise(table, labels)
    if labels is None and not table.layout.exact_paths:
        labels = filenames.first_present(storage.parent(table.manifest), _CLASS_FILES.get(form, ()))

    if form == "kinetics":
        path_template = _read_kinetics(table, path_template)
    elif path_template:
        table.cells["path"] = _fill_template(path_template, table)
    if form == "something_something":
        _read_something_something(table)
    table.check_columns(_COLUMNS, columns, required=["path"])
    if form == "ucf101":
        _read_ucf101(table, None if labels is None else read_classes(labels))

    # UCF101 orders its classes regardless of case, and a test list must agree with the numbers in a training list.
    table, values, classes = _labelled(table, split, labels, label_type, first_number=int(form == "ucf101"))
    values |= {"frame_count": table.counts("frame_count"), **table.time_range()}
    # Only a UCF101 list can look like another form once it has lost rows or its name.
    settled = form if form == "ucf101" or _has_ucf_paths(table) else None
    return table.rows(values, **class_fields(classes, form=settled, path_template=path_template))


@with_saved_settings
def read_audio_files(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    path_template: str | None = None,
    label_type: str = "single",
) -> Rows:
    """Reads a list, a folder or tars of audio files. `path_template` and `label_type` are as for `read_clips`.

    Returns:
        `id`, `path`; `start_seconds`, `end_seconds` (float64, NaN if absent); `label` (int64, -1 if absent).
    """
    table = _open_files(manifest, root, columns, path_template, label_type, "audio", _AUDIO_COLUMNS)
    table, values, classes = _labelled(table, split, labels, label_type)
    values |= table.time_range()
    return table.rows(values, **class_fields(classes, path_template=path_template))


@with_saved_settings
def read_images(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    path_template: str | None = None,
    label_type: str = "single",
) -> Rows:
    """Reads a list, a folder or tars of images. `path_template` and `label_type` are as for `read_clips`.

    Returns:
        `id`, `path`; `label` (int64, -1 if absent).
    """
    table = _open_files(manifest, root, columns, path_template, label_type, "images", _IMAGE_COLUMNS)
    table, values, classes = _labelled(table, split, labels, label_type)
    return table.rows(values, **class_fields(classes, path_template=path_template))


def _open(
    manifest: Path,
    root: Path | None,
    columns: ColumnMap | None,
    label_type: str,
    media: str,
    known: tuple[str, ...],
    headings: tuple[str, ...] = (),
) -> Table:
    table = open_table(manifest, root, headings=known + headings, columns=columns, media=media)
    if not table.layout.has_header and not any((columns or {}).values()):
        _name_list_columns(table, may_count="frame_count" in known)
    if label_type != "single" and "label" not in table and (plural := [x for x in _PLURAL_LABELS if x in table]):
        columns = {"label": plural[0], **(columns or {})}
    table.map_columns(known, columns)
    return table


def _open_files(
    manifest: Path,
    root: Path | None,
    columns: ColumnMap | None,
    path_template: str | None,
    label_type: str,
    media: str,
    known: tuple[str, ...],
) -> Table:
    table = _open(manifest, root, columns, label_type, media, known)
    if path_template:
        table.cells["path"] = _fill_template(path_template, table)
    table.check_columns(known, columns, required=["path"])
    return table


def _labelled(
    whole: Table, split: str, labels: Labels | None, label_type: str, *, first_number: int = 0
) -> tuple[Table, dict[str, Any], Classes | None]:
    """Returns the rows of a split; their `id`, `path` and `label`; and the classes."""
    table, label, classes = read_labels(whole, split, labels, label_type, first_number=first_number)
    paths = table.paths()
    return table, {"id": table.ids(paths), "path": paths, "label": label}, classes


def _name_list_columns(table: Table, *, may_count: bool) -> None:
    counted = may_count and len(table.cells) == 3 and any(map(whole_number, table.cells["2"][:100]))
    table.name_columns(*(["path", "frame_count", "label"] if counted else ["path", "label"][: len(table.cells)]))
    if "label" in table and all(map(filenames.is_media, table.cells["label"][:100])):
        raise ManifestError(
            f"{table.manifest}:{table.lines[0]}: has a file name where the label belongs. Add a header row that names "
            "the columns, and put paths that hold the separator in quotation marks."
        )


def _has_ucf_paths(table: Table) -> bool:
    return not table.layout.has_header and "path" in table and all(map(_UCF_PATH.fullmatch, table.cells["path"]))


def _recognise(table: Table, labels: Labels | None) -> str:
    if "path" not in table:
        if all(name in table for name in _KINETICS_COLUMNS):
            return "kinetics"
        return "something_something" if "template" in table or list(table.cells) == ["id"] else "general"
    official = not table.layout.has_header and bool(_UCF_LIST.fullmatch(os.path.basename(table.manifest)))
    if not official and not _has_ucf_paths(table):
        return "general"
    written = table.text("label")
    numbers = set(map(whole_number, set(written)))
    if 0 in numbers:  # Toolboxes rewrite these lists to count from 0.
        return "general"
    has_classes = labels is not None or filenames.first_present(storage.parent(table.manifest), _CLASS_FILES["ucf101"])
    if not (official or has_classes or "label" not in table or 101 in numbers):
        logger.warning(
            "%s: is read as a UCF101 list, whose labels count from 1. If they count from 0, set the reader's `form` "
            "to 'general'.",
            table.manifest,
        )
    return "ucf101"


def _read_ucf101(table: Table, classes: Classes | None) -> None:
    """Takes labels from the class folders where they are needed (test lists) or can be checked (a class list)."""
    folders = objects(os.path.basename(os.path.dirname(path)) for path in table.paths())
    if "label" not in table or (classes and all(classes.find(name) is not None for name in set(folders))):
        table.cells["label"] = folders


def _read_something_something(table: Table) -> None:
    """The class is the template; `label` is the template with its blanks filled in."""
    if "path" not in table and "id" in table:
        table.cells["path"] = table.cells["id"]
    if "template" in table:
        if "label" in table:
            table.use.ignore("label")
        table.cells["label"] = objects(text.replace("[", "").replace("]", "") for text in table.text("template"))


def _read_kinetics(table: Table, path_template: str | None) -> str:
    """Adds `id` and `path`. Returns the path template: the one given, or the usual layout that fits the files."""
    table.check_columns([*_COLUMNS, *_KINETICS_COLUMNS], None, required=_KINETICS_COLUMNS)
    table.paths("youtube_id")
    for name in _KINETICS_COLUMNS[1:]:
        table.reject(table.counts(name) < 0, "bad_range", f"`{name}` is empty.", "Write it in whole seconds.")
    if path_template is None:
        sample = table.where(np.isin(np.arange(len(table)), filenames.sample_rows(len(table))))
        fitting = (
            layout
            for layout in _KINETICS_LAYOUTS
            if all(field.rstrip("_") in table for field in _fields(layout))
            and any(filenames.is_present(table.root, path) for path in _fill_template(layout, sample))
        )
        path_template = next(fitting, _KINETICS_LAYOUTS[0])
    clips = _fill_template(_KINETICS_LAYOUTS[0], table)
    table.cells.setdefault("id", clips)
    table.cells["path"] = clips if path_template == _KINETICS_LAYOUTS[0] else _fill_template(path_template, table)
    del table.cells["time_start"], table.cells["time_end"]
    return path_template


def _fields(template: str) -> list[str]:
    return [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]


def _fill_template(template: str, table: Table) -> np.ndarray:
    """Returns the template filled in from each row. `{label_}` is `{label}` with underscores for spaces."""
    pieces: list[Iterable[str]] = []
    try:
        for literal, field, spec, _ in string.Formatter().parse(template):
            pieces.append(itertools.repeat(literal, len(table)))
            if field is None:
                continue
            if field.removesuffix("_") not in table:
                raise ValueError(f"it has no column {field!r}. {suggest(field, table.cells)}")
            cells = table.text(field.removesuffix("_"))
            written = functools.partial(_format_cell, spec=spec, underscores=field.endswith("_"))
            pieces.append(map(functools.cache(written), cells) if spec or field.endswith("_") else cells)
        return objects(map("".join, zip(*pieces, strict=True)))
    except ValueError as error:
        raise ConfigError(f"`path_template` {template!r} does not fit {table.manifest}: {error}") from None


def _format_cell(cell: str, *, spec: str | None, underscores: bool) -> str:
    """A format such as `:06` pads a number, and leaves other text alone."""
    whole = whole_number(cell) if spec else None
    text = cell if whole is None else format(whole, spec or "")
    return text.replace(" ", "_") if underscores else text
