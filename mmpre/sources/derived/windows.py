"""Turns each long video or recording into rows of so many seconds."""

import concurrent.futures
import contextvars
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from mmpre.errors import ConfigError, MediaError
from mmpre.sources import arrays
from mmpre.sources.problems import logger
from mmpre.sources.rows import Locate, Rows

_THREADS = 16  # They mostly wait, for a disk or a bucket.
_SLACK_SECONDS = 1e-3  # Headers round to milliseconds.
_MAX_ROWS = 100_000_000


@dataclasses.dataclass(frozen=True)
class Windows:
    """Windows of `seconds` that start every `stride_seconds`."""

    seconds: float
    stride_seconds: float

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if isinstance(value, bool) or not isinstance(value, int | float) or not _SLACK_SECONDS <= value < math.inf:
                raise ConfigError(f"recipe.window_{name} must be a number of at least 0.001, not {value!r}.")

    def cut(self, rows: Rows, template: str) -> Rows:
        """Returns a row for each whole window in each row's time range, with the id `ID@START-END`.

        A row stays as it is if it is shorter than one window, or if its file cannot be read: it is then one bad row.

        Args:
            rows: With times.
            template: The names of the frames in a folder, or "" if the files are read for their audio alone.
        """
        if "path" not in rows.media or not {"start_seconds", "end_seconds"} <= {*rows.schema.names}:
            raise ConfigError("recipe.window_seconds is set, but the recipe's rows are not clips. Leave it out.")
        starts, ends = (arrays.to_numpy(rows.table[name].combine_chunks()) for name in ("start_seconds", "end_seconds"))
        firsts, lasts = np.nan_to_num(starts), ends.copy()
        unknown = np.flatnonzero(np.isnan(ends)).tolist()
        lasts[unknown] = _durations(rows, unknown, template)
        whole = np.floor((lasts - firsts - self.seconds + _SLACK_SECONDS) / self.stride_seconds) + 1
        is_cut = whole > 0
        if (total := whole[is_cut].sum()) > _MAX_ROWS:
            raise ConfigError(f"{rows.manifest}: would have {total:,.0f} windows. Raise recipe.window_stride_seconds.")
        counts = np.where(is_cut, whole, 1).astype(np.int64)
        origins = np.repeat(np.arange(len(rows)), counts)
        places = np.arange(len(origins)) - np.repeat(np.cumsum(counts) - counts, counts)
        is_window = is_cut[origins]
        begins = np.round(firsts[origins] + places * self.stride_seconds, 6)
        stops = np.round(begins + self.seconds, 6)
        ids = arrays.to_numpy(rows.table["id"])[origins]
        ids[is_window] += _suffixes(begins[is_window], stops[is_window])
        changed = {
            "id": ids,
            "start_seconds": np.where(is_window, begins, starts[origins]),
            "end_seconds": np.where(is_window, stops, ends[origins]),
        }
        if "frame_count" in rows.schema.names:  # It counts the whole folder.
            changed["frame_count"] = np.where(is_window, -1, arrays.to_numpy(rows.table["frame_count"])[origins])
        table = rows.table.take(arrays.from_numpy(origins))
        for name, values in changed.items():
            table = table.set_column(table.column_names.index(name), name, arrays.from_numpy(values))
        logger.info("%s: its %d rows are cut into %d.", rows.manifest, len(rows), len(origins))
        locate = rows.locate and functools.partial(_locate, rows.locate, origins)
        return dataclasses.replace(rows, table=table, lines=rows.lines[origins], locate=locate, known_fingerprint="")


def _locate(locate: Locate, origins: np.ndarray, row: int, place: int, path: str) -> str:
    return locate(int(origins[row]), place, path)


def _suffixes(begins: np.ndarray, stops: np.ndarray) -> np.ndarray:
    pairs = zip(begins.tolist(), stops.tolist(), strict=True)
    return np.fromiter((f"@{begin:.12g}-{stop:.12g}" for begin, stop in pairs), object)


def _durations(rows: Rows, numbers: Sequence[int], template: str) -> list[float]:
    """Returns the length in seconds of each of these rows' files, or NaN. A file that several share is opened once."""
    from mmpre.media.durations import duration_seconds

    def probe(file: str, frames: int) -> float:
        try:
            return duration_seconds(file, template, frames if frames > 0 else None)
        except MediaError:
            return math.nan

    listed = arrays.to_numpy(rows.table["frame_count"]).tolist() if "frame_count" in rows.schema.names else None
    keys = [
        (next((file for name, file in rows.files(row) if name == "path"), ""), listed[row] if listed else -1)
        for row in numbers
    ]
    context, distinct = contextvars.copy_context(), list(dict.fromkeys(keys))
    with concurrent.futures.ThreadPoolExecutor(_THREADS) as pool:
        found = dict(zip(distinct, pool.map(lambda key: context.copy().run(probe, *key), distinct), strict=True))
    return [found[key] for key in keys]
