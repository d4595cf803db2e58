"""Takes a recipe's steps one at a time, to learn which host kernels each calls and what the rest of it costs."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from mmpre.core import kernels
from mmpre.core.finish_kernel import apply_finish
from mmpre.core.finishing import Finish
from mmpre.core.steps import Example, Step
from mmpre.pipeline.building.fingerprints import name_of
from mmpre.pipeline.building.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class StepCost:
    """One step of a recipe, by itself.

    Attributes:
        kernels: CPU seconds per example of each kernel in its graph; 0 for one that the trial did not reach.
        own_seconds: CPU seconds per example outside kernels: TensorFlow ops, and Python functions of its own.
    """

    name: str
    stage: str
    kernels: dict[str, float]
    own_seconds: float


def try_steps(recipe: Recipe, deferred: Sequence[Finish], rows: tf.data.Dataset, batch_size: int) -> list[StepCost]:
    """Runs some good rows through a recipe, and returns each step's cost. `deferred` is done while stacking.

    The first row only warms up, so give at least two. Pack steps are not timed, as they need a whole window.
    """
    trials = {
        stage: [_Trial(recipe.split, deferred, stage, step, batch_size if stage == "batch" else 1) for step in steps]
        for stage, steps in recipe.steps.items()
    }
    with tf.device("CPU:0"), recipe.config.active(), kernels.translated_errors():
        for example in rows:
            specs = rows.element_spec
            for stage, steps in trials.items():
                if stage == "batch" and steps:
                    # The trial is never compact, so some steps have finished their pixels themselves.
                    left = [finish for finish in deferred if example[finish.key].dtype == tf.uint8]
                    example = _as_batch(functools.reduce(apply_finish, left, example), batch_size)
                    specs = _specs_of(example)
                for trial in steps:
                    example, specs = trial.run(example, specs)
    return [trial.cost() for steps in trials.values() for trial in steps]


def _as_batch(example: Example, size: int) -> Example:
    batch = {key: tf.stack([value] * size) for key, value in example.items() if key not in ("error", "slot")}
    return {**batch, "valid": tf.ones([size], tf.bool), "seed": example["seed"]}


class _Trial:
    """One step as a graph of its own."""

    def __init__(self, split: str, deferred: Sequence[Finish], stage: str, step: Any, examples: int) -> None:
        self._split, self._stage, self._step, self._examples = split, stage, step, examples
        self._deferred = {finish.key for finish in deferred}
        self._graphs: tuple[Any, Any] | None = None
        self._kernels: dict[str, float] = {}
        self._own_seconds: list[float] = []

    def run(self, example: Example, specs: Any) -> tuple[Example, Any]:
        """Returns the example after the step, with its specs: its tensors do not show which sides vary."""
        is_warm = self._graphs is not None
        if self._graphs is None:
            self._graphs = _traced(self._apply, specs), _traced(dict, specs)
            self._kernels = dict.fromkeys(_kernel_names(self._graphs[0].graph), 0.0)
        if self._stage == "pack":
            return example, specs
        graph, idle = self._graphs
        _, call_seconds = _timed(idle, example)
        with kernels.timed() as used:
            result, seconds = _timed(graph, example)
        if is_warm:
            self._own_seconds.append(max(0.0, seconds - call_seconds - sum(used.values())))
            self._kernels |= {name: self._kernels.get(name, 0) + spent for name, spent in used.items()}
        return result, _specs_of(graph.structured_outputs)

    def _apply(self, example: Example) -> Example:
        step, split = self._step, self._split
        if not isinstance(step, Step):
            return step(tf.data.Dataset.from_tensors(example)).get_single_element()
        if self._stage == "pack":
            return step.call(tf.data.Dataset.from_tensors(example), split).get_single_element()
        example, finish = step.run(example, split)
        return apply_finish(example, finish) if finish and finish.key not in self._deferred else example

    def cost(self) -> StepCost:
        count = max(1, len(self._own_seconds)) * self._examples
        spent = {kernel: seconds / count for kernel, seconds in self._kernels.items()}
        return StepCost(
            name_of(self._step), self._stage, spent, statistics.median(self._own_seconds or [0]) / self._examples
        )


def _specs_of(example: Example) -> Any:
    return tf.nest.map_structure(tf.type_spec_from_value, example)


def _traced(function: Callable[[Example], Example], specs: Any) -> Any:
    return tf.function(lambda example: function(example), autograph=False).get_concrete_function(specs)


def _timed(graph: Any, example: Example) -> tuple[Example, float]:
    started = time.process_time()
    result = graph(example)
    return result, time.process_time() - started


def _kernel_names(graph: tf.Graph) -> list[str]:
    """Returns the kernels that a graph may call, in any branch."""
    whole = graph.as_graph_def()
    nodes = [*whole.node, *(node for function in whole.library.function for node in function.node_def)]
    tokens = [node.attr["token"].s.decode() for node in nodes if node.op == "PyFuncStateless"]
    return [token.rpartition("/")[2] for token in tokens if "/" in token]
