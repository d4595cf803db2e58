"""Makes caches of many rows cheaply: `mmpre cache` writes a few, and their shard is then linked under many names."""

import contextlib
import dataclasses
import gzip
import io
import json
import os
from pathlib import Path

from mmpre.cli.main import main
from mmpre.pipeline.stored import caches
from mmpre.records.shards import ShardSet
from tools.bench.harness.host import BenchmarkError
from tools.bench.recipes import draws
from tools.bench.recipes.cases import Job


def write_cache(job: Job, media: str, out: str, rows: int, shard_rows: int = 1) -> None:
    """Writes a cache with at least `rows` rows, in shards of at least `shard_rows`, that repeat the job's few rows.

    Each row has its own id, path and place, so that a reader meets every one for the first time.
    """
    few, count = f"{out}-few", len(draws.read_rows(job))
    flags = {"manifest": job.manifest, "split": job.split, "out": few, "media": media, "rows_per_shard": count}
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        if main(["cache", job.recipe, "--on_error=raise", *(f"--{name}={value}" for name, value in flags.items())]):
            raise BenchmarkError(said.getvalue().strip())
    _repeat(caches.find(few, [job.recipe], job.split), Path(out, job.recipe), rows, -(-shard_rows // count))


def _repeat(few: ShardSet, folder: Path, rows: int, copies: int) -> None:
    size = copies * few.records
    many = dataclasses.replace(few, folder=str(folder), records=-(-rows // size) * size, shard_records=size)
    folder.mkdir(parents=True)
    many.describe()
    Path(many.path(0)).write_bytes(Path(few.path(0)).read_bytes() * copies)
    index = {name: column * copies for name, column in few.read_index(0).items() if name != "offset"}
    for shard in range(len(many)):
        if shard:
            os.link(many.path(0), many.path(shard))
        names = [f"clips/{number:07}.mp4" for number in many.numbers(shard)]
        records = index | {caches.ROW_PREFIX + column: names for column in ("id", "path")}
        text = json.dumps({"fingerprint": many.fingerprint, "records": records})
        Path(many.index_path(shard)).write_bytes(gzip.compress(text.encode(), compresslevel=1))
    os.link(few.marker_path, many.marker_path)
