"""The one shard writer behind export and cache, and its three ways to run: here, as one of several parts, or on Beam.

Nothing is locked. Every way writes the same bytes for a shard and commits them atomically, so workers that overlap or
are retried do no harm, and whoever finds all the shards committed marks the set complete.
"""

import contextlib
import dataclasses
import json
import logging
import os
import re
import shutil
import sys
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Protocol

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mmpre import storage
from mmpre.errors import ConfigError, DataError, StorageError
from mmpre.jobs.requests import Request
from mmpre.jobs.write import beam
from mmpre.pipeline.bad_rows import Monitor, as_error
from mmpre.records.shards import Index, Record, ShardSet, write_text

_ABANDONED_SECONDS = 600
_logger = logging.getLogger("mmpre")


class Job(Protocol):
    """What differs between an export and a cache. It must survive pickling."""

    @property
    def request(self) -> Request: ...

    def plan(self, out: str) -> ShardSet:
        """Returns the set that it would write into `out`."""

    def earlier_facts(self) -> Mapping[str, str] | None:
        """Returns the facts that release 0.1 would have stored for the same set, if those may differ."""

    def record_bytes(self) -> int | None:
        """Returns the size of a record, if that is known beforehand."""

    def records(self, numbers: Sequence[range]) -> Generator[Record, None, None]:
        """Yields these records in order, bad rows included, using every core."""

    def side_files(self, shards: ShardSet) -> dict[str, str]:
        """Returns the text of the small files that complete the set, by name, in the order in which to write them."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What a run did. `missing` counts the shards that other parts have yet to write; `skipped` is known only at 0."""

    shards: ShardSet
    written: int
    missing: int
    skipped: int


def run(
    job: Job,
    out: str,
    *,
    shard_records: int | None = None,
    overwrite: bool = False,
    part: tuple[int, int] = (0, 1),
    pipeline_options: Sequence[str] | None = None,
) -> Outcome:
    """Writes those shards that are not there yet, are damaged, or skipped a row that can now be read.

    Args:
        job: What to write.
        out: The folder, local or in a bucket.
        shard_records: Records per shard. By default that of the set being continued, or else the job's choice.
        overwrite: Whether to write every shard afresh, and replace a different set in the folder.
        part: (i, n) writes only every n-th shard, from the i-th.
        pipeline_options: Flags for Apache Beam, which then runs the work.
    """
    if shard_records is not None and shard_records < 1:
        raise ConfigError(f"A shard needs at least one record, not {shard_records}.")
    if pipeline_options is not None:
        beam.check_options(pipeline_options)
    shards = _claim(job, storage.absolute(out), shard_records, overwrite)
    own = range(part[0], len(shards), part[1])
    for shard in own if overwrite else ():  # Only its own, so that parts do not undo each other's work.
        _withdraw(shards, shard)
    if pipeline_options is not None:
        before = _index_versions(shards, own)
        beam.run(_write_if_needed, job, shards, own, pipeline_options)
        written = len(_index_versions(shards, own) - before)
    else:
        pending = shards_to_write(job, shards, own)
        _check_space(job, shards, pending)
        with _progress(shards, own, pending) as bar:
            write_shards(job, shards, pending, bar)
        written = len(pending)
    return Outcome(shards, written, *_complete(job, shards, own))


