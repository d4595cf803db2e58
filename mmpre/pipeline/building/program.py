"""A recipe's steps, traced for one kind of input."""

import contextlib
import dataclasses
import fnmatch
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from mmpre.core.finish_kernel import apply_finish
from mmpre.core.finishing import Finish, Unfinished, inputs_of
from mmpre.core.packers import ASSIGNED_ROWS
from mmpre.core.steps import Example, Step
from mmpre.errors import ConfigError, Error, suggest
from mmpre.pipeline import kept_columns
from mmpre.pipeline.building import maps
from mmpre.pipeline.building.fingerprints import Fingerprint, name_of
from mmpre.pipeline.building.maps import without_autograph
from mmpre.pipeline.building.recipe import Recipe

# The stream's own account of a batch travels in features with this prefix, which steps and users never see.
REPORT = "report/"
# What the pipeline needs back from the steps, and what it takes too if it is there.
_REQUIRED_KEYS = ("id", "row", "error")
_OPTIONAL_KEYS = ("member", "slot", "dropped", "position", ASSIGNED_ROWS)


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """Some stages of a recipe, compiled. Calling it on a dataset applies them, one result for each element.

    Attributes:
        element_spec: What it gives. After the tensor stage that is the outputs, with `id`, `row` and `error`.
        finishes: The normalisations that it leaves undone, for whoever stacks the batch or takes it.
        fingerprint: What decides the recipe's values.
    """

    parts: tuple[maps.Part, ...]
    element_spec: Mapping[str, Any]
    finishes: tuple[Finish, ...]
    fingerprint: Fingerprint

    def __call__(self, dataset: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        return maps.apply(self.parts, dataset, parallel)

    def apply_to(self, example: Example) -> Example:
        """Returns one example after the steps and `finishes`. Only a plain seqio preprocessor needs a dataset."""
        for part in self.parts:
            if isinstance(part, maps.Traced):
                example = part.function(example)
            else:
                example = part(tf.data.Dataset.from_tensors(example)).get_single_element()
        return functools.reduce(apply_finish, self.finishes, example)

    def finish(self, examples: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        """Applies `finishes` to each example, for uses that never stack a batch."""
        if not self.finishes:
            return examples
        finish = without_autograph(lambda example: functools.reduce(apply_finish, self.finishes, example))
        return examples.map(finish, num_parallel_calls=parallel)


def compile_stages(
    recipe: Recipe, stages: Sequence[str], inputs: tf.data.Dataset, unfinished: Sequence[Finish] = ()
) -> Program:
    """Traces these stages for the elements of `inputs`, which is not read. Raises ConfigError, naming the step.

    Neighbouring `Step`s are one function, except that decoding starts a new one, so that plans can be weighed.
    `unfinished` is what the batches of a compact stream still lack when they reach the batch steps.
    """

    def kind(entry: tuple[str, Any]) -> tuple[bool, bool]:
        return isinstance(entry[1], Step), entry[0] in ("decode", "tensor")

    listed = ((stage, step) for stage in stages for step in recipe.steps[stage])
    runs = [(*key, [step for _, step in run]) for key, run in itertools.groupby(listed, kind)]
    if "tensor" in stages and not (runs and runs[-1][0]):
        runs.append((True, False, []))
    parts: list[maps.Part] = []
    finishes = list(unfinished)
    if unfinished and (plain := [step for own, _, steps in runs if not own for step in steps]):
        raise _needs_floats(plain[0], unfinished[0].key)

    def run_steps(steps: Sequence[Step], selects: bool) -> Callable[[Example], Example]:
        def run(example: Example) -> Example:
            example, report = split_report(example)
            if unfinished:
                example, finishes[:] = _apply_to_compact_batch(recipe, steps, example, unfinished)
                return example | report
            example, deferred = _apply(recipe, steps, example, defer=selects)
            if not selects:
                return example | report
            example, finishes[:] = _select(recipe, example, deferred)
            return example

        return run

    with recipe.config.active(), tf.device("CPU:0"):
        for run in runs:
            (own, decodes, steps), spec = run, inputs.element_spec
            if own:  # As a tf.function it is traced once, however often a stream seeks.
                traced = tf.function(run_steps(steps, "tensor" in stages and run is runs[-1]), autograph=False)
                parts.append(maps.Traced(traced, spec, maps.scale_for(spec) if decodes else None))
            else:
                parts.append(functools.partial(_preprocess, recipe, steps))
            inputs = maps.apply(parts[-1:], inputs, 1)
    return Program(tuple(parts), inputs.element_spec, tuple(finishes), recipe.fingerprint())


def pack(recipe: Recipe, window: tf.data.Dataset) -> tf.data.Dataset:
    """Packs one window of planned examples."""
    for step in recipe.steps["pack"]:
        with recipe.config.active(), _blaming(step, window.element_spec):
            window = step.call(window, recipe.split) if isinstance(step, Step) else step(window)
    return window


def split_report(batch: Example) -> tuple[Example, Example]:
    """Returns a batch's own features, and those of its report."""
    report = {key: value for key, value in batch.items() if key.startswith(REPORT)}
    return {key: value for key, value in batch.items() if key not in report}, report


class _Applied(NamedTuple):
    """A `Finish` that may yet be taken back: the features that it read, and what it made of them."""

    finish: Finish
    read: Example
    finished: tf.Tensor


def _apply(recipe: Recipe, steps: Sequence[Step], example: Example, *, defer: bool) -> tuple[Example, list[Finish]]:
    """Applies the steps, except that with `defer` it takes back, and returns, each `Finish` that no later step used."""
    applied: dict[str, _Applied] = {}
    for step in steps:
        with _blaming(step, example):
            unfinished = None
            if defer and recipe.compact and step.takes_unfinished:
                example, unfinished = _take_back(example, applied.values())
            example, finishes = _run(recipe, step, example, unfinished)
            for key, finish in finishes.items():
                read = {name: example[name] for name in (key, *finish.inputs.values())}
                example = apply_finish(example, finish)
                applied[key] = _Applied(finish, read, example[key])
    example, finishes = _take_back(example, applied.values() if defer else ())
    return example, list(finishes.values())


def _apply_to_compact_batch(
    recipe: Recipe, steps: Sequence[Step], batch: Example, unfinished: Sequence[Finish]
) -> tuple[Example, list[Finish]]:
    """Applies batch steps. One that does not take uint8 pixels gets stand-ins for them, which it must leave alone."""
    finishes = {finish.key: finish for finish in unfinished}
    for step in steps:
        with _blaming(step, batch):
            if step.takes_unfinished:
                batch, finishes = _run(recipe, step, batch, finishes)
                continue
            hidden = {key: batch[key] for key in (*finishes, *inputs_of(list(finishes.values())))}
            stand_ins = {
                key: tf.identity(tf.zeros(finish.shape_of(batch, 1), finish.table.dtype))
                for key, finish in finishes.items()
            }
            batch, _ = _run(recipe, step, {key: x for key, x in batch.items() if key not in hidden} | stand_ins, None)
        for key, stand_in in stand_ins.items():
            if not _is_untouched(batch, key, stand_in):
                raise _needs_floats(step, key)
        batch |= hidden
    return batch, list(finishes.values())


def _run(recipe: Recipe, step: Step, example: Example, unfinished: Unfinished) -> tuple[Example, dict[str, Finish]]:
    """Returns the example after a step, and the `Finish`es that it lacks, by key."""
    result, finish = step.run(example, recipe.split, unfinished=unfinished)
    kept_columns.check_step(recipe.keep if step.stage != "batch" else (), step, example, result)
    return result, {**(unfinished or {}), **({finish.key: finish} if finish else {})}


def _take_back(example: Example, applied: Iterable[_Applied]) -> tuple[Example, dict[str, Finish]]:
    finishes = {}
    for finish, read, finished in applied:
        if _is_untouched(example, finish.key, finished) and not any(key in example for key in finish.inputs.values()):
            example, finishes[finish.key] = example | read, finish
    return example, finishes


def _is_untouched(example: Example, key: str, tensor: tf.Tensor) -> bool:
    return [name for name, value in example.items() if value is tensor] == [key] and not tensor.consumers()


def _needs_floats(step: Any, key: str) -> ConfigError:
    return ConfigError(
        f"These examples cannot be compact: the batch step {name_of(step)} needs `{key}` normalised. Leave out "
        "`compact`, or do that step's work in the training loop."
    )


def _select(recipe: Recipe, example: Example, deferred: Sequence[Finish]) -> tuple[Example, list[Finish]]:
    for key in _REQUIRED_KEYS:
        if key not in example:
            raise ConfigError(f"A step dropped the feature {key!r}. Steps return {{**example, ...}}.")
    kept = [*_REQUIRED_KEYS, *(key for key in _OPTIONAL_KEYS if key in example)]
    for key in {*recipe.keep} - {*example}:
        raise ConfigError(f"A step dropped the kept column {key!r}. Steps return {{**example, ...}}.")
    kept += kept_columns.keys(recipe.keep, example)
    for output in recipe.outputs:
        if "*" not in output and output not in example:
            raise ConfigError(f"recipe.outputs names {output!r}, which no step makes. {suggest(output, example)}")
        kept += fnmatch.filter(example, output) if "*" in output else [output]
    finishes = [finish for finish in deferred if finish.key in kept]
    kept += inputs_of(finishes)
    return {key: example[key] for key in kept}, finishes


def _preprocess(recipe: Recipe, preprocessors: Sequence[Any], dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Applies plain seqio preprocessors, which look their settings up each time."""
    for preprocessor in preprocessors:
        call = preprocessor
        wanted = inspect.signature(preprocessor).parameters.get("sequence_length")
        if wanted and recipe.sequence_length and wanted.default in (None, wanted.empty):
            call = functools.partial(preprocessor, sequence_length=recipe.sequence_length)
        with recipe.config.active(), _blaming(preprocessor, dataset.element_spec):
            dataset = _around_report(call, dataset)
    return dataset


def _around_report(preprocessor: Callable[[Any], Any], dataset: tf.data.Dataset) -> tf.data.Dataset:
    if not split_report(dataset.element_spec)[1]:
        return preprocessor(dataset)

    def apply(batch: Example) -> tf.data.Dataset:
        batch, report = split_report(batch)
        return preprocessor(tf.data.Dataset.from_tensors(batch)).map(without_autograph(lambda result: result | report))

    return dataset.flat_map(without_autograph(apply))


@contextlib.contextmanager
def _blaming(step: Any, features: Any) -> Iterator[None]:
    """Names the step in any error that tracing it raises."""
    try:
        yield
    except KeyError as error:
        raise ConfigError(
            f"The step {name_of(step)} needs the feature {error}, which nothing before it makes. Move it after the "
            f"step that does. So far there are: {', '.join(sorted(features))}."
        ) from error
    except (ValueError, TypeError) as error:
        if isinstance(error, Error) and not isinstance(error, ConfigError):
            raise
        raise ConfigError(f"The step {name_of(step)} cannot be built: {error}") from error
