"""Lists of clips with sound: the general forms, and the VGGSound, AudioSet and LRS3 files of Synchformer.

- In a list of ids, each is a path without its suffix.
- In `vggsound.csv`, the clip is `{id}_{start ms}_{end ms}`. Classes are ranked after filtering.
- In `audioset.csv`, the parts unbalanced, balanced and eval are train, validation and test. The label is the first
  class.
- In a fixed-offset file, each row is an example. The sparse clean file keeps the rows with `is_sync` 1.

Dropping a clip that `offsets` lacks, or sampling its offset, gives a warning, as scores then differ from the published
ones.
"""

import os
import re
from collections.abc import Iterator, Sequence

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError, check_choice
from mmpre.sources import filenames
from mmpre.sources.cells import objects, split_name
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.formats.text import read_text, split_lines
from mmpre.sources.labels import Labels, class_fields, classes_for, label_ids
from mmpre.sources.problems import logger, raising_problems, show
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table
from mmpre.sources.webdataset.tar_rows import split_path

_OFFSET_COLUMNS = ("offset_sec", "vstart_sec", "oos_target")
_COLUMNS = ("path", "id", "label", "split", "start_seconds", "end_seconds", *_OFFSET_COLUMNS)
_HEADINGS = (*_COLUMNS, "v_start_sec", "video_id", "is_sync")
_FORMS = ("general", "vggsound", "audioset")

_VGGSOUND_CLIP_MS = 10_000
_AUDIOSET_SPLITS = {"unbalanced": "train", "balanced": "validation", "eval": "test"}
_AUDIOSET_FOLDERS = {
    "unbalanced": "unbalanced_train_segments",
    "balanced": "balanced_train_segments",
    "eval": "eval_segments",
}
_AUDIOSET_PART_ID = re.compile(r"(unbalanced|balanced|eval)/([\w-]{11}_[0-9]+_[0-9]+(?:\.mp4)?)")


@with_saved_settings
def read_av_clips(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    form: str | None = None,
    offsets: Path | Sequence[Path] = (),
    on_missing_offset: str = "raise",
    exclude: Path | Sequence[Path] = (),
    label_file: Path | None = None,
    sparse_classes: Path | None = None,
) -> Rows:
    """Reads one split of a list of clips with audio.

    Args:
        manifest: A general format, a list of clip ids, a fixed-offset file, `vggsound.csv` or `audioset.csv`.
        split: The split to keep, if the manifest has splits.
        root: What relative paths are joined to; by default the manifest's folder.
        labels: A class list, such as `audioset_labels.csv`. Without one, text labels are numbered in sorted order.
        columns: The manifest's names for them.
        form: "general", "vggsound" or "audioset". By default it is told from the content.
        offsets: Fixed-offset files, or folders of them, to join to the rows outside training.
        on_missing_offset: For a clip that `offsets` lacks: "raise"; "drop" it; or "draw" its offset from the seed.
        exclude: Filter lists of clip ids to drop, or folders of them.
        label_file: A manifest, such as `vggsound.csv`, that gives the labels of a list of ids.
        sparse_classes: A table of `class` and `is_sparse`. Only the classes marked "y" are kept, and numbered afresh.

    Returns:
        `id`, `path`; `label` (int64, -1 if absent); `start_seconds`, `end_seconds`, `offset_sec`, `vstart_sec` and
        `oos_target` (float64, NaN if absent).
    """
    if form is not None:
        check_choice("form", form, _FORMS)
    check_choice("on_missing_offset", on_missing_offset, ("raise", "drop", "draw"))
    dropped = _read_filters(exclude)
    table = _without(_open(manifest, root, columns, form), dropped)
    labelled = table
    if label_file is not None:
        with raising_problems():
            labelled = _without(_open(label_file), dropped)
            labelled.check_columns(_COLUMNS, None, required=["label"])
        label_of = dict(zip(_clip_ids(labelled), labelled.text("label"), strict=True))
        table.cells["label"] = objects(label_of.get(clip, "") for clip in _clip_ids(table))
        remedy = "Add it there, or delete the row."
        table.reject(table.cells["label"] == "", "bad_label", "the clip has no label in `label_file`.", remedy)
    if sparse_classes is not None:
        picked = _read_sparse_classes(sparse_classes)
        if "label" not in table:
            raise ManifestError(f"{table.manifest}: has no labels for `sparse_classes` to pick by. Set `label_file`.")
        table = _keep(table, [label in picked for label in table.text("label")], "is of a class in `sparse_classes`")
        labels = sorted(picked) if labels is None else labels
    classes = classes_for(labelled, labels)

    table = table.select(split)
    fixed = _offsets(table)
    if offsets and canonical_split(split) != "train":
        _join_offsets(table, fixed, _read_offsets(offsets))
        table, fixed = _settle_missing_offsets(table, fixed, on_missing_offset)
    paths = table.paths()
    values = {"id": table.ids(paths), "path": paths, "label": label_ids(table, classes)}
    return table.rows(values | table.time_range() | fixed, **class_fields(classes))


