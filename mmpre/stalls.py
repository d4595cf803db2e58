"""Reads that do not return, as on a mount that hangs: a warning names the file, and Ctrl-C still works."""

import atexit
import contextlib
import logging
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

_WARNING_SECONDS = 10.0
_STUCK_SECONDS = 1.0  # After Ctrl-C, or at the end, nothing waits for a read that has taken this long.
_POLL_SECONDS = 0.25

_reads: dict[int, tuple[Any, float]] = {}  # By thread: the path, and when the read began.
_is_watching = False


class Watch:
    """A context in which this thread waits for a file."""

    def __init__(self, path: Any) -> None:
        self._path = path

    def __enter__(self) -> None:
        global _is_watching
        if not _is_watching:
            _is_watching = True
            threading.Thread(target=_warn_of_stalls, name="mmpre-stalls", daemon=True).start()
        _reads[threading.get_ident()] = self._path, time.monotonic()

    def __exit__(self, *_: object) -> None:
        _reads.pop(threading.get_ident(), None)


def stuck_threads() -> set[int]:
    """Returns the threads that are not worth waiting for, as they are in a read that does not return."""
    return {thread for thread, (_, began) in _reads.copy().items() if time.monotonic() - began > _STUCK_SECONDS}


def _warn_of_stalls() -> None:
    warned: set[tuple[Any, float]] = set()
    while True:
        time.sleep(_WARNING_SECONDS / 5)
        stalled = {read for read in _reads.copy().values() if time.monotonic() - read[1] > _WARNING_SECONDS}
        for path in {path for path, _ in stalled} - {path for path, _ in warned}:
            message = "%s: a read has not returned after %g seconds. Still waiting. Check its disk, mount or network."
            logging.getLogger("mmpre").warning(message, path, _WARNING_SECONDS)
        warned = stalled


def interruptible(iterator: Iterator[_T]) -> Iterator[_T]:
    """Lets Ctrl-C end a wait for an iterator that blocks in native code, as TensorFlow's do.

    Keep no other reference to it: dropping it waits for its threads too. After an interrupt, drop the result.
    """
    return _Relay(iterator) if threading.current_thread() is threading.main_thread() else iterator


class _Relay(Generic[_T]):
    """Has another thread own an iterator, and advance it on request."""

    def __init__(self, iterator: Iterator[_T]) -> None:
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._is_waiting = False
        arguments = [iterator], self._requests, self._replies
        self._thread = threading.Thread(target=_serve, args=arguments, name="mmpre-iterator", daemon=True)
        self._thread.start()

    def __iter__(self) -> "_Relay[_T]":
        return self

    def __next__(self) -> _T:
        if not self._is_waiting:
            self._is_waiting = True
            self._requests.put(True)
        while True:
            # The timeout is for a signal that the system gave to another thread.
            with contextlib.suppress(queue.Empty):
                item, error = self._replies.get(timeout=_POLL_SECONDS)
                break
        self._is_waiting = False
        if error is None:
            return item
        try:
            raise error
        finally:
            del error  # It would be in a cycle with this frame, and keep the iterator's threads alive.

    def __del__(self) -> None:
        if sys.is_finalizing():
            return
        self._requests.put(False)
        if threading.current_thread() is threading.main_thread() and not self._is_waiting:
            while self._thread.is_alive() and not stuck_threads():
                self._thread.join(_POLL_SECONDS)


def _serve(owned: list[Iterator[Any]], requests: queue.SimpleQueue[bool], replies: queue.SimpleQueue[Any]) -> None:
    iterator = owned.pop()
    while requests.get():
        try:
            replies.put((next(iterator), None))
        except BaseException as error:
            replies.put((None, error))


@contextlib.contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """For a command: after Ctrl-C, the process ends even if a stuck read keeps the block from ending."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Python's own handler cannot run while the main thread is in native code, but it writes the signal's number here.
    receiver, sender = os.pipe()
    os.set_blocking(sender, False)
    before, ended = signal.set_wakeup_fd(sender, warn_on_full_buffer=False), threading.Event()

    def listen() -> None:
        with open(receiver, "rb", buffering=0) as signals:
            while number := signals.read(1):
                while number[0] in (signal.SIGINT, signal.SIGTERM) and not ended.wait(_POLL_SECONDS):
                    _exit_if_stuck()

    threading.Thread(target=listen, name="mmpre-interrupts", daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        _exit_if_stuck()
        raise
    finally:
        ended.set()
        signal.set_wakeup_fd(before)
        os.close(sender)


def _exit_if_stuck() -> None:
    """Ends an interrupted process at once if a thread is stuck in a read, since Python would wait for it for ever."""
    deadline = time.monotonic() + _STUCK_SECONDS + _POLL_SECONDS
    while _reads and not stuck_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    reads = _reads.copy()
    if paths := [reads[thread][0] for thread in stuck_threads() & reads.keys()]:
        logging.getLogger("mmpre").warning("%s: interrupted while waiting for a read of this file.", paths[0])
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(128 + signal.SIGINT)


@atexit.register
def _exit_after_interrupt() -> None:
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        _exit_if_stuck()


def _forget_threads() -> None:
    global _is_watching
    _is_watching = False
    _reads.clear()


os.register_at_fork(after_in_child=_forget_threads)