def shards_to_write(job: Job, shards: ShardSet, among: Sequence[int]) -> list[int]:
    """Returns those shards that are absent, damaged or can be bettered, and stops the set passing for complete."""
    pending, bad_rows = set(), dict[int, int]()
    for shard in among:
        try:
            entries = _entries(shards, shard, shards.verify(shard))
            bad_rows |= {number: count for number, entry in entries if (count := _count_bad(entry))}
        except DataError as error:
            if storage.exists(shards.marker_path):
                _logger.warning("Rebuilding %s", str(error).partition(". Run ")[0])
            _withdraw(shards, shard)
            pending.add(shard)
    # The root may have been wrong, or a disk not mounted. Trying only the bad rows again costs little.
    if bad_rows:
        with contextlib.closing(job.records([range(number, number + 1) for number in bad_rows])) as records:
            for number, record in zip(bad_rows, records, strict=True):
                if (
                    _count_bad(record.entry) < bad_rows[number]
                    and (shard := number // shards.shard_records) not in pending
                ):
                    _logger.warning("Rebuilding %s: a row that it skipped can now be read", shards.path(shard))
                    _withdraw(shards, shard)
                    pending.add(shard)
    return sorted(pending)


def _entries(shards: ShardSet, shard: int, index: Index) -> Iterator[tuple[int, Mapping[str, Any]]]:
    """Yields each record's number, and what its entry says of bad rows."""
    keys = index.keys() & {"error", "rows"}
    return ((number, {key: index[key][place] for key in keys}) for place, number in enumerate(shards.numbers(shard)))


def _outcomes(entry: Mapping[str, Any], row: int) -> Sequence[tuple[int, str]]:
    """Returns a record's row with its cause, which is "" if it is good; or each of its rows, if it is packed."""
    return entry["rows"] if "rows" in entry else [(row, entry["error"])]


def _count_bad(entry: Mapping[str, Any]) -> int:
    return sum(bool(cause) for _, cause in _outcomes(entry, 0))


def _write_if_needed(job: Job, shards: ShardSet, shard: int) -> None:
    write_shards(job, shards, shards_to_write(job, shards, [shard]))


def _withdraw(shards: ShardSet, shard: int) -> None:
    storage.remove(shards.marker_path)
    storage.remove(shards.index_path(shard))


def _index_versions(shards: ShardSet, among: Sequence[int]) -> set[tuple[int, str]]:
    return {(shard, storage.status(shards.index_path(shard)).version) for shard in _committed(shards) & {*among}}


def _committed(shards: ShardSet) -> set[int]:
    present = set(storage.list_folder(shards.folder))
    return {shard for shard in range(len(shards)) if os.path.basename(shards.index_path(shard)) in present}


def write_shards(job: Job, shards: ShardSet, pending: Sequence[int], bar: Any = None) -> None:
    """Writes and commits these shards in turn, while the next one's records are already being made."""
    rows, recipe = job.request.member.rows, job.request.member.recipe
    monitor = Monitor(job.request.on_error, recipe.split, recipe.tolerance)

    def watched(numbers: range, records: Iterator[Record]) -> Iterator[Record]:
        for number in numbers:
            record = next(records)
            for row, cause in _outcomes(record.entry, number % len(rows)):
                monitor.observe(rows, row, cause)
            yield record
            if bar is not None:
                bar.update()

    if not pending:
        return
    try:
        with contextlib.closing(job.records([shards.numbers(shard) for shard in pending])) as records:
            for shard in pending:
                shards.write(shard, watched(shards.numbers(shard), records))
    except OSError:
        # A writer that overlaps with this one may have completed the set, and cleared this one's partial file away.
        if not (storage.exists(shards.marker_path) and _committed(shards) >= {*pending}):
            raise


def _claim(job: Job, out: str, shard_records: int | None, overwrite: bool) -> ShardSet:
    """Returns the set to write, once the folder describes it and holds nothing of another."""
    if storage.exists(out) and not storage.is_folder(out):
        raise ConfigError(f"{out} is a file. Name a folder to write into.")
    planned = job.plan(out)
    try:
        stored = ShardSet.open(planned.folder, planned.kind, planned.split)
    except DataError:
        if not overwrite:
            raise
        stored = None
    if stored and not overwrite and planned.facts != stored.facts == job.earlier_facts():
        _logger.warning(
            "%s is from a release that recorded neither the content of tokenizers nor the defaults of your own steps. "
            "If those have changed, pass --overwrite.",
            stored.folder,
        )
        planned = dataclasses.replace(planned, facts=stored.facts)
    differences = stored.differences(planned.facts) if stored else []
    if stored and shard_records not in (None, stored.shard_records):
        differences.append(f"the shard size was {stored.shard_records} and is now {shard_records}")
    # The root is no part of a set's identity, so that the data can be moved; but another root may hold other files.
    moved = stored is not None and stored.details["root"] != planned.details["root"]
    if stored and not differences and not (moved and overwrite):
        if moved:
            _logger.warning(
                "%s was written from the root %s, not %s. Its good rows are kept; if these are other files, pass "
                "--overwrite.",
                *(stored.folder, stored.details["root"], planned.details["root"]),
            )
        _remove_abandoned(stored.folder)
        return dataclasses.replace(planned, shard_records=stored.shard_records)
    planned = dataclasses.replace(planned, shard_records=shard_records or planned.shard_records)
    old_files = _files_of(job, planned)
    if not overwrite and stored:
        raise ConfigError(
            f"{planned.folder} holds a different {planned.kind}: {'; '.join(differences[:4])}. "
            "Choose another folder, or pass --overwrite to replace it."
        )
    # Another part may have described the same set, and committed a shard, since the look above.
    if old_files and _is_described(planned):
        return planned
    if old_files and not overwrite:
        raise ConfigError(f"{old_files[0]} is in the way. Choose another folder, or pass --overwrite to replace it.")
    for path in old_files:
        storage.remove(path)
    planned.describe()
    return planned


def _is_described(planned: ShardSet) -> bool:
    with contextlib.suppress(DataError):
        stored = ShardSet.open(planned.folder, planned.kind, planned.split)
        if stored and stored.fingerprint == planned.fingerprint:
            return bool(stored.details["root"] == planned.details["root"])
    return False


def _files_of(job: Job, shards: ShardSet) -> list[str]:
    """Returns the files that any set of this kind would own in the folder, its marker first. All else is the user's."""
    split = r"(train|validation|test)" if shards.kind == "export" else shards.split
    pattern = re.compile(rf"{split}(\.tfrecord|\.index)?-\d+-of-\d+(\.tar|\.json\.gz)?")
    side_names = {*job.side_files(shards), _skipped_name(shards)} - {"COMPLETED"}
    names = storage.list_folder(shards.folder) if storage.is_folder(shards.folder) else []
    paths = [storage.join(shards.folder, name) for name in names if pattern.fullmatch(name) or name in side_names]
    return [shards.marker_path, *paths] if storage.exists(shards.marker_path) else paths


def _remove_abandoned(folder: str) -> None:
    """Removes the partial files that a kill left, but none that a running part may still be writing."""
    for path in storage.partial_files(folder):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - os.path.getmtime(path) > _ABANDONED_SECONDS:
                storage.remove(path)


def _check_space(job: Job, shards: ShardSet, pending: Sequence[int]) -> None:
    if not pending or (size := job.record_bytes()) is None:
        return
    count = sum(len(shards.numbers(shard)) for shard in pending)
    _logger.info("Writing %s examples of %s: %s in all.", f"{count:,}", _bytes(size), _bytes(size * count))
    if not storage.is_remote(shards.folder) and size * count > (free := shutil.disk_usage(shards.folder).free):
        raise StorageError(
            f"{shards.folder}: it needs {_bytes(size * count)}, but the disk has {_bytes(free)} free. Write elsewhere, "
            "pass --compact, or use `mmpre cache`, which is far smaller."
        )


def _bytes(count: int) -> str:
    return tqdm.format_sizeof(count, "B")


@contextlib.contextmanager
def _progress(shards: ShardSet, own: Sequence[int], pending: Sequence[int]) -> Iterator[tqdm]:
    total, left = (sum(len(shards.numbers(shard)) for shard in group) for group in (own, pending))
    interval = 0.2 if sys.stderr.isatty() else 10  # A log file needs few lines.
    options = {"desc": shards.kind, "unit": " rows", "mininterval": interval, "disable": not left}
    with tqdm(total=total, initial=total - left, **options) as bar, logging_redirect_tqdm([_logger]):
        yield bar


def _skipped_name(shards: ShardSet) -> str:
    return "skipped.jsonl" if shards.kind == "export" else f"skipped.{shards.split}.jsonl"


def _complete(job: Job, shards: ShardSet, own: Sequence[int]) -> tuple[int, int]:
    """Marks the set complete if every shard is committed. Returns how many are not, and how many rows were skipped."""
    shards.check_ownership()
    if absent := {*range(len(shards))} - _committed(shards):
        return _left_to_others(shards, sorted(absent), own), 0
    try:
        causes = {
            number: _outcomes(entry, number % len(job.request.member.rows))
            for shard, index in enumerate(shards.read_indexes())
            for number, entry in _entries(shards, shard, index)
            if entry["error"] or "rows" in entry
        }
    except DataError:
        return _left_to_others(shards, range(len(shards)), own), 0
    skipped = _skipped_lines(job, shards, causes)
    if missing := len(shards) - len(_committed(shards)):  # Another part has begun to rebuild one meanwhile.
        return missing, 0
    shards.check_ownership()
    if not storage.exists(shards.marker_path):
        shards.describe()  # The data may have moved since the set was begun.
    for name, text in {_skipped_name(shards): "".join(skipped), **job.side_files(shards)}.items():
        write_text(storage.join(shards.folder, name), text)
    paths = [path for shard in _committed(shards) for path in (shards.path(shard), shards.index_path(shard))]
    for path in storage.partial_files(shards.folder, map(os.path.basename, paths)):
        storage.remove(path)
    return 0, len(skipped)


def _left_to_others(shards: ShardSet, suspects: Sequence[int], own: Sequence[int]) -> int:
    """Returns how many shards other parts have yet to write or mend. Raises DataError for one of this part's own."""
    missing = 0
    for shard in suspects:
        try:
            shards.read_index(shard)
        except DataError:
            if shard in own:
                raise
            missing += 1
    return max(1, missing)  # A part that has only just committed the last one will complete the set itself.


def _skipped_lines(job: Job, shards: ShardSet, causes: Mapping[int, Sequence[tuple[int, str]]]) -> list[str]:
    """Returns a line of JSON for each bad row of the records, by number. Raises DataError if there are too many.

    A part or a Beam worker sees too few rows to judge that, so the limit is applied to the whole set here.
    """
    rows, recipe, lines = job.request.member.rows, job.request.member.recipe, []
    monitor = Monitor("skip", recipe.split, recipe.tolerance, quiet=True)
    numbers, seen = range(shards.records if causes else 0), 0
    for number, (row, cause) in ((record, each) for record in numbers for each in causes.get(record, [(0, "")])):
        monitor.observe(rows, row, cause)
        seen += 1
        if cause:
            error, epoch = as_error(rows, row, cause), number * shards.details.get("epochs", 1) // shards.records
            place = {"id": rows.columns["id"][row], "row": row, "epoch": epoch, "line": int(rows.lines[row])}
            lines.append(json.dumps({**place, "path": error.path, "kind": error.kind, "cause": error.cause}) + "\n")
    if lines and len(lines) == seen:
        raise DataError(f"Every row was bad, the last {error}. Check the root, then run this again.")
    return lines
