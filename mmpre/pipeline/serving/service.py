"""Examples made by the workers of a tf.data service.

The service hands a job's elements over in any order, and when a worker dies it loses some and may never end the job. So
the slots go out as overlapping windows, each a finite job. What comes back is put in order here, and what stays away is
sent out again. Batching and state never leave the trainer.

A dispatcher that starts afresh uses its job and task numbers again, so an old job may be handed another's elements.
Each job therefore holds a lease, and accepts only elements that carry its own token.
"""

import atexit
import collections
import contextlib
import functools
import math
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.cancellation import CancellationManager

from mmpre import limits
from mmpre.core import kernels
from mmpre.errors import ConfigError, Error, StorageError
from mmpre.pipeline import batching, feed
from mmpre.pipeline.building.program import Program, without_autograph
from mmpre.pipeline.lanes import Lane, Lanes
from mmpre.pipeline.order import Order
from mmpre.pipeline.serving import leases

_WINDOWS = 4  # In flight at once, so that workers stay busy while a job starts or ends.
_BUFFER_BYTES = 1 << 30  # For all of them together.
_MIN_WINDOW, _MAX_WINDOW = 4, 512
_STALL_SECONDS = 5.0
_TOKEN = "mmpre/job"
# A worker's death or a dispatcher's restart shows as one of these. Any other error would only happen again.
_PASSING = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError, tf.errors.NotFoundError)

_jobs: "weakref.WeakSet[_Job]" = weakref.WeakSet()


