"""Worker processes that take turns at the batches of one stream.

Each has one command in hand at any time: as soon as its batch is taken, it is asked for its next.
"""

import contextlib
import logging
import numbers
import os
import pickle
from collections.abc import Iterator
from typing import Any

from mmpre import startup
from mmpre.errors import ConfigError, Error, WorkerError
from mmpre.pipeline.workers import shared_memory, worker_main
from mmpre.pipeline.workers.stream_reader import Description, Item, State
from mmpre.pipeline.workers.stream_request import Request
from mmpre.pipeline.workers.worker_process import Worker

_CONSUMER_BATCHES = 2  # A loop still holds the last batch while it takes the next.
_logger = logging.getLogger("mmpre")


def check_workers(workers: Any) -> int:
    """Returns the argument `workers` as an int, if this process may start that many."""
    if not isinstance(workers, numbers.Integral) or workers < 0:
        raise ConfigError(f"workers must be a whole number of at least 0, not {workers!r}.")
    if workers and worker_main.in_worker:
        raise ConfigError('A worker cannot start workers. Make the stream under `if __name__ == "__main__":`.')
    return int(workers)


class Pool:
    """Stands in for a `Reader` that runs in other processes. They start on first use, and again after `close`."""

    def __init__(self, request: Request, count: int) -> None:
        try:
            self._request = pickle.dumps(request)  # Once, so that later changes to a manifest in memory have no effect.
        except (pickle.PickleError, AttributeError, TypeError) as error:
            raise ConfigError(
                f"An argument cannot be sent to the workers: {error}. Pass plain data or a file, or workers=0."
            ) from error
        self._count = count
        self._owner = os.getpid()
        self._workers: list[Worker] = []
        self._reached: State | None = None  # Where the commands that the workers have in hand go on from.
        self._turn = 0

    def describe(self, state: State | None) -> Description:
        """As `Reader.describe`. When it starts the workers, it also makes sure that shared memory has room."""
        self._reached = None
        with self._in_step():
            if not self._workers:
                return self._start(state)
            for worker in self._workers:
                worker.ask("describe", state)
            return self._description()

    def read(self, state: State) -> Iterator[Item]:
        """Yields the batches from the state to the stream's end. If the last call stopped there, they are ready."""
        if not self._workers:
            self.describe(state)
        if state != self._reached:
            with self._in_step():
                for worker in self._workers:
                    worker.ask("read", state)
                self._reached, self._turn = state, 0
        return iter(self._take, None)

    def close(self) -> None:
        """Ends the processes."""
        self._reached = None
        while self._workers:
            self._workers.pop().close()

    def _take(self) -> Item | None:
        with self._in_step():
            self._reached = None
            worker = self._workers[self._turn]
            if item := worker.answer():
                worker.ask("next")
                self._reached, self._turn = item[1].state, (self._turn + 1) % self._count
            return item

    def _start(self, state: State | None) -> Description:
        try:
            self._workers = [Worker() for _ in range(self._count)]
            description = self._open(state)
            if description.batches_per_epoch is None and self._count > 1:
                _logger.warning("A packed stream cannot be shared among workers if it is endless, so one reads it.")
                self._count = 1
                while len(self._workers) > 1:
                    self._workers.pop().close()
                description = self._open(state)
            shared_memory.require_space(description.batch_bytes, self._count + _CONSUMER_BATCHES)
        except BaseException:
            self.close()
            raise
        return description

    def _open(self, state: State | None) -> Description:
        threads = max(1, startup.default_threads() // self._count)
        for offset, worker in enumerate(self._workers):
            worker.ask("open", self._request, offset, self._count, threads, state)
        return self._description()

    def _description(self) -> Description:
        answers: Any = [worker.answer(quiet=number > 0) for number, worker in enumerate(self._workers)]
        return answers[0][1]

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        """Ends the workers if the block may have stopped in the middle of a message, as on Ctrl-C."""
        if os.getpid() != self._owner:
            raise ConfigError("Workers serve only the process that started them. Make the stream after forking.")
        try:
            yield
        except BaseException as error:
            if isinstance(error, WorkerError) or not isinstance(error, Error):
                self.close()
            raise
