"""TensorFlow's servers, each in a process that can be killed: stopping one waits for every call that it is in."""

import multiprocessing
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import psutil

from mmpre.errors import ConfigError, Error, WorkerError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
Report = Callable[[Any], None]


class ServerProcess:
    """Runs `prepare()` and then `serve(report)`, until that returns, `kill` is called or this process ends.

    `modules` are imported only once, for all such processes.
    """

    def __init__(
        self, prepare: Callable[[], Any], serve: Callable[[Report], None], modules: Sequence[str] = ()
    ) -> None:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # No server needs a GPU, and a trainer beside it does.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["mmpre.jobs.serve.preload", *modules])
        self._reports, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run, args=(prepare, serve, sender))
        with sender:
            self._process.start()

    def next_report(self) -> Any:
        """Waits for the next value that `serve` reports, or raises its error. Returns None once it has returned."""
        try:
            report = self._reports.recv()
        except EOFError:
            self._process.join()
            status = self._process.exitcode or 0
            how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
            raise WorkerError(f"TensorFlow's server was ended {how}. Check the memory, and start again.") from None
        if isinstance(report, Error):
            raise report
        return report

    def resident_bytes(self) -> int:
        """Returns 0 once the process has gone."""
        try:
            return psutil.Process(self._process.pid).memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


def _run(prepare: Callable[[], Any], serve: Callable[[Report], None], reports: Connection) -> None:
    for number in STOP_SIGNALS:  # A terminal or a scheduler signals the whole group, and the parent must act first.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        prepare()
        serve(reports.send)
    except Error as error:
        reports.send(error)
    os._exit(0)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def listen(port: int) -> socket.socket:
    """Listens on every interface. Port 0 picks a free one."""
    both = socket.has_dualstack_ipv6()
    try:
        return socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise ConfigError(f"Port {port} cannot be used ({reason}). Choose another with --port.") from error
