"""Beam's DaskRunner, on a scheduler with two worker processes."""

import sys
from collections.abc import Iterator
from pathlib import Path

import distributed

from tools.cluster_checks.common import PATIENCE_SECONDS, SHARDS, Daemons, Local, listens, require, write

PORT = 8786
ADDRESS = f"tcp://127.0.0.1:{PORT}"


def check(local: Local, folder: Path, daemons: Daemons) -> Iterator[str]:
    dask = [sys.executable, "-m", "dask"]
    flags = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    daemons.start("scheduler", *dask, "scheduler", f"--port={PORT}", *flags)
    for name in ("worker0", "worker1"):
        daemons.start(name, *dask, "worker", ADDRESS, "--nthreads=2", "--no-nanny", *flags)
    daemons.wait_for("the scheduler", lambda: listens(PORT))
    with distributed.Client(ADDRESS, timeout=PATIENCE_SECONDS, set_as_default=False) as client:
        daemons.wait_for("the workers", lambda: len(client.nthreads()) == 2)
        options = f"--pipeline_options=--runner=DaskRunner --dask_client_address={ADDRESS}"
        write([*local.words("cache", folder / "cache"), options])
        distributed.default_client().close()  # Beam leaves its own open.
        counts = sorted(client.run(_count_shards).values())
    require(min(counts) > 0 and sum(counts) == SHARDS, f"The workers wrote {counts} shards.")
    cache = local.compare_cache(folder / "cache")
    yield f"Dask {distributed.__version__}, whose workers wrote {counts} shards: {cache}"


def _count_shards() -> int:
    from mmpre.jobs.write import beam

    calls = beam._unpack.cache_info()  # It is called once for each shard.
    return calls.hits + calls.misses