def _open(manifest: Path, root: Path | None = None, columns: ColumnMap | None = None, form: str | None = None) -> Table:
    """Returns any of this family's lists with the general column names."""
    table = open_table(manifest, root, headings=_HEADINGS, columns=columns)
    has_names = table.layout.has_header and "train_test_split" not in table  # VGGSound documents this header.
    form = form or ("general" if has_names or columns else _recognise(table))
    if form == "vggsound":
        _read_vggsound(table)
    elif form == "audioset":
        _read_audioset(table)
    elif not table.layout.has_header and not any((columns or {}).values()):
        table.name_columns(*["path", "label"][: len(table.cells)])
    table.map_columns(_COLUMNS, columns)
    if "v_start_sec" in table and "vstart_sec" not in table:
        table.cells["vstart_sec"] = table.cells.pop("v_start_sec")
    if "video_id" in table and "is_sync" in table and "path" not in table:
        table.cells["path"] = table.cells.pop("video_id")
        table = _keep(table, (_flags(table, "is_sync") == 1) | table.bad, "has `is_sync` 1")
    table.check_columns(_COLUMNS, columns, required=["path"])
    if "offset_sec" in table and any(map(_AUDIOSET_PART_ID.match, table.paths()[:100])):
        table.cells["path"] = objects(map(_audioset_folder, table.paths()))
    return table


def _recognise(table: Table) -> str:
    sample = [column[:100] for column in table.cells.values()]
    if len(sample) == 4 and any(map(split_name, sample[3])):
        return "vggsound"
    if len(sample) == 5 and any(re.split(r"[/\\]", cell)[0] in _AUDIOSET_SPLITS for cell in sample[0]):
        return "audioset"
    return "general"


def _milliseconds(table: Table, name: str) -> list[int]:
    seconds = table.numbers(name)
    wrong = ~((seconds >= 0) & (seconds < 1e9))
    table.reject(wrong, "bad_range", f"the clip's {name} is {{}}.", "Write it in seconds, from 0.", table.text(name))
    del table.cells[name]
    # Truncated, not rounded: the published files were named so.
    return (np.where(wrong, 0, seconds) * 1000).astype(np.int64).tolist()


def _read_vggsound(table: Table) -> None:
    table.name_columns("path", "start", "label", "split")
    clips = zip(table.paths(), _milliseconds(table, "start"), strict=True)
    table.cells["path"] = objects(f"{video}_{start}_{start + _VGGSOUND_CLIP_MS}" for video, start in clips)


