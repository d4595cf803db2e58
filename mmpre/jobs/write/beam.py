"""Runs the shard writer on Apache Beam, one shard per element."""

import base64
import contextlib
import functools
import io
import json
import pickle
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from mmpre import errors, startup, storage

# This module is imported by a worker before TensorFlow is, so it keeps its own imports light.


def check_options(pipeline_options: Sequence[str]) -> None:
    """Raises ConfigError if Beam is not installed, or cannot parse these flags."""
    try:
        from apache_beam.options.pipeline_options import PipelineOptions
    except ImportError as error:
        raise errors.ConfigError(
            "--pipeline_options needs Apache Beam. Install mmpre with its `beam` extra."
        ) from error
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            PipelineOptions(list(pipeline_options)).get_all_options()
    except SystemExit as error:  # From argparse, which has printed every flag that Beam has, and then the reason.
        reason = usage.getvalue().strip().rpartition("error: ")[2]
        raise errors.ConfigError(f"Beam refused --pipeline_options: {reason}") from error


def run(
    write: Callable[..., None], job: Any, shards: Any, numbers: Sequence[int], pipeline_options: Sequence[str]
) -> None:
    """Has a Beam runner call `write(job, shards, number)` for each number, and waits for it."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    work = base64.b64encode(pickle.dumps((write, job, shards))).decode()
    note = storage.join(shards.folder, f".failure-{uuid.uuid4().hex}.json")
    try:
        with beam.Pipeline(options=PipelineOptions(list(pipeline_options))) as pipeline:
            _ = pipeline | beam.Create(list(numbers)) | "Write shards" >> beam.Map(_write_shard, work, note)
    except Exception as error:
        # A runner passes a worker's exception on as the text of its traceback.
        if found := re.search(r"mmpre\.errors\.(\w+): (.*?)(?: \[while running|$)", str(error), re.MULTILINE):
            raise _error(found[1], found[2]) from error
        if isinstance(error, ValueError) and not isinstance(error, errors.Error):
            raise errors.ConfigError(f"Beam refused the pipeline or its options: {error}") from error
        raise
    else:
        if storage.exists(note):
            raise _error(*json.loads(storage.read_bytes(note)))
    finally:
        storage.remove(note)


def _error(kind: str, message: str) -> errors.Error:
    return {"ConfigError": errors.ConfigError, "StorageError": errors.StorageError}.get(kind, errors.DataError)(message)


@functools.lru_cache(maxsize=1)
def _unpack(work: str) -> tuple[Any, Any, Any]:
    """Reads the manifest once per worker process, and makes sure that it sees what the launcher saw."""
    startup.import_tensorflow()
    write, job, shards = pickle.loads(base64.b64decode(work))
    if differences := shards.differences(job.plan(shards.folder).facts):
        raise errors.DataError(f"A worker sees other data than the launcher did: {'; '.join(differences[:4])}.")
    return write, job, shards


def _write_shard(shard: int, work: str, note: str) -> None:
    """Writes one shard, unless the file `note` says that the job has failed.

    A runner answers an exception with tracebacks and retries, which help with a failing disk but not with bad data or
    settings. So such an error goes to the launcher in that file, which also stops the other workers.
    """
    if storage.exists(note):
        return
    try:
        write, job, shards = _unpack(work)
        write(job, shards, shard)
    except (errors.ConfigError, errors.DataError) as error:
        if not storage.is_folder(storage.parent(note)):  # The launcher would never see it.
            raise
        with storage.write_atomic(note) as file:
            file.write(json.dumps([type(error).__name__, str(error)]).encode())
