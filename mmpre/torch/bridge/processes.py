"""How the DataLoader starts and ends its workers, so that none outlives its trainer or leaves a file behind."""

import contextlib
import multiprocessing.context
import multiprocessing.util
import os
import signal
import sys
import threading
import time
import types
from typing import Any

_starting = threading.Lock()


class _Worker(multiprocessing.context.SpawnProcess):
    def start(self) -> None:
        with _starting, contextlib.ExitStack() as stack:
            # The worker inherits the mask, so Ctrl-C reaches only the trainer, which decides what it means.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            # Python would run the trainer's script again in the worker, with its imports and any unguarded code.
            stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            sys.modules["__main__"] = types.ModuleType("__main__")
            super().start()

    def run(self) -> None:
        threading.Thread(target=_exit_with_trainer, daemon=True).start()
        super().run()

    def join(self, timeout: float | None = None) -> None:
        # The DataLoader would wait for a batch that nobody wants. A worker has nothing to save.
        if self.is_alive():
            self.kill()
        super().join(timeout)


def _exit_with_trainer() -> None:
    # The DataLoader looks only between batches, and not for a trainer that died while the worker was starting.
    trainer: Any = multiprocessing.parent_process()
    while os.getppid() == trainer.pid:
        time.sleep(0.2)
    os._exit(0)


class WorkerContext(multiprocessing.context.SpawnContext):
    """A DataLoader's `multiprocessing_context`.

    Attributes:
        workers: The processes that it has made.
    """

    def __init__(self) -> None:
        self.workers: list[_Worker] = []
        self._locks: list[Any] = []

    def Process(self, **arguments: Any) -> _Worker:  # type: ignore[override]
        self.workers.append(_Worker(**arguments))
        return self.workers[-1]

    def Lock(self) -> Any:
        return self._remember(super().Lock())

    def Semaphore(self, value: int = 1) -> Any:
        return self._remember(super().Semaphore(value))

    def BoundedSemaphore(self, value: int = 1) -> Any:
        return self._remember(super().BoundedSemaphore(value))

    def _remember(self, lock: Any) -> Any:
        self._locks.append(lock)
        return lock

    def unlink_locks(self) -> None:
        """Removes the files in /dev/shm that name the queues' locks. Call it once no worker has yet to open them.

        Python does this only on an orderly exit, so a scheduler that kills a whole job would leave them there.
        """
        finalizers = multiprocessing.util._finalizer_registry  # type: ignore[attr-defined]
        names = [(lock._semlock.name,) for lock in self._locks]
        for finalizer in list(finalizers.values()):
            if finalizer._args in names:
                finalizer()
        self._locks.clear()
