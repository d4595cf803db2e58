"""The one shard writer behind export and cache, and its three ways to run: here, as one of several parts, or on Beam.

Nothing is locked. Every way writes the same bytes for a shard and commits them atomically, so workers that overlap or
are retried do no harm, and whoever finds all the shards committed marks the set complete.
"""

import contextlib
import dataclasses
import itertools
import json
import logging
import os
import re
import shutil
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Protocol

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from mmpre import storage
from mmpre.errors import ConfigError, DataError, StorageError
from mmpre.jobs.requests import Request
from mmpre.pipeline.bad_rows import row_error
from mmpre.records.shards import Record, ShardSet, write_text

_ABANDONED_SECONDS = 600
_logger = logging.getLogger("mmpre")


class Job(Protocol):
    """What differs between an export and a cache. It must survive pickling."""

    @property
    def request(self) -> Request: ...

    def plan(self, out: str) -> ShardSet:
        """Returns the set that it would write into `out`."""

    def record_bytes(self) -> int | None:
        """Returns the size of a record, if that is known beforehand."""

    def records(self, numbers: Sequence[range]) -> Generator[Record, None, None]:
        """Yields these records in order, using every core."""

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
    """Writes those shards that are not there yet, or are damaged.

    Args:
        job: What to write.
        out: The folder, local or in a bucket.
        shard_records: Records per shard. By default that of the set being continued, or else the job's choice.
        overwrite: Whether to replace a different set in the folder.
        part: (i, n) writes only every n-th shard, from the i-th.
        pipeline_options: Flags for Apache Beam, which then runs the work.
    """
    if shard_records is not None and shard_records < 1:
        raise ConfigError(f"A shard needs at least one record, not {shard_records}.")
    shards = _claim(job, storage.absolute(out), shard_records, overwrite)
    own = range(part[0], len(shards), part[1])
    if pipeline_options is not None:
        from mmpre.jobs import beam

        before = sum(storage.exists(shards.index_path(shard)) for shard in own)
        beam.run(job, shards, own, pipeline_options)
        written = len(own) - before
    else:
        pending = [shard for shard in own if needs_writing(shards, shard)]
        _check_space(job, shards, pending)
        with _progress(shards, own, pending) as bar:
            write_shards(job, shards, pending, bar)
        written = len(pending)
    return Outcome(shards, written, *_complete(job, shards))


def needs_writing(shards: ShardSet, shard: int) -> bool:
    """Says whether a shard is absent or damaged. If it is, the set stops passing for complete."""
    try:
        shards.verify(shard)
    except DataError as error:
        if storage.exists(shards.marker_path):
            _logger.warning("Rebuilding %s", str(error).partition(". Run ")[0])
            storage.remove(shards.marker_path)
        storage.remove(shards.index_path(shard))
        return True
    return False


def write_shards(job: Job, shards: ShardSet, pending: Sequence[int], bar: Any = None) -> None:
    """Writes and commits these shards in turn, while the next one's records are already being made."""

    def counted(records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            yield record
            if bar is not None:
                bar.update()

    if pending:
        with contextlib.closing(job.records([shards.numbers(shard) for shard in pending])) as records:
            for shard in pending:
                shards.write(shard, counted(itertools.islice(records, len(shards.numbers(shard)))))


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
    differences = stored.differences(planned.facts) if stored else []
    if stored and shard_records not in (None, stored.shard_records):
        differences.append(f"the shard size was {stored.shard_records} and is now {shard_records}")
    if stored and not differences:
        # With --overwrite too, so that parts which all pass that flag do not undo each other's work.
        _remove_abandoned(stored.folder)
        return stored
    planned = dataclasses.replace(planned, shard_records=shard_records or planned.shard_records)
    old_files = _files_of(job, planned)
    if not overwrite and stored:
        raise ConfigError(
            f"{planned.folder} holds a different {planned.kind}: {'; '.join(differences[:4])}. "
            "Choose another folder, or pass --overwrite to replace it."
        )
    # Another part may have described the same set, and committed a shard, since the look above.
    if old_files and (again := _same_set(planned)):
        return again
    if old_files and not overwrite:
        raise ConfigError(f"{old_files[0]} is in the way. Choose another folder, or pass --overwrite to replace it.")
    for path in old_files:
        storage.remove(path)
    planned.describe()
    return planned


def _same_set(planned: ShardSet) -> ShardSet | None:
    with contextlib.suppress(DataError):
        stored = ShardSet.open(planned.folder, planned.kind, planned.split)
        return stored if stored and stored.fingerprint == planned.fingerprint else None
    return None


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
    for name in [] if storage.is_remote(folder) else storage.list_folder(folder):
        if re.fullmatch(r"\..*\.[0-9a-f]{32}\.partial", name):
            with contextlib.suppress(FileNotFoundError):
                if time.time() - os.path.getmtime(path := storage.join(folder, name)) > _ABANDONED_SECONDS:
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


def _complete(job: Job, shards: ShardSet) -> tuple[int, int]:
    """Marks the set complete if every shard is committed. Returns how many are not, and how many rows were skipped."""
    present = set(storage.list_folder(shards.folder))
    if missing := sum(os.path.basename(shards.index_path(shard)) not in present for shard in range(len(shards))):
        return missing, 0
    rows, skipped = job.request.member.rows, []
    for shard, index in enumerate(shards.read_indexes()):
        for number, cause in zip(shards.numbers(shard), index["error"], strict=True):
            if cause:
                epoch, row = divmod(number, len(rows))
                error = row_error(rows, row, cause)
                place = {"id": rows.columns["id"][row], "row": row, "epoch": epoch, "line": int(rows.lines[row])}
                skipped.append(json.dumps({**place, "path": error.path, "cause": error.cause}) + "\n")
    if len(skipped) == shards.records:
        raise DataError(f"Every row was bad, the last {error}. Check the root, then write again with --overwrite.")
    shards.check_ownership()
    for name, text in {_skipped_name(shards): "".join(skipped), **job.side_files(shards)}.items():
        write_text(storage.join(shards.folder, name), text)
    return 0, len(skipped)
