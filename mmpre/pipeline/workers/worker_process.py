"""A worker process as its parent sees it. None outlives its parent, or leaves a file behind."""

import contextlib
import json
import logging
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from mmpre.errors import WorkerError
from mmpre.pipeline.workers import shared_memory, worker_main

# Not multiprocessing's start, which runs the parent's script again, with its imports and any unguarded code.
_PROGRAM = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv[1]); "
    f"from {worker_main.__name__} import main; main(*arguments)"
)
_POLL_SECONDS = 1.0
_EXIT_SECONDS = 10.0


class Worker:
    """Starts a process, which is killed when this is closed or dropped."""

    def __init__(self) -> None:
        self._messages, far_messages = multiprocessing.Pipe()
        blocks, far_blocks = socket.socketpair()
        self._receiver = shared_memory.Receiver(blocks)
        self._unanswered = 0
        descriptors = [far_messages.fileno(), far_blocks.fileno()]
        level = logging.getLogger("mmpre").getEffectiveLevel()
        arguments = json.dumps([sys.path, os.getpid(), *descriptors, level, sys.argv], default=str)
        with far_messages, far_blocks, _interrupts_blocked():
            self._process = subprocess.Popen(
                # -P keeps the working folder off the path until the parent's is in place.
                [sys.executable, "-P", "-c", _PROGRAM, arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env=_environment(),
            )
            self.close = weakref.finalize(self, _end, self._process, os.getpid(), self._messages, blocks)

    def ask(self, *command: Any) -> None:
        """Sends a command of `worker_main`, without waiting for its answer."""
        with contextlib.suppress(ConnectionError):  # `answer` reports a death, when it is this worker's turn.
            self._messages.send(command)
        self._unanswered += 1

    def answer(self, *, quiet: bool = False) -> tuple[dict[str, np.ndarray], Any] | None:
        """Waits for the answer to the latest command. Logs its records and raises its error as if they arose here."""
        while self._unanswered:
            message = self._receive()
            if isinstance(message, logging.LogRecord):
                _log([message])
            else:
                answer, self._unanswered = message, self._unanswered - 1
        _log([] if quiet else answer.records)
        if answer.error:
            raise answer.error from RuntimeError(f"in a worker:\n{answer.trace}")
        return answer.ticket and self._receiver.receive(answer.ticket)

    def _receive(self) -> worker_main.Answer | logging.LogRecord:
        while self._process.poll() is None:  # A child of the worker may keep its socket open.
            if self._messages.poll(_POLL_SECONDS):
                with contextlib.suppress(EOFError, OSError):
                    return self._messages.recv()
                break
        raise WorkerError(f"A worker (pid {self._process.pid}) {_fate(self._process.wait())}")


def _log(records: list[logging.LogRecord]) -> None:
    for record in records:
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)


@contextlib.contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A child inherits the mask, so Ctrl-C reaches only the parent, which decides what it means."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _environment() -> dict[str, str]:
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    if "jax" in sys.modules and environment.get("TF_CPP_MIN_LOG_LEVEL") == "1":  # JAX's default, not the user's wish.
        del environment["TF_CPP_MIN_LOG_LEVEL"]
    return environment


def _end(process: subprocess.Popen[bytes], owner: int, *ends: Any) -> None:
    if os.getpid() == owner:  # A fork drops only its own references.
        process.kill()  # A worker has nothing to save.
        with contextlib.suppress(subprocess.TimeoutExpired):  # A read of a dead mount may outlast even that.
            process.wait(_EXIT_SECONDS)
    for end in ends:
        end.close()


def _fate(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, which usually means too little memory. Lower batch_size, prefetch or threads."
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})."
    return f"exited with status {exit_code}. Any message of its own is on standard error."
