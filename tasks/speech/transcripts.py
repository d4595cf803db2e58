"""Lists of audio with transcripts, NeMo's and Common Voice's among them."""

import numpy as np

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.sources import filenames
from mmpre.sources.column_use import likely_column
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.labels import Labels
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table

_COLUMNS = ("path", "id", "split", "text", "language", "start_seconds", "end_seconds")
_TIMES = ("offset", "duration")
_OTHER_NAMES = {
    "path": ("audio_filepath",),
    "text": ("sentence", "transcript", "transcription"),
    "language": ("locale", "lang", "source_lang"),
}


@with_saved_settings
def read_transcripts(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
) -> Rows:
    """Reads one split of a list or tars of audio or video files with what is said in them.

    Args:
        manifest: A general format with `path` and `text`, and optionally `language`, `start_seconds` and `end_seconds`.
            NeMo's `audio_filepath`, `offset` and `duration` and Common Voice's `sentence` and `locale` are understood,
            as are `transcript` and `transcription`. Only training needs the text.
        split: The split to keep, if the manifest has a `split` column.
        root: What relative paths are joined to; by default the manifest's folder, or Common Voice's `clips` in it.
        labels: Refused, as there are no classes.
        columns: The manifest's names for the columns, such as {"text": "normalized_text"}.

    Returns:
        `id`, `path`; `start_seconds`, `end_seconds` (float64, NaN if absent); `transcript_text` ("" if absent);
        `transcript_seconds`, the length of the time range that it is for; and with that column, `spoken_language`.
    """
    if labels is not None:
        raise ConfigError("Transcripts have no classes. Leave out `labels`.")
    known = (*_COLUMNS, *_TIMES)
    headings = (*known, *(other for others in _OTHER_NAMES.values() for other in others))
    table = open_table(manifest, root, headings=headings, columns=columns, media="audio")
    if not table.layout.has_header and not any((columns or {}).values()):
        table.name_columns(*("path", "text")[: len(table.cells)])
    is_nemo = "audio_filepath" in table
    if root is None and "client_id" in table and "path" in table:
        _find_clips(table)
    for name, others in _OTHER_NAMES.items():
        if name not in table and (other := next((each for each in others if each in table), None)):
            columns = {name: other, **(columns or {})}
    table.map_columns(known, columns)
    needs_text = canonical_split(split) == "train" and table.layout.needs_targets
    table.check_columns(_COLUMNS, columns, required=["path", "text"] if needs_text else ["path"], also=_TIMES)
    if "text" not in table and "text" not in (columns or {}):
        _warn_of_prose(table)
    table = table.select(split)
    paths, times = table.paths(), _time_range(table, is_nemo)
    values = {"id": table.ids(paths), "path": paths, **times, "transcript_text": table.text("text")}
    values["transcript_seconds"] = times["end_seconds"] - np.nan_to_num(times["start_seconds"])
    return table.rows(values | ({"spoken_language": table.text("language")} if "language" in table else {}))


def _find_clips(table: Table) -> None:
    """Common Voice's lists name files in the folder `clips`. Their `segment` is a subset's name, not a time."""
    folder = storage.join(table.root, "clips")
    paths = [table.cells["path"][row] for row in filenames.sample_rows(len(table))]
    if any(isinstance(path, str) and path and filenames.is_present(folder, path) for path in paths):
        table.root = folder
    table.use.read.add("segment")


def _warn_of_prose(table: Table) -> None:
    name = likely_column(table.cells, "text", table.use.known)
    if name in table and any(isinstance(cell, str) and " " in cell for cell in table.cells[name][:100]):
        mapping = {**table.use.mapping, "text": name}
        table.use.ignore(name, f"To use it as 'text', set the reader's `columns` to {mapping!r}.")


def _time_range(table: Table, is_nemo: bool) -> dict[str, np.ndarray]:
    """Outside NeMo's lists, a `duration` without a start only describes the file, in who knows what unit."""
    times = table.time_range()
    start, end, offset = times["start_seconds"], times["end_seconds"], table.numbers("offset")
    cause = "the row has an `offset` of {} s, but a `start_seconds` of {}."
    table.reject(np.abs(offset - start) > 0, "bad_range", cause, "Keep only one of them.", offset, start)
    table.reject(offset < 0, "bad_range", "the `offset` is {} s.", "Times count from 0.", offset)
    start = np.where(np.isnan(start), offset, start)
    if "duration" in table and (is_nemo or "offset" in table or "start_seconds" in table):
        duration = table.numbers("duration")
        table.reject(duration < 0, "bad_range", "the `duration` is {} s.", "Write a length in seconds.", duration)
        end = np.where(np.isnan(end) & (duration > 0), np.nan_to_num(start) + duration, end)  # NeMo's 0 means all.
    elif "duration" in table:
        table.use.ignore("duration")
    return {"start_seconds": start, "end_seconds": end}