def _read_audioset(table: Table) -> None:
    table.name_columns("path", "start", "end", "label", "phase")
    written = table.paths()
    parts = [path.partition("/") for path in written]
    unknown = np.array([part not in _AUDIOSET_SPLITS or not video for part, _, video in parts])
    table.reject(unknown, "bad_path", "the clip is {}.", "Begin it with unbalanced/, balanced/ or eval/.", written)
    clips = zip(parts, _milliseconds(table, "start"), _milliseconds(table, "end"), strict=True)
    table.cells["path"] = objects(
        f"{_AUDIOSET_FOLDERS.get(part, part)}/{video}_{start}_{end}" for (part, _, video), start, end in clips
    )
    table.cells["split"] = objects(_AUDIOSET_SPLITS.get(part, "") for part, _, _ in parts)
    table.cells["label"] = objects(classes.split(",")[0].strip("[]' ") for classes in table.text("label"))


def _audioset_folder(clip: str) -> str:
    """AudioSet's fixed-offset files name a clip's part, where its file lies in the part's folder."""
    match = _AUDIOSET_PART_ID.fullmatch(clip)
    return f"{_AUDIOSET_FOLDERS[match[1]]}/{match[2]}" if match else clip


def _clip_id(path: str) -> str:
    return _audioset_folder(filenames.without_suffix(path))


def _clip_ids(table: Table) -> list[str]:
    return [_clip_id(path) for path in table.paths()]


def _aliases(table: Table) -> Iterator[tuple[str, ...]]:
    """Gives the names by which a side file may know each row: its id, its path, its key in a tar, its bare name."""
    for given, clip in zip(table.text("id"), _clip_ids(table), strict=True):
        yield _clip_id(given) or clip, clip, split_path(clip)[1] or clip, clip.rpartition("/")[2]


def _keep(table: Table, keep: Sequence[bool] | np.ndarray, condition: str) -> Table:
    if not np.any(keep):
        raise ManifestError(f"{table.manifest}: no row {condition}. Check that the files belong together.")
    return table.where(np.asarray(keep))


def _without(table: Table, dropped: set[str]) -> Table:
    if not dropped:
        return table
    return _keep(table, [dropped.isdisjoint(aliases) for aliases in _aliases(table)], "is left by `exclude`")


def _files(given: Path | Sequence[Path], suffix: str) -> Iterator[str]:
    """Gives the files named, and those with `suffix` in the folders named."""
    for entry in [given] if isinstance(given, str | os.PathLike) else given:
        path = os.fspath(entry)
        if not storage.is_folder(path):
            yield path
            continue
        listed = [name for name in storage.list_folder(path) if name.endswith(suffix) and not name.startswith(".")]
        if not listed:
            raise ManifestError(f"{path}: holds no {suffix} files. Name the folder that does, or the files.")
        yield from (storage.join(path, name) for name in listed)


def _read_filters(exclude: Path | Sequence[Path]) -> set[str]:
    dropped = set()
    for path in _files(exclude or (), ".txt"):
        if any(line.strip() for line in split_lines(read_text(path), path)):  # Some published lists are empty.
            with raising_problems():
                dropped.update(_clip_ids(_open(path)))
    return dropped


def _read_sparse_classes(path: Path) -> set[str]:
    with raising_problems():
        table = open_table(path, headings=["class", "is_sparse"])
        if not table.layout.has_header:
            table.name_columns("class", "is_sparse")
        table.check_columns(["class", "is_sparse"], None, required=["class", "is_sparse"])
        marks = table.text("is_sparse")
        return {name for name, mark in zip(table.text("class"), marks, strict=True) if mark.lower() in ("y", "yes")}


def _flags(table: Table, name: str) -> np.ndarray:
    """Returns a column of 0 and 1, or true and false, as float64 with NaN for what is absent."""
    if name in table:
        table.cells[name] = objects({"true": "1", "false": "0"}.get(cell.lower(), cell) for cell in table.text(name))
    flags = table.numbers(name)
    wrong = (flags != 0) & (flags != 1) & ~np.isnan(flags)
    table.reject(wrong, "bad_offset", f"`{name}` is {{}}.", "Write 0 or 1.", flags)
    return flags


