"""Host kernels: NumPy functions that a TensorFlow graph calls by a stable name.

`tf.numpy_function` names a function by a counter, which means nothing to a tf.data service worker in another
process. A kernel is entered under a fixed token when its module is imported, so any process that has imported mmpre
can run the graph. This module is the only one that touches TensorFlow's private registry.
"""

import collections
import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow as tf
from tensorflow.python.ops import script_ops

from mmpre import errors

# tf.data runs one example per thread; OpenCV's own threads would only compete with those.
cv2.setNumThreads(0)

_TOKEN_PREFIX = "mmpre/"
_RAISED = re.compile(r"<mmpre (\w+)>(.*?)</mmpre>", re.DOTALL)
_kernels: dict[str, "Kernel"] = {}  # TensorFlow's registry holds weak references only.
_timers: list[collections.Counter[str]] = []
_timer_lock = threading.Lock()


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

    def _run(self, *arguments: Any) -> list[Any]:
        started = time.thread_time()
        try:
            results = self.function(*map(_to_python, arguments))
        except errors.Error as error:
            raise RuntimeError(mark_error(error)) from None
        if _timers:
            with _timer_lock:
                for timer in _timers:
                    timer[self.name] += time.thread_time() - started  # type: ignore[assignment]
        results = results if isinstance(results, tuple) else (results,)
        return [result.encode(errors="surrogateescape") if isinstance(result, str) else result for result in results]


def kernel(name: str) -> Callable[[Callable[..., Any]], Kernel]:
    """Registers a NumPy function as a host kernel.

    The function gets scalar tensors as Python values (text as str) and all others as arrays, which it must not change.
    It returns one result or a tuple: arrays or NumPy scalars of the promised dtypes, or str. Large results belong in
    `buffers.empty`. It should spend its time in calls that release the GIL.
    """

    def register(function: Callable[..., Any]) -> Kernel:
        if name in _kernels:
            raise ValueError(f"A kernel named {name!r} is already registered.")
        made = _kernels[name] = Kernel(name, function)
        made.__dict__["_entry"] = script_ops._py_funcs._funcs[_TOKEN_PREFIX + name] = made._run
        return made

    return register


def _to_python(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def mark_error(error: errors.Error) -> str:
    """Returns a text that `translated_errors` turns back into the error, after TensorFlow has wrapped it."""
    kind = errors.DataError if isinstance(error, errors.MediaError) else type(error)
    return f"<mmpre {kind.__name__}>{error}</mmpre>"


@contextlib.contextmanager
def translated_errors() -> Iterator[None]:
    """Raises an mmpre error that a kernel raised as itself again, without TensorFlow's wrapping."""
    try:
        yield
    except tf.errors.OpError as wrapped:
        found = _RAISED.search(wrapped.message)
        if found is None:
            raise
        raise getattr(errors, found[1], errors.Error)(found[2]) from None


@contextlib.contextmanager
def timed() -> Iterator[collections.Counter[str]]:
    """Adds up the CPU seconds that each kernel takes, in any thread, while the block runs."""
    timer: collections.Counter[str] = collections.Counter()
    with _timer_lock:
        _timers.append(timer)
    try:
        yield timer
    finally:
        with _timer_lock:
            _timers[:] = [other for other in _timers if other is not timer]
