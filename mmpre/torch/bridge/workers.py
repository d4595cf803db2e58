"""Runs a `Reader` in each persistent worker of a DataLoader.

Each pass of the DataLoader answers one command, which the trainer sends ahead through a pipe. Its queue carries only
tickets for shared memory: the trainer would wait for ever for the rest of a long message from a worker that was killed.
"""

import contextlib
import itertools
import logging
import logging.handlers
import multiprocessing
import os
import queue
import signal
import socket
import traceback
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils import signal_handling

from mmpre.errors import Error
from mmpre.torch.bridge import shared_memory
from mmpre.torch.bridge.processes import WorkerContext
from mmpre.torch.bridge.worker_stream import Description, Progress, Reader, Request, State

_TRAINER_BATCHES = 2  # A loop still holds the last batch while it takes the next.


class WorkerError(Error, RuntimeError):
    """A loader's worker process died. The message says how."""


class _Failure(NamedTuple):
    """An error of mmpre's. The DataLoader would bury its message in a traceback, and lose its attributes."""

    error: Error
    trace: str
    records: list[logging.LogRecord]


class _Dataset(IterableDataset[Any]):
    """What runs in a worker."""

    def __init__(self, request: Request, commands: Sequence[Any], channels: Sequence[socket.socket]) -> None:
        self._request, self._commands, self._channels = request, commands, channels
        self._log_level = logging.getLogger("mmpre").getEffectiveLevel()
        self._reader: Reader | None = None

    def set_up(self, worker: int) -> None:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
        self._worker = worker
        self._sender = shared_memory.Sender(self._channels[worker])
        self._records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
        logger = logging.getLogger("mmpre")
        logger.setLevel(self._log_level)
        logger.addHandler(logging.handlers.QueueHandler(self._records))
        logger.propagate = False

    def __iter__(self) -> Iterator[tuple[int, shared_memory.Ticket | _Failure]]:
        command, state = self._commands[self._worker].recv()
        self._sender.reclaim()  # The DataLoader has thrown away what was left of the last pass.
        try:
            self._reader = self._reader or Reader(self._request, self._worker, len(self._commands))
            answers: Any = self._reader.read(state) if command == "read" else [({}, self._reader.describe(state))]
            for batch, answer in answers:
                ticket = self._sender.send(batch, (answer, self._take_records()))
                del batch  # The pipeline can fill that memory again at once.
                yield self._worker, ticket
        except Error as error:
            yield self._worker, _Failure(error, traceback.format_exc(), self._take_records())

    def _take_records(self) -> list[logging.LogRecord]:
        return [self._records.get() for _ in range(self._records.qsize())]


def _set_up_worker(worker: int) -> None:
    info: Any = get_worker_info()
    info.dataset.set_up(worker)


def _unchanged(item: Any) -> Any:
    return item


class Workers:
    """Stands in for a `Reader` that runs in other processes. They start on first use, and again after `close`."""

    def __init__(self, request: Request, count: int) -> None:
        self._request, self._count = request, count
        self._session: _Session | None = None

    def describe(self, state: State | None) -> Description:
        """As `Reader.describe`. It also makes sure that shared memory has room."""
        (_, description), *_ = self._ask("describe", state)
        return description

    def read(self, state: State) -> Iterator[tuple[dict[str, np.ndarray], Progress]]:
        """Yields the rest of the state's epoch, from each worker in turn."""
        if self._session is None:
            self.describe(state)
        return self._ask("read", state)

    def close(self) -> None:
        """Ends the processes."""
        if self._session is not None:
            self._session.close()
            self._session = None

    def _ask(self, command: str, state: State | None) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
        starting = self._session is None
        session = self._session = self._session or _Session(self._request, self._count)
        try:
            for batch, answer in session.ask(command, state):
                if starting:
                    shared_memory.require_space(answer.batch_bytes, self._count + _TRAINER_BATCHES)
                yield batch, answer
        except GeneratorExit:
            raise
        except BaseException as error:
            # Only after an error that a worker sent as its answer are the queues known to be in step.
            if starting or isinstance(error, WorkerError) or not isinstance(error, Error):
                self.close()
            raise


class _Session:
    """A DataLoader and the channels to its workers, which end when this is closed or dropped."""

    def __init__(self, request: Request, count: int) -> None:
        self._context = WorkerContext()
        self._resources = contextlib.ExitStack()
        weakref.finalize(self, self._resources.close).atexit = False  # At exit, multiprocessing ends them.
        self._resources.callback(self._context.unlink_locks)
        pipes = [multiprocessing.Pipe(duplex=False) for _ in range(count)]
        channels = [socket.socketpair() for _ in range(count)]
        for end in itertools.chain[Any](*pipes, *channels):
            self._resources.enter_context(end)
        self._commands = [writer for _, writer in pipes]
        self._receivers = [shared_memory.Receiver(near) for near, _ in channels]
        self._loader = DataLoader(
            _Dataset(request, [reader for reader, _ in pipes], [far for _, far in channels]),
            batch_size=None,
            num_workers=count,
            collate_fn=_unchanged,
            worker_init_fn=_set_up_worker,
            multiprocessing_context=self._context,
            generator=torch.Generator(),  # Or each pass would draw from the trainer's own.
            prefetch_factor=1,  # The stream has a queue of its own.
            persistent_workers=True,
        )

    def close(self) -> None:
        self._resources.close()

    def ask(self, command: str, state: State | None) -> Iterator[tuple[dict[str, np.ndarray], Any]]:
        """Yields the workers' answers. It logs their records, and raises their errors, as if they arose here."""
        try:
            for pipe in self._commands:
                pipe.send((command, state))
            for worker, message in self._start_pass():
                if isinstance(message, _Failure):
                    _log(message.records)
                    raise message.error from RuntimeError(f"in the loader's worker:\n{message.trace}")
                batch, (answer, records) = self._receivers[worker].receive(message)
                _log(records if command == "read" or worker == 0 else [])
                yield batch, answer
        except RuntimeError as error:
            for process in self._context.workers:
                if process.exitcode is not None:
                    raise WorkerError(f"The loader's worker (pid {process.pid}) {_fate(process.exitcode)}") from error
            raise
        self._context.unlink_locks()

    def _start_pass(self) -> Iterator[Any]:
        with torch.device("cpu"):  # The DataLoader draws its seed on the default device, with a generator for the CPU.
            iterator: Any = iter(self._loader)
        if iterator._worker_pids_set:
            # torch would raise a worker's death from a signal handler, at whatever line the trainer has reached. It
            # also notices it while waiting for data, which is where we want it.
            signal_handling._remove_worker_pids(id(iterator))
            iterator._worker_pids_set = False
            self._resources.callback(iterator._shutdown_workers)
        return iterator


def _log(records: Sequence[logging.LogRecord]) -> None:
    for record in records:
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)


def _fate(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, which usually means too little memory. Lower batch_size, prefetch or threads."
    if exit_code < 0:
        return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})."
    return f"exited with status {exit_code}. Any message of its own is on standard error."