class ServedExamples:
    """Examples made on the workers of the dispatcher at `address`."""

    def __init__(self, members: Sequence[feed.Member], address: str) -> None:
        leases.connect(address).close()
        self._lanes, self._address = Lanes(members), address
        self.programs = self._lanes.programs
        self._graphs: dict[int, _Graph] = {}

    def dataset(self, order: Order, batches: range) -> tf.data.Dataset:
        return self._lanes.dataset(order, batches, lambda lane: self._fetched(lane, order, batches))

    def _fetched(self, lane: Lane, order: Order, batches: range) -> tf.data.Dataset:
        rows = lane.rows(order, batches)
        if id(lane) not in self._graphs:
            buffer_bytes = _BUFFER_BYTES // len(self._lanes.lanes)
            self._graphs[id(lane)] = _Graph(self._address, lane.program, rows.element_spec, buffer_bytes)
        graph = self._graphs[id(lane)]
        specs = graph.specs
        fetcher = _Fetcher(graph, functools.partial(lane.columns, order), batches, order.batch_size)

        def fetch(row: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            values = kernels.call_here("await_service", fetcher.get, row["slot"], returns=list(specs.values()))
            return dict(zip(specs, values, strict=True))

        return rows.map(without_autograph(fetch))


class _Graph:
    """A lane's steps, traced once, so that sending a window needs neither gin nor much Python."""

    def __init__(self, address: str, program: Program, row_specs: dict[str, tf.TensorSpec], buffer_bytes: int) -> None:
        def make(columns: dict[str, tf.Tensor], token: tf.Tensor) -> tf.data.Dataset:
            examples = program(tf.data.Dataset.from_tensor_slices(columns), tf.data.AUTOTUNE)
            examples = examples.map(without_autograph(lambda example: {**example, _TOKEN: token}))
            options = tf.data.Options()
            options.autotune.enabled = False  # AUTOTUNE then means one call for each of the worker's cores.
            options.deterministic = False
            options.threading.max_intra_op_parallelism = 1
            return examples.with_options(options)

        self.address = address
        columns = {key: tf.TensorSpec([None, *spec.shape], spec.dtype) for key, spec in row_specs.items()}
        self.make = tf.function(make, autograph=False).get_concrete_function(columns, tf.TensorSpec([], tf.int64))
        self.sent_specs: dict[str, tf.TensorSpec] = self.make.structured_outputs.element_spec
        self.specs = {key: spec for key, spec in self.sent_specs.items() if key != _TOKEN}
        batching.check_static(self.specs)
        # As a function, unlike eagerly, waiting for an element can be cancelled.
        self.next = tf.function(without_autograph(lambda iterator: iterator.get_next())).get_concrete_function(
            tf.data.IteratorSpec(self.sent_specs)
        )
        size = sum(math.prod(spec.shape) * spec.dtype.size for spec in self.specs.values())
        self.window = int(np.clip(buffer_bytes // (_WINDOWS * size), _MIN_WINDOW, _MAX_WINDOW))


class _Inbox:
    """Examples that have come back, by slot. Jobs hold this rather than the fetcher, which can so be collected."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.awaited: set[int] = set()
        self.examples: dict[int, tuple[Any, ...]] = {}
        self.error: Exception | None = None
        self.last_arrival = time.monotonic()

    def put(self, slot: int, values: tuple[Any, ...]) -> None:
        with self.changed:
            self.last_arrival = time.monotonic()
            if slot in self.awaited:
                self.awaited.remove(slot)
                self.examples[slot] = values
                self.changed.notify_all()

    def fail(self, error: Exception) -> None:
        with self.changed:
            self.error = self.error or error
            self.changed.notify_all()


class _Job(threading.Thread):
    """Sends some rows to the service, and puts what comes back in the inbox."""

    def __init__(self, graph: _Graph, columns: feed.Columns, inbox: _Inbox) -> None:
        super().__init__(name="mmpre-service", daemon=True)
        self.columns, self.inbox, self._graph = columns, inbox, graph
        self.last_news = time.monotonic()
        self.cancellation = CancellationManager()
        self._lease: leases.Lease | None = None
        _jobs.add(self)
        self.start()

    def is_over(self) -> bool:
        """Says whether nothing more will come of it."""
        return not self.is_alive() or bool(self._lease and self._lease.has_ended())

    def run(self) -> None:
        try:
            self._lease = leases.Lease(self._graph.address)
        except OSError:
            return  # The dispatcher may be back when this window is sent again.
        with contextlib.closing(self._lease):
            try:
                with tf.device("CPU:0"), kernels.translated_errors():
                    self._fetch()
            except (tf.errors.OutOfRangeError, *_PASSING):
                pass  # What is missing will be sent again.
            except Exception as error:
                cause = f"{self._graph.address}: a worker failed. It needs this mmpre version and any --module_import."
                if not self._lease.has_ended():  # Or else it may be another job's error.
                    self.inbox.fail(error if isinstance(error, Error) else ConfigError(f"{cause} {error}"))

    def _fetch(self) -> None:
        service, graph, token = tf.data.experimental.service, self._graph, secrets.randbits(63)
        columns = {key: tf.constant(x, tf.as_dtype(x.dtype)) for key, x in self.columns.items()}
        dataset = graph.make(columns, tf.constant(token, tf.int64))
        iterator = iter(
            service.from_dataset_id(
                service.ShardingPolicy.DYNAMIC,
                graph.address,
                service.register_dataset(graph.address, dataset, compression=None, dataset_id=f"{token:x}"),
                graph.sent_specs,
                max_outstanding_requests=len(self.columns["slot"]),
            )
        )
        take = self.cancellation.get_cancelable_function(graph.next)
        for _ in self.columns["slot"]:
            example = take(iterator)
            if int(example[_TOKEN]) != token:
                return
            self.last_news = time.monotonic()
            self.inbox.put(int(example["slot"]), tuple(_to_host(example[key]) for key in graph.specs))


def _to_host(tensor: tf.Tensor) -> Any:
    return np.array(tensor.numpy(), object) if tensor.dtype == tf.string else np.from_dlpack(tensor)


class _Fetcher:
    """Gives one lane's examples by slot, while the next few windows are being made."""

    def __init__(self, graph: _Graph, read: Callable[[range], feed.Columns], batches: range, batch_size: int) -> None:
        self._graph, self._read, self._batches, self._batch_size = graph, read, batches, batch_size
        self._inbox = _Inbox()
        self._unsent = batches
        self._held: feed.Columns | None = None
        self._running: collections.deque[_Job] = collections.deque()
        weakref.finalize(self, _cancel, self._running)

    def get(self, slot: int) -> tuple[Any, ...]:
        """Waits for a slot's example. Slots are asked for in order, or else it starts afresh from that one."""
        inbox = self._inbox
        with inbox.changed:
            if slot not in inbox.awaited and slot not in inbox.examples:
                _cancel(self._running)
                inbox.awaited.clear()
                inbox.examples.clear()
                self._unsent, self._held = self._batches[self._batches.index(slot // self._batch_size) :], None
            while self._running and self._running[0].columns["slot"][-1] < slot:
                self._running.popleft().cancellation.start_cancel()
            while len(self._running) < _WINDOWS and (columns := self._next_window(slot)):
                inbox.awaited.update(columns["slot"].tolist())
                self._running.append(_Job(self._graph, columns, inbox))
            self._wait(slot)
            return inbox.examples.pop(slot)

    def _next_window(self, first_slot: int) -> feed.Columns | None:
        size = self._graph.window
        while self._held is None or not len(self._held["slot"]):
            if not self._unsent:
                return None
            count = max(1, size // self._batch_size)
            columns, self._unsent = self._read(self._unsent[:count]), self._unsent[count:]
            self._held = _rows(columns, columns["slot"] >= first_slot)
        window, self._held = _rows(self._held, slice(size)), _rows(self._held, slice(size, None))
        return window

    def _wait(self, slot: int) -> None:
        inbox, since, patience = self._inbox, time.monotonic(), _STALL_SECONDS
        while not inbox.changed.wait_for(lambda: slot in inbox.examples or inbox.error, timeout=0.25):
            now, limit = time.monotonic(), limits.current().service_wait_seconds
            if now - max(since, inbox.last_arrival) > limit:
                inbox.fail(
                    StorageError(
                        f"{self._graph.address}: no worker has delivered anything for {limit:g} s. Start `mmpre "
                        f"serve worker`, or raise {limits.variable('service_wait_seconds')}."
                    )
                )
            elif self._running[0].is_over():
                self._send_again(now - patience)
            elif now - self._running[0].last_news > patience:
                patience *= 2  # It may be a slow example rather than a dead worker.
                self._send_again(now - _STALL_SECONDS)
        if inbox.error and slot not in inbox.examples:
            raise inbox.error

    def _send_again(self, stalled_before: float) -> None:
        """Replaces every job that has stalled, since one death takes examples from all the windows."""
        for place, job in enumerate(list(self._running)):
            missing = np.isin(job.columns["slot"], list(self._inbox.awaited))
            if missing.any() and (job.is_over() or job.last_news < stalled_before):
                job.cancellation.start_cancel()
                self._running[place] = _Job(self._graph, _rows(job.columns, missing), self._inbox)


def _rows(columns: feed.Columns, chosen: Any) -> feed.Columns:
    return {key: column[chosen] for key, column in columns.items()}


def _cancel(running: collections.deque[_Job]) -> None:
    while running:
        running.pop().cancellation.start_cancel()


@atexit.register
def _stop_before_exit() -> None:
    """A daemon thread that comes back from TensorFlow while Python shuts down would abort the process."""
    for job in list(_jobs):
        job.inbox.fail(StorageError("Python is exiting."))
        job.cancellation.start_cancel()
    deadline = time.monotonic() + _STALL_SECONDS
    for job in list(_jobs):
        job.join(max(0, deadline - time.monotonic()))
