"""A file of `tf.train.Example` or `SequenceExample` records, plain or gzipped, to a table."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmpre import limits, storage
from mmpre.media.video import frame_sequences
from mmpre.sources import keep
from mmpre.sources.cells import column_name
from mmpre.sources.columnar import media_tables
from mmpre.sources.columnar.arrow_cells import Features
from mmpre.sources.columnar.packs import Span
from mmpre.sources.formats.literals import parse_literal
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.problems import Problem, collect_problems, logger, report, show
from mmpre.sources.table import Table
from mmpre.sources.tfrecords import dmvr, record_index, tfds_files
from mmpre.sources.tfrecords.record_index import Index
from mmpre.sources.webdataset.tar_rows import Places

_NAME = re.compile(r"\.(tfrecords?|tfrec|tfr)([-.][0-9]+(-of-[0-9]+)?)?(\.gz|\.gzip)?$", re.IGNORECASE)
_TEXT_NAME = re.compile(r"\.([ct]sv|txt|json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_JSON_COLUMNS = ("segmentation", "bbox")  # An example has no nested lists, so they are stored as text.
_FILE_NAME_KEYS = ("image/filename", "video/filename", "audio/filename", "file_name", "filename")


def has_name(path: str) -> bool:
    """Says whether a file is named like a TFRecord."""
    return bool(_NAME.search(path))


def is_tfrecord(path: str) -> bool:
    """Says whether a file's name or its first bytes are a TFRecord's. Many have no suffix."""
    if has_name(path) or _TEXT_NAME.search(path):
        return has_name(path)
    try:
        size, _, is_folder = storage.status(path)
        return bool(size and not is_folder) and record_index.begins_with_record(path)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False


def matches(manifest: Manifest) -> bool:
    return not manifest.is_folder and is_tfrecord(manifest.name)


def read(manifest: Manifest) -> Table:
    """Returns a row for each record, numbered from 1."""
    schema = tfds_files.read_schema(storage.parent(manifest.name))
    return tabulate(manifest, record_index.read_index(manifest.name, schema.audio), schema.class_names)


def places_in(manifest: Manifest) -> Places:
    """Returns where a file's media lie, for another manifest that names them. Its bad records are not that one's."""
    with collect_problems():
        return read(manifest).places


def tabulate(manifest: Manifest, index: Index, class_names: Mapping[str, Sequence[str]]) -> Table:
    """Returns the table of an indexed file. `class_names` has those that a schema gives, by column."""
    if index.warning and manifest.media != "images":
        logger.warning("%s: %s", manifest.name, index.warning)
    keys = dict.fromkeys(key for record in index.records if isinstance(record, dict) for key in record)
    asked = {*(column_name(source) for _, source in manifest.mapped), *map(column_name, keep.wanted())}
    if (
        index.media.get(dmvr.FRAMES) == "frames"
        and manifest.media != "audio"
        and column_name(dmvr.SAMPLES) not in asked
    ):
        keys.pop(dmvr.SAMPLES, None)  # They are the frames' audio.
    records = [record if isinstance(record, dict) else {} for record in index.records]
    columns = {key: [record.get(key) for record in records] for key in keys}

    as_clips = manifest.media != "images"
    kinds = {"frames": "video" if as_clips else "image", "unknown": ""}
    media = {key: kinds.get(kind, kind) for key, kind in index.media.items() if key in columns}
    given = next((columns[key] for key in _FILE_NAME_KEYS if key in columns), [""] * len(records))
    for key in media:
        cells = zip(columns[key], index.tags, given, strict=True)
        columns[key] = [_spans(index, *each, as_clips=as_clips or media[key] != "image") for each in cells]
    taken = {*map(column_name, columns), *manifest.columns}
    for name, key in dmvr.COLUMNS.items():
        if key in columns and name in manifest.headings and name not in taken and column_name(key) not in asked:
            columns[name] = columns.pop(key)

    names = {key: list(names) for key, names in class_names.items() if key in map(column_name, columns)}
    table = media_tables.tabulate(manifest, columns, Features(names, media), "columnar")
    for name in table.cells.keys() & {*map(column_name, dmvr.DESCRIPTIVE)} - asked:
        table.use.ignore(name)
        del table.cells[name]
    for name in (name for name in _JSON_COLUMNS if name in manifest.headings):
        if (source := column_name(dict(manifest.mapped).get(name, name))) in table:
            table.cells[source] = table.map(_parsed, table.cells[source])
    for number, cause in enumerate(index.records, 1):
        if isinstance(cause, str):
            report(Problem(manifest.name, number, "", "bad_row", cause, "Download or write the file again."))
    good = np.array([isinstance(record, dict) for record in index.records], bool)
    main = column_name(dict(manifest.mapped).get("path", "path"))
    if media and main in table and "messages" not in manifest.headings:  # A conversation may be text alone.
        for row in np.flatnonzero(good & np.equal(table.cells[main], None)).tolist():  # type: ignore[call-overload]
            absent = " or ".join(show(key) for key in media if records[row].get(key) is None) or show(main)
            cause, remedy = f"the record has nothing under {absent}.", "Write its media there, or leave it out."
            report(Problem(manifest.name, row + 1, "", "bad_path", cause, remedy))
            good[row] = False
    return table.where(good)


def _parsed(cell: Any) -> Any:
    is_json = isinstance(cell, str) and cell.startswith(("[", "{"))
    return parse_literal(cell, limits.current().json_depth) if is_json else cell


def _spans(index: Index, cell: Any, tag: str, given: Any, *, as_clips: bool) -> Any:
    """Returns a cell of media as one Span, or if it is a list of images that are no clip, as a Span for each."""
    if not isinstance(cell, dict):
        return None
    given = given if isinstance(given, str) else ""
    if "range" in cell:
        start, size = cell["range"]
        return Span(index.data, start, size, tag, given)
    if as_clips:
        start, size = cell["directory"]
        return Span(index.path, start, size, tag, given, frame_sequences.PREFIX)
    frames = json.loads(storage.read_bytes(index.path, *cell["directory"]))["frames"]
    spans = [Span(index.data, start, size, tag, "") for start, size in frames]
    return spans[0] if len(spans) == 1 else spans
