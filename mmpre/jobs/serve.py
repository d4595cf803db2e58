"""`mmpre serve`: the dispatcher and the workers of a tf.data service."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from mmpre.errors import ConfigError
from mmpre.pipeline.members import import_tasks
from mmpre.pipeline.service import check_dispatcher

# A stream's jobs last seconds, so the service must notice deaths, and forget jobs, far sooner than it does by default.
_HEARTBEAT_MS, _WORKER_TIMEOUT_MS = 500, 5_000
_JOB_CHECK_MS, _JOB_TIMEOUT_MS = 1_000, 5_000
_GRAPH_SECONDS = 600
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def dispatcher(port: int) -> None:
    """Runs a dispatcher until the process is told to stop. Port 0 picks a free one."""
    service = tf.data.experimental.service
    with tempfile.TemporaryDirectory(prefix="mmpre-dispatcher-") as folder:
        # With a folder, the graph of each window goes to disk, where it can be deleted; else all stay in memory.
        config = service.DispatcherConfig(
            port=port,
            work_dir=folder,
            job_gc_check_interval_ms=_JOB_CHECK_MS,
            job_gc_timeout_ms=_JOB_TIMEOUT_MS,
            worker_timeout_ms=_WORKER_TIMEOUT_MS,
        )
        server = _start(service.DispatchServer, config)
        print(f"The dispatcher is at grpc://{socket.gethostname()}:{server.target.rpartition(':')[2]}", flush=True)
        _run_until_stopped(lambda: _forget_old_graphs(Path(folder)))
        server.stop()


def worker(dispatcher_address: str, port: int, host: str | None) -> None:
    """Runs a worker until it is told to stop, and then ends the process.

    Trainers reach it at `host`, by default as the dispatcher does.
    """
    check_dispatcher(dispatcher_address)
    import_tasks()  # Which registers the kernels that graphs call.
    url = urllib.parse.urlsplit(dispatcher_address)
    if host is None:
        with socket.create_connection((url.hostname, url.port or 0)) as connection:
            host = connection.getsockname()[0]
    host = f"[{host}]" if ":" in host else host
    service = tf.data.experimental.service
    config = service.WorkerConfig(url.netloc, f"{host}:%port%", port, heartbeat_interval_ms=_HEARTBEAT_MS)
    _server = _start(service.WorkerServer, config)  # It runs for as long as it is referred to.
    print(f"A worker at {host} serves {dispatcher_address}", flush=True)
    _run_until_stopped(lambda: None)
    # Stopping the server never returns if its dispatcher has gone in the middle of a stream. A worker keeps nothing,
    # and trainers send its work out again, so it just leaves.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _start(kind: type, config: tuple) -> tf.data.experimental.service.DispatchServer:
    if port := config.port:  # type: ignore[attr-defined]
        try:
            # gRPC shares a port with another gRPC server in silence, and each would get half the calls.
            socket.create_server(("", port)).close()
        except OSError as error:
            raise ConfigError(f"Port {port} cannot be used ({error.strerror}). Choose another with --port.") from error
    return kind(config)


def _run_until_stopped(chore: Callable[[], None]) -> None:
    stopped = threading.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: stopped.set())
    while not stopped.wait(60):
        chore()
    for number in _STOP_SIGNALS:  # A second signal ends the process, wherever it may be stuck.
        signal.signal(number, signal.SIG_DFL)


def _forget_old_graphs(folder: Path) -> None:
    for path in folder.glob("datasets/*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _GRAPH_SECONDS:
                path.unlink()