def _offsets(table: Table) -> dict[str, np.ndarray]:
    if ("offset_sec" in table) != ("vstart_sec" in table):
        raise ManifestError(f"{table.manifest}: has only one of the columns `offset_sec` and `vstart_sec`. Give both.")
    offset, start = table.numbers("offset_sec"), table.numbers("vstart_sec")
    cause = "the row gives only one of `offset_sec` and `vstart_sec`."
    table.reject(np.isnan(offset) != np.isnan(start), "bad_offset", cause, "Give both, or neither.")
    table.reject(start < 0, "bad_offset", "`vstart_sec` is {}.", "Times count from 0.", start)
    return {"offset_sec": offset, "vstart_sec": start, "oos_target": _flags(table, "oos_target")}


def _read_offsets(offsets: Path | Sequence[Path]) -> dict[str, np.ndarray]:
    """Returns offset, start and flag by clip id, merged over all the files."""
    merged: dict[str, np.ndarray] = {}
    places: dict[str, str] = {}
    for path in _files(offsets, ".csv"):
        with raising_problems():
            table = _open(path)
            table.check_columns(_COLUMNS, None, required=_OFFSET_COLUMNS[:2])
            values = np.stack(list(_offsets(table).values()), axis=1)
        for clip, row, line in zip(_clip_ids(table), values, table.lines, strict=True):
            if clip in merged and not np.array_equal(merged[clip], row, equal_nan=True):
                raise ManifestError(
                    f"{path}:{line}: the fixed offset of {show(clip)} conflicts with the one at {places[clip]}. "
                    "Keep one, or use the file as the manifest to get an example for each."
                )
            merged[clip], places[clip] = row, f"{path}:{line}"
    return merged


def _join_offsets(table: Table, fixed: dict[str, np.ndarray], by_clip: dict[str, np.ndarray]) -> None:
    """Fills `fixed` from `by_clip`."""
    absent = np.full(len(_OFFSET_COLUMNS), np.nan)
    joined = np.array([next((by_clip[name] for name in row if name in by_clip), absent) for row in _aliases(table)])
    own = np.stack(list(fixed.values()), axis=1)
    has_own, found, paths = ~np.isnan(own[:, 0]), ~np.isnan(joined[:, 0]), table.paths()
    differs = has_own & found & (own[:, :2] != joined[:, :2]).any(axis=1)
    table.reject(differs, "bad_offset", "the fixed offset of {} conflicts with that in `offsets`.", "Keep one.", paths)
    fixed.update(zip(_OFFSET_COLUMNS, np.where(np.isnan(own), joined, own).T.copy(), strict=True))


def _settle_missing_offsets(
    table: Table, fixed: dict[str, np.ndarray], choice: str
) -> tuple[Table, dict[str, np.ndarray]]:
    """Deals with the rows left without an offset. Unless the user chose so, scores would silently not compare."""
    missing, paths = np.isnan(fixed["offset_sec"]) & ~table.bad, table.paths()
    if choice == "raise":
        remedy = (
            "Add it, or bind read_av_clips.on_missing_offset to 'drop' to leave such clips out, or to 'draw' to give "
            "them random offsets."
        )
        table.reject(missing, "bad_offset", "{} has no fixed offset in `offsets`.", remedy, paths)
    elif missing.all():
        raise ManifestError(
            f"{table.manifest}: no row has an offset in `offsets`. Check that the files belong together."
        )
    elif missing.any():
        fate = "are left out" if choice == "drop" else "get random ones"
        message = "%s: %d of %d clips, such as %s, have no fixed offset in `offsets`, and %s."
        logger.warning(message, table.manifest, missing.sum(), len(table), show(paths[missing.argmax()]), fate)
        if choice == "drop":
            return table.where(~missing), {name: column[~missing] for name, column in fixed.items()}
    return table, fixed
