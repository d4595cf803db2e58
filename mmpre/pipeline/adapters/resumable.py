"""Makes a dataset whose iterator TensorFlow can checkpoint as a position, with nothing that it has buffered."""

import collections
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core import kernels
from mmpre.core.steps import Example
from mmpre.pipeline.building.program import without_autograph
from mmpre.pipeline.handover import to_numpy

# TensorFlow does not say when an iterator is abandoned, so only the last few keep their work in progress.
_MAX_OPEN_ITERATORS = 3

Build = Callable[[str, int], tf.data.Dataset]


def resumable(
    build: Build,
    position_after: Callable[[Example], Any],
    identity: str,
    start: int = 0,
    *,
    on_start: Callable[[], None] = lambda: None,
) -> tf.data.Dataset:
    """Returns the elements of `build(identity, start)`.

    The pipeline runs beside the returned dataset, which only asks it for the element at a position. An iterator's
    whole state is therefore `identity` and that position, and a restored one builds the pipeline again from them.

    Args:
        build: Returns the elements from a position on. It gets a checkpoint's identity, and raises if that is foreign.
        position_after: Returns the position that follows an element.
        identity: Says which stream this is.
        start: The first position.
        on_start: Is called whenever an iterator asks for the element there.
    """
    build = functools.lru_cache(maxsize=1)(build)
    element_spec = build(identity, start).element_spec
    specs = tf.nest.flatten(element_spec, expand_composites=True)
    iterators = _Iterators(build)

    def take(identity: str, position: int) -> tuple[Any, ...]:
        if position == start:
            on_start()
        with tf.device("CPU:0"), kernels.translated_errors():
            iterator = iterators.pop(identity, position)
            if (element := next(iterator, None)) is None:
                return np.False_, np.int64(position), *(np.zeros(0, spec.dtype.as_numpy_dtype) for spec in specs)
            position = int(position_after(element))
            iterators.put(identity, position, iterator)
            return np.True_, np.int64(position), *map(_as_array, tf.nest.flatten(element, expand_composites=True))

    def advance(state: tuple[tf.Tensor, tf.Tensor], _: tf.Tensor) -> tuple[Any, Any]:
        returns = [tf.TensorSpec([], tf.bool), tf.TensorSpec([], tf.int64)]
        returns += [tf.TensorSpec(None, spec.dtype) for spec in specs]
        found, position, *values = kernels.call_here("take_element", take, *state, returns=returns)
        return (state[0], position), (found, tuple(values))

    def restore_shapes(_: tf.Tensor, values: tuple[tf.Tensor, ...]) -> Example:
        shaped = [tf.ensure_shape(value, spec.shape) for value, spec in zip(values, specs, strict=True)]
        return tf.nest.pack_sequence_as(element_spec, shaped, expand_composites=True)

    with tf.device("CPU:0"):
        state = tf.constant(identity), tf.constant(start, tf.int64)
        steps = tf.data.Dataset.range(1 << 62).scan(state, without_autograph(advance))
        weakref.finalize(steps, iterators.clear).atexit = False
        dataset = steps.take_while(without_autograph(lambda found, _: found)).map(without_autograph(restore_shapes))
        return dataset.with_options(_options())


class _Iterators:
    """The pipeline's running iterators, by where each stands."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._waiting: collections.deque[tuple[str, int, Iterator[Example]]] = collections.deque()
        self._lock = threading.Lock()

    def pop(self, identity: str, position: int) -> Iterator[Example]:
        with self._lock:
            for place, entry in enumerate(self._waiting):
                if entry[:2] == (identity, position):
                    del self._waiting[place]
                    return entry[2]
        return iter(self._build(identity, position))

    def put(self, identity: str, position: int, iterator: Iterator[Example]) -> None:
        with self._lock:
            self._waiting.appendleft((identity, position, iterator))
            if len(self._waiting) > _MAX_OPEN_ITERATORS:
                self._waiting.pop()

    def clear(self) -> None:
        self._waiting.clear()


def _as_array(tensor: tf.Tensor) -> np.ndarray:
    return np.array(tensor.numpy(), object) if tensor.dtype == tf.string else to_numpy(tensor)


def _options() -> tf.data.Options:
    options = tf.data.Options()
    # Then the user's later maps, batches and prefetches do not save their buffers either.
    options.experimental_symbolic_checkpoint = True
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_warm_start = False
    return options
