"""Runs the shard writer on Apache Beam, one shard per element."""

import base64
import functools
import pickle
import re
from collections.abc import Sequence
from typing import Any

from mmpre import errors, startup

# This module is imported by a worker before TensorFlow is, so it keeps its own imports light.


def run(job: Any, shards: Any, numbers: Sequence[int], pipeline_options: Sequence[str]) -> None:
    """Has a Beam runner write those of the shards that are absent or damaged, and waits for it."""
    try:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions
    except ImportError as error:
        raise errors.ConfigError(
            "--pipeline_options needs Apache Beam. Install mmpre with its `beam` extra."
        ) from error
    work = base64.b64encode(pickle.dumps((job, shards))).decode()
    try:
        with beam.Pipeline(options=PipelineOptions(list(pipeline_options))) as pipeline:
            _ = pipeline | beam.Create(list(numbers)) | "Write shards" >> beam.Map(_write_shard, work)
    except Exception as error:
        # A runner passes a worker's exception on as the text of its traceback.
        if found := re.search(r"mmpre\.errors\.(\w+): (.*?)(?: \[while running|$)", str(error), re.MULTILINE):
            kind = {"ConfigError": errors.ConfigError, "StorageError": errors.StorageError}.get(found[1])
            raise (kind or errors.DataError)(found[2]) from error
        if isinstance(error, ValueError) and not isinstance(error, errors.Error):
            raise errors.ConfigError(f"Beam refused the pipeline or its options: {error}") from error
        raise


@functools.lru_cache(maxsize=1)
def _unpack(work: str) -> tuple[Any, Any]:
    """Reads the manifest once per worker process, and makes sure that it sees what the launcher saw."""
    startup.import_tensorflow()
    job, shards = pickle.loads(base64.b64decode(work))
    if differences := shards.differences(job.plan(shards.folder).facts):
        raise errors.DataError(f"A worker sees other data than the launcher did: {'; '.join(differences[:4])}.")
    return job, shards


def _write_shard(shard: int, work: str) -> None:
    job, shards = _unpack(work)
    from mmpre.jobs import writing

    if writing.needs_writing(shards, shard):
        writing.write_shards(job, shards, [shard])
