"""`mmpre serve worker`. Each lease gets a new process, since a new dispatcher uses the old one's task numbers again."""

import contextlib
import functools
import logging
import signal
import time
import urllib.parse
from collections.abc import Callable
from typing import Any

from mmpre.jobs.serve import processes
from mmpre.pipeline.serving import leases

_HEARTBEAT_MS = 500
_PAUSE_SECONDS = 1.0


def run(address: str, port: int, host: str | None, prepare: Callable[[], Any]) -> None:
    """Serves the dispatcher at `address` until the process is told to stop.

    Trainers reach the worker at `host`, by default as the dispatcher does. `prepare` imports the user's modules.
    """
    with leases.connect(address) as connection:
        host = host or connection.getsockname()[0]
    processes.listen(port).close()
    serve = functools.partial(_serve, address, host, port)
    for number in processes.STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    has_served = False
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            server = processes.ServerProcess(prepare, serve, ["mmpre.tasks"])
            try:
                while (report := server.next_report()) is not None:
                    if report:
                        logging.getLogger("mmpre").warning("%s Still trying.", report)
                    elif not has_served:
                        has_served = True
                        print(f"A worker at {host} serves {address}", flush=True)
            finally:
                server.kill()


def _serve(address: str, host: str, port: int, report: processes.Report) -> None:
    """Reports why it cannot join yet, then "" when it has joined, and None when the lease is over."""
    import tensorflow as tf

    from mmpre.pipeline.members import import_tasks

    import_tasks()  # Which registers the kernels that graphs call.
    lease, port = _join(address, host, port, report)
    service = tf.data.experimental.service
    own_address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    dispatcher = urllib.parse.urlsplit(address).netloc
    config = service.WorkerConfig(dispatcher, own_address, port, heartbeat_interval_ms=_HEARTBEAT_MS)
    _server = service.WorkerServer(config)  # It runs for as long as it is referred to.
    report("")
    while not lease.has_ended(2 * leases.SILENCE_SECONDS):
        time.sleep(0.05)
    report(None)
    signal.pause()  # Until it is killed. Dropping the server would wait for its calls.


def _join(address: str, host: str, port: int, report: processes.Report) -> tuple[leases.Lease, int]:
    """Waits for a lease, and returns it with the port at which the dispatcher has reached this worker."""
    reported = ""
    with processes.listen(port) as listener:
        port = listener.getsockname()[1]
        while True:
            try:
                return leases.Lease(address, (host, port)), port
            except OSError as error:
                if str(error) != reported:
                    report(reported := str(error))
            time.sleep(_PAUSE_SECONDS)
