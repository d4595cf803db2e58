"""What runs in a worker process. It gives one answer to each command of its parent."""

import logging
import logging.handlers
import os
import pickle
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from mmpre.errors import ConfigError, Error
from mmpre.pipeline.workers import shared_memory
from mmpre.pipeline.workers.stream_reader import Item, Reader, State

in_worker = False


class Answer(NamedTuple):
    """A ticket for shared memory, or an error, or neither at the stream's end; and what was logged meanwhile."""

    ticket: shared_memory.Ticket | None
    error: Exception | None
    trace: str
    records: list[logging.LogRecord]


class _Commands:
    """Each returns a batch and a note, or None at the stream's end."""

    def __init__(self) -> None:
        self._items: Iterator[Item] = iter(())

    def open(self, pickled: bytes, offset: int, stride: int, threads: int, state: State | None) -> Any:
        try:
            request = pickle.loads(pickled)
        except (AttributeError, ImportError) as error:
            raise ConfigError(
                f"A worker cannot rebuild one of the arguments: {error}. Define its class in a module, pass plain "
                "data, or pass workers=0."
            ) from error
        self._reader = Reader(request.open(threads=threads), offset, stride)
        return self.describe(state)

    def describe(self, state: State | None) -> tuple[dict[str, np.ndarray], Any]:
        self._items = iter(())
        return {}, self._reader.describe(state)

    def read(self, state: State) -> Item | None:
        self._items = self._reader.read(state)
        return self.next()

    def next(self) -> Item | None:
        return next(self._items, None)


class _Outbox(logging.handlers.QueueHandler):
    """Sends answers, each with the records that were logged for it.

    Another thread's record is sent at once: it may be the warning that a read is stuck, and then no answer comes.
    """

    def __init__(self, connection: Connection) -> None:
        logging.Handler.__init__(self)
        self._connection = connection
        self._records: list[logging.LogRecord] = []
        self._sending = threading.Lock()

    def enqueue(self, record: logging.LogRecord) -> None:
        if threading.current_thread() is threading.main_thread():
            self._records.append(record)
        else:
            self._send(record)

    def answer(self, ticket: shared_memory.Ticket | None, error: Exception | None = None, trace: str = "") -> None:
        records, self._records = self._records, []
        self._send(Answer(ticket, error, trace, records))

    def _send(self, message: Answer | logging.LogRecord) -> None:
        with self._sending:
            self._connection.send(message)


def main(parent: int, messages: int, blocks: int, log_level: int, argv: list[str]) -> None:
    """Serves the parent on the two sockets that it handed down, until it ends."""
    global in_worker
    in_worker = True
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    sys.argv = argv  # A script that defines steps is run again, and may read its flags.
    for descriptor in (messages, blocks):
        os.set_inheritable(descriptor, False)
    connection, sender = Connection(messages), shared_memory.Sender(socket.socket(fileno=blocks))
    outbox, commands = _Outbox(connection), _Commands()
    logger = logging.getLogger("mmpre")
    logger.setLevel(log_level)
    logger.addHandler(outbox)
    logger.propagate = False
    try:
        while True:
            name, *arguments = connection.recv()
            if name != "next":
                sender.reclaim()  # The parent throws away any earlier answer that it has not taken.
            try:
                item = getattr(commands, name)(*arguments)
                ticket = item and sender.send(*item)
                del item  # The pipeline can fill that memory again at once.
            except Exception as error:
                outbox.answer(None, _portable(error), traceback.format_exc())
            else:
                outbox.answer(ticket)
    except (EOFError, ConnectionError):
        os._exit(0)  # An orderly exit would wait for the pipeline's threads.


def _exit_with(parent: int) -> None:
    # The sockets would show the parent's end only between batches, and not while a fork of it lives.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def _portable(error: Exception) -> Exception:
    """Returns an error that the parent can unpickle without importing a library such as TensorFlow."""
    if isinstance(error, Error) or type(error).__module__ == "builtins":
        try:
            return pickle.loads(pickle.dumps(error))
        except (pickle.PickleError, AttributeError, TypeError):
            pass
    return RuntimeError(f"{type(error).__name__}: {error}")
