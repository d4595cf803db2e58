"""A process that imports one side once, and forks a fresh process for each use: `python -m ... MODULE SOCKET`.

A side is a module whose functions the benchmark calls. One with `batches(job)`, an endless iterator that yields how
many examples it has just been handed, can also be read as a stream. This file runs in every environment, so it needs
only the standard library.
"""

import gc
import importlib
import os
import random
import signal
import socket
import sys
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from tools.bench.harness import rounds


class BenchmarkError(Exception):
    """A benchmark, or one of its cases, cannot run."""


class _Consumer:
    """Takes batches only when told to, as a trainer would that spends no time on them."""

    def __init__(self, side: ModuleType) -> None:
        self._side = side
        self._batches: Iterator[int] = iter(())

    def open(self, job: Any) -> None:
        self._batches = self._side.batches(job)

    def take(self, seconds: float = 0.0, examples: int = 1, multiple: int = 1) -> int:
        """Takes at least this long and this many examples, up to a multiple, and returns how many it took."""
        end, taken = time.perf_counter() + seconds, 0
        while taken < examples or time.perf_counter() < end or taken % multiple:
            taken += next(self._batches)
        return taken

    def cpu_seconds(self, name: str, *arguments: Any) -> float:
        """Calls the side's function of that name, and returns the CPU time that it took."""
        return rounds.cpu_seconds(getattr(self._side, name), *arguments)


def _serve(side: ModuleType, connection: Connection) -> None:
    """Answers calls, to the consumer or to the side's functions, until the benchmark hangs up."""
    consumer = _Consumer(side)
    connection.send((os.getpid(), ""))
    while True:
        name, arguments = connection.recv()
        try:
            reply = getattr(consumer if hasattr(consumer, name) else side, name)(*arguments), ""
        except Exception as error:
            reply = None, "".join(traceback.format_exception_only(error)).strip()
        connection.send(reply)


def main() -> None:
    side, channel = importlib.import_module(sys.argv[1]), socket.socket(fileno=int(sys.argv[2]))
    gc.freeze()  # Or a fork's first full collection would copy every page of the imports, inside a timed turn.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(channel, 1, 1)[1]:
        if os.fork() == 0:
            try:
                os.setpgid(0, 0)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                channel.close()
                random.seed(0)
                _serve(side, Connection(descriptors[0]))
            finally:
                os.killpg(os.getpid(), signal.SIGKILL)  # Its own group: itself and its workers.
        os.close(descriptors[0])
    os._exit(0)


if __name__ == "__main__":
    main()
