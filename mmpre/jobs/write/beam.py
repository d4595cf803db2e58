"""Runs the shard writer on Apache Beam, one shard per element."""

import base64
import contextlib
import functools
import importlib
import io
import json
import pickle
import re
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from mmpre import errors, startup, storage

# This module is imported by a worker before TensorFlow is, so it keeps its own imports light.

_DASK = "apache_beam.runners.dask.dask_runner"
# By a word in a runner's name: the extra of apache-beam that it needs, and the modules to import before its flags.
_EXTRAS = {"dataflow": ("gcp", ["google.cloud.dataflow"]), "dask": ("dask", ["dask.distributed", _DASK])}
_one_shard = threading.Lock()  # A shard takes all of a machine's cores, and runners start a thread for each core.


def check_options(pipeline_options: Sequence[str]) -> None:
    """Raises ConfigError if Beam or its runner is not installed, or Beam cannot parse these flags."""
    try:
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    except ImportError as error:
        raise errors.ConfigError(
            "--pipeline_options needs Apache Beam. Install mmpre with its `beam` extra."
        ) from error
    try:
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            options = PipelineOptions(list(pipeline_options))
            _import_runner(options.view_as(StandardOptions).runner or "")
            options.get_all_options()
    except SystemExit as error:  # From argparse, which has printed every flag that Beam has, and then the reason.
        reason = usage.getvalue().strip().rpartition("error: ")[2]
        raise errors.ConfigError(f"Beam refused --pipeline_options: {reason}") from error


def _import_runner(runner: str) -> None:
    for word, (extra, modules) in _EXTRAS.items():
        for module in modules if word in runner.lower() else ():
            try:
                importlib.import_module(module)
            except ImportError as error:
                cause = f"--runner={runner} needs more of Beam. Run: pip install 'apache-beam[{extra}]'"
                raise errors.ConfigError(cause) from error


def _options(pipeline_options: Sequence[str]) -> Any:
    """Returns the user's options, and those without which a runner would share out the shards badly."""
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

    flags, given = list(pipeline_options), " ".join(pipeline_options)
    runner = (PipelineOptions(flags).view_as(StandardOptions).runner or "").lower()
    if "dataflow" in runner and "use_multiple_sdk_containers" not in given:
        flags.append("--experiments=no_use_multiple_sdk_containers")  # Or each core gets a process, and so a shard.
    if runner in ("dask", "daskrunner"):  # Beam knows this one only by its whole name.
        flags.append(f"--runner={_DASK}.DaskRunner")
    if "dask" in runner and not re.search("--dask_(npartitions|partition_size)", given):
        flags.append("--dask_partition_size=1")  # Or one worker gets the first 128 shards.
    return PipelineOptions(flags)


def run(
    write: Callable[..., None], job: Any, shards: Any, numbers: Sequence[int], pipeline_options: Sequence[str]
) -> None:
    """Has a Beam runner call `write(job, shards, number)` for each number, and waits for it."""
    import apache_beam as beam

    work = base64.b64encode(pickle.dumps((write, job, shards))).decode()
    note = storage.join(shards.folder, f".failure-{uuid.uuid4().hex}.json")
    try:
        with beam.Pipeline(options=_options(pipeline_options)) as pipeline:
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
        with _one_shard:
            write, job, shards = _unpack(work)
            write(job, shards, shard)
    except (errors.ConfigError, errors.DataError) as error:
        if not storage.is_folder(storage.parent(note)):  # The launcher would never see it.
            raise
        with storage.write_atomic(note) as file:
            file.write(json.dumps([type(error).__name__, str(error)]).encode())
