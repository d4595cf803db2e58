"""Runs traced functions over a dataset in as few maps as will do, with the decoded bytes in flight bounded."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from mmpre import limits
from mmpre.core.plans import AudioPlan, VideoPlan, plans_in
from mmpre.core.steps import Example

_SMALL_BYTES = 32 << 20  # A plan of a fixed size up to this is not worth weighing.
_LEAST_THREADS = 6  # The budget is that of at least this many.


def without_autograph(function: Callable[..., Any]) -> Any:
    """Keeps AutoGraph off a mapped function. It would take seconds to rewrite every step, and garble their errors."""
    return tf.autograph.experimental.do_not_convert(function)


@dataclasses.dataclass(frozen=True)
class Traced:
    """A function from one example to another.

    Attributes:
        input_spec: What it takes.
        weigh: Returns how many bytes it will decode for an example, if that can be a lot.
    """

    function: Callable[[Example], Example]
    input_spec: Any
    weigh: Callable[[Example], tf.Tensor] | None = None


# A function, or else a transformation of the whole dataset.
Part = Traced | Callable[[tf.data.Dataset], tf.data.Dataset]


def apply(parts: Sequence[Part], dataset: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
    """Applies the parts in turn, on up to `parallel` examples at once. Neighbouring functions share a map."""
    pending: list[Traced] = []
    for part in [*parts, None]:
        if isinstance(part, Traced) and not (part.weigh and parallel > 1):
            pending.append(part)
            continue
        if pending:
            dataset = dataset.map(without_autograph(_composed(pending)), num_parallel_calls=parallel)
            pending = []
        if part is not None:
            dataset = _bounded_map(part, dataset, parallel) if isinstance(part, Traced) else part(dataset)
    return dataset


def _composed(parts: Sequence[Traced]) -> Callable[[Example], Example]:
    return lambda example: functools.reduce(lambda value, part: part.function(value), parts, example)


def _bounded_map(part: Traced, plans: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
    """A parallel map bounds its work by count, so a large example is followed by blanks that take up its places.

    Unlike a semaphore, that holds no state and blocks no thread.
    """
    budget = limits.current().decoded_bytes_per_thread * max(_LEAST_THREADS, parallel // 2 - 1)
    specs = []

    def with_blanks(plan: Example) -> tf.data.Dataset:
        fitting = tf.math.floor(budget / part.weigh(plan))  # type: ignore[misc]
        places = tf.math.ceil((parallel + 1) / fitting)  # The result that is being waited for has left its place.
        places = tf.data.Dataset.range(tf.cast(tf.clip_by_value(places, 1, parallel), tf.int64))
        # `Dataset.enumerate` would run TensorFlow's graph optimiser again for each example.
        return tf.data.Dataset.zip(places, tf.data.Dataset.from_tensors(plan).repeat())

    def work(plan: Example) -> tf.Tensor:
        example = part.function(plan)
        specs.append(tf.nest.map_structure(tf.type_spec_from_value, example))
        return _wrap(example)

    def run(place: tf.Tensor, plan: Example) -> tuple[tf.Tensor, tf.Tensor]:
        return place == 0, tf.cond(place == 0, lambda: work(plan), lambda: tf.raw_ops.OptionalNone())

    spaced = plans.flat_map(without_autograph(with_blanks))
    results = spaced.map(without_autograph(run), num_parallel_calls=parallel)
    real = results.filter(without_autograph(lambda is_real, _: is_real))
    return real.map(without_autograph(lambda _, wrapped: _unwrap(wrapped, specs[0])))


def scale_for(plan_spec: Mapping[str, Any]) -> Callable[[Example], tf.Tensor] | None:
    """Returns `Traced.weigh` for the function that decodes such plans."""
    shapes = [
        [*(plan.frames.shape if isinstance(plan, VideoPlan) else ()), *plan.static_size]
        for plan in plans_in(dict(plan_spec))
        if not isinstance(plan, AudioPlan)
    ]
    is_small = all(None not in shape and 3 * math.prod(shape) <= _SMALL_BYTES for shape in shapes)
    return None if is_small else _pixel_bytes


def _pixel_bytes(example: Example) -> tf.Tensor:
    total = tf.constant(0.0)
    for plan in plans_in(example):
        if not isinstance(plan, AudioPlan):
            frames = tf.size(plan.frames) if isinstance(plan, VideoPlan) else 1
            total += 3 * tf.cast(frames, tf.float32) * tf.reduce_prod(tf.cast(plan.size, tf.float32))
    return total


def switch(
    branches: Sequence[Sequence[Traced]], choose: Callable[[Example], tuple[tf.Tensor, Sequence[Example]]]
) -> tuple[Traced, Traced]:
    """Returns parts that send each example through one of several lists of functions, whose results must be alike.

    `choose` returns the number of an example's branch, and the example as each branch would take it.
    """

    def begin(example: Example) -> Example:
        number, inputs = choose(example)

        def start(parts: Sequence[Traced], own: Example) -> Example:
            plan, weigh = _composed(parts[:-1])(own), parts[-1].weigh
            return {"branch": number, "plan": _wrap(plan), "bytes": weigh(plan) if weigh else tf.constant(0.0)}

        return tf.switch_case(number, [functools.partial(start, *each) for each in zip(branches, inputs, strict=True)])

    def end(begun: Example) -> Example:
        def finish(last: Traced) -> Example:
            return last.function(_unwrap(begun["plan"], last.input_spec))

        return tf.switch_case(begun["branch"], [functools.partial(finish, parts[-1]) for parts in branches])

    first, second = (tf.function(each, autograph=False) for each in (begin, end))
    is_weighed = any(parts[-1].weigh for parts in branches)
    return Traced(first, None), Traced(second, None, (lambda begun: begun["bytes"]) if is_weighed else None)


def _wrap(example: Example) -> tf.Tensor:
    """Returns an example of any spec as one scalar, by reference."""
    return tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(example, expand_composites=True))


def _unwrap(wrapped: tf.Tensor, spec: Any) -> Example:
    flat = tf.nest.flatten(spec, expand_composites=True)
    values = tf.raw_ops.OptionalGetValue(
        optional=wrapped, output_types=[each.dtype for each in flat], output_shapes=[each.shape for each in flat]
    )
    return tf.nest.pack_sequence_as(spec, values, expand_composites=True)
