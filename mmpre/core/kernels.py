"""Host kernels: NumPy functions that a TensorFlow graph calls by a stable name.

`tf.numpy_function` names a function by a counter, which means nothing to a tf.data service worker in another
process. A kernel is entered under a fixed token when its module is imported, so any process that has imported mmpre
can run the graph. This module is the only one that touches TensorFlow's private registry.
"""

import atexit
import collections
import contextlib
import functools
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow as tf
from tensorflow.python.ops import script_ops

from mmpre import errors, stalls

_TOKEN_PREFIX = "mmpre/"
_EXIT_WAIT_SECONDS = 30
_RAISED = re.compile(r"<mmpre (\w+)>(\[.*\])</mmpre>")
_entries: dict[str, Callable[..., Any]] = {}  # TensorFlow's registry holds weak references only.
_timers: list[dict[str, float]] = []
_timer_lock = threading.Lock()
_running: set[int] = set()
_exiting = threading.Event()


class Kernel:
    """A stateless host function, callable on tensors, eagerly or in a graph.

    Attributes:
        name: Its stable name.
        function: The NumPy function itself, for other kernels to call.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Any, returns: tf.TensorSpec | Sequence[tf.TensorSpec]) -> Any:
        """Calls the function and returns a tensor for `returns`, or a tuple of them if that is a sequence.

        Arguments may be tensors or Python values; a Python float keeps its 64 bits.
        """
        specs = [returns] if isinstance(returns, tf.TensorSpec) else list(returns)
        inputs = [tf.convert_to_tensor(np.float64(x) if isinstance(x, float) else x) for x in arguments]
        with tf.device("CPU:0"), translated_errors():
            outputs = tf.raw_ops.PyFuncStateless(
                input=inputs, token=_TOKEN_PREFIX + self.name, Tout=[spec.dtype for spec in specs], name=self.name
            )
        for output, spec in zip(outputs, specs, strict=True):
            output.set_shape(spec.shape)
        return outputs[0] if isinstance(returns, tf.TensorSpec) else tuple(outputs)


@functools.cache
def _limit_opencv_threads() -> None:
    """tf.data runs one example per thread, and OpenCV's own threads would only compete with those.

    OpenCV has one setting for the whole process, which is not safe to switch back and forth among threads.
    """
    if "OPENCV_FOR_THREADS_NUM" not in os.environ:
        cv2.setNumThreads(1)


def _run(name: str, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    if _exiting.is_set():
        raise RuntimeError("Python is exiting.")
    _limit_opencv_threads()
    started = time.thread_time()
    _running.add(threading.get_ident())
    try:
        results = function(*map(_to_python, arguments))
    except errors.Error as error:
        raise RuntimeError(
            f"<mmpre {type(error).__name__}>{json.dumps(error.args, ensure_ascii=False)}</mmpre>"
        ) from None
    finally:
        _running.discard(threading.get_ident())
    if _timers:
        with _timer_lock:
            for timer in _timers:
                timer[name] += time.thread_time() - started
    results = results if isinstance(results, tuple) else (results,)
    return [result.encode(errors="surrogateescape") if isinstance(result, str) else result for result in results]


def kernel(name: str, *, replace: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Registers a NumPy function as a host kernel.

    The function gets scalar tensors as Python values (text as str) and all others as arrays, which it must not change.
    It returns one result or a tuple: arrays or NumPy scalars of the promised dtypes, or str. Large results belong in
    `buffers.empty`. It should spend its time in calls that release the GIL.
    """

    def register(function: Callable[..., Any]) -> Kernel:
        if name in _entries and not replace:
            raise ValueError(f"A kernel named {name!r} is already registered.")
        _entries[name] = functools.partial(_run, name, function)
        script_ops._py_funcs._funcs[_TOKEN_PREFIX + name] = _entries[name]
        return Kernel(name, function)

    return register


def call_here(name: str, function: Callable[..., Any], *arguments: Any, returns: Sequence[tf.TensorSpec]) -> Any:
    """Calls a function as a kernel without registering it, so it runs only in this process.

    Any state that it holds is no part of an iterator's checkpoint. It is called only if a result is used.
    """
    dtypes = [spec.dtype for spec in returns]
    outputs = tf.numpy_function(functools.partial(_run, name, function), arguments, dtypes, stateful=False)
    outputs = tf.nest.flatten(outputs)  # Eagerly, a single result comes without its list.
    return [tf.ensure_shape(output, spec.shape) for output, spec in zip(outputs, returns, strict=True)]


def _to_python(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


@contextlib.contextmanager
def translated_errors() -> Iterator[None]:
    """Raises an mmpre error that a kernel raised as itself again, without TensorFlow's wrapping."""
    try:
        yield
    except tf.errors.OpError as wrapped:
        found = _RAISED.search(wrapped.message)
        if found is None:
            raise
        raise getattr(errors, found[1], errors.Error)(*json.loads(found[2])) from None


@contextlib.contextmanager
def timed() -> Iterator[dict[str, float]]:
    """Adds up the CPU seconds that each kernel takes, in any thread, while the block runs."""
    timer: dict[str, float] = collections.defaultdict(float)
    with _timer_lock:
        _timers.append(timer)
    try:
        yield timer
    finally:
        with _timer_lock:
            _timers[:] = [other for other in _timers if other is not timer]


@atexit.register
def _stop_before_exit() -> None:
    """Lets prefetching threads leave Python. One that wants the GIL while Python shuts down aborts the process."""
    _exiting.set()
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while _running.copy() - stalls.stuck_threads() and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)  # Kernels now fail at once, which fills tf.data's buffers and leaves its threads idle.
