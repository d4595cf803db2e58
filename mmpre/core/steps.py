"""What a step is, and the helpers that every step uses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import gin
import seqio
import tensorflow as tf

from mmpre.core import gin_tables, seeds
from mmpre.core.features import Describe, Features
from mmpre.core.finish_kernel import apply_finish
from mmpre.core.finishing import Finish, Unfinished
from mmpre.core.setting_checks import check_example_size, check_types
from mmpre.errors import check_choice

Example = dict[str, Any]
Reader = TypeVar("Reader", bound=Callable[..., Any])

STAGES = ("plan", "pack", "decode", "tensor", "batch")
SUPPLIED = ("seed", "training", "split", "unfinished")

# Given in place of its data, it makes a step or source return itself with gin's values filled in.
BIND = object()

# mmpre's own configurables, by name.
BUILT_IN: dict[str, Any] = {}
# By stage, what wraps a built-in step that is called outside a recipe. It gets the step, the example and the call.
AROUND_LONE_STEPS: dict[str, Callable[["Step", Example, Callable[[Example], Example]], Example]] = {}


@dataclasses.dataclass(frozen=True)
class Step:
    """A step's function with its settings resolved."""

    name: str
    stage: str
    only: str | None
    function: Callable[..., Any]
    settings: Mapping[str, Any]
    occurrence: int = 0
    describe: Describe | None = None

    @property
    def all_settings(self) -> dict[str, Any]:
        """Its settings, with the defaults of those that are not bound."""
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        return {each.name: each.default for each in parameters if each.default is not each.empty} | dict(self.settings)

    def described(self, features: Features) -> Features:
        """Returns the feature info after this step, given that before it."""
        return {**features, **self.describe(features, self.all_settings)} if self.describe else features

    def sized(self, sequence_length: Mapping[str, Any] | None) -> "Step":
        """Returns the step with seqio's `sequence_length`, if it names that and has no value for it."""
        named = "sequence_length" in inspect.signature(self.function).parameters
        if not (sequence_length and named and self.all_settings.get("sequence_length") is None):
            return self
        return dataclasses.replace(self, settings={**self.settings, "sequence_length": dict(sequence_length)})

    def runs_on(self, split: str) -> bool:
        return self.only is None or (self.only == "training") == (split == "train")

    @property
    def takes_unfinished(self) -> bool:
        """Whether it can work on the uint8 pixels of a compact stream, or make some."""
        return "unfinished" in inspect.signature(self.function).parameters

    def run(
        self, example: Example, split: str, seed: tf.Tensor | None = None, unfinished: Unfinished = None
    ) -> tuple[Example, Finish | None]:
        """Returns the example after the step, and any `Finish` that is yet to be applied to it."""
        result = self.call(example, split, seed, unfinished)
        if isinstance(result, Finish):
            return example, result
        return (dict(result[0]), result[1]) if isinstance(result, tuple) else (dict(result), None)

    def call(self, data: Any, split: str, seed: tf.Tensor | None = None, unfinished: Unfinished = None) -> Any:
        """Returns whatever the function does."""
        if is_built_in(self.function):  # A user's annotations may be looser than meant.
            check_types(self.function, self.settings)
        supplied: dict[str, Any] = {"training": split == "train", "split": split, "unfinished": unfinished}
        wanted = inspect.signature(self.function).parameters
        if "seed" in wanted:
            supplied["seed"] = step_seed(data, self.name, self.occurrence) if seed is None else seed
        if "sequence_length" not in self.all_settings:
            supplied["sequence_length"] = None
        result = self.function(data, **{name: supplied[name] for name in supplied if name in wanted}, **self.settings)
        example = result[0] if isinstance(result, tuple) else result
        if isinstance(example, Mapping) and self.stage != "batch":
            check_example_size(example)
        return result

    def apply(self, example: Example, split: str, seed: tf.Tensor | None = None) -> Example:
        """Returns the example after the step."""
        if not self.runs_on(split):
            return example
        example, finish = self.run(example, split, seed)
        return apply_finish(example, finish) if finish else example


def step(
    stage: str, *, only: Literal["training", "evaluation"] | None = None, describe: Describe | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function over one feature dict into a gin-configurable seqio preprocessor of the same name.

    The function takes the example, then keyword-only settings. If it names `seed`, `training` or `split`, the pipeline
    supplies them; `sequence_length` is seqio's, or None. It returns a new dict and never raises on data (see `reject`).

    The result can be listed in a recipe, or called by itself on a dataset or on one example, with its settings and
    optionally `split` (default "train") and, for one example, `seed`.

    What a step does depends on its stage:
    - "plan": chooses what to decode, from the row and the file's header.
    - "pack": takes a finite dataset, one window of planned good examples, and returns a dataset of merged plans. Each
      keeps the `id`, `row`, `seed`, `error` and any `member` of one of its examples. A later step that loses one
      example of several may keep the rest, and list the causes in `dropped`, string [n].
    - "decode": reads what was planned.
    - "tensor": works on decoded data. It may return a `Finish` in place of the example, or both as a pair. In a compact
      stream, a step that names `unfinished` is given the `Finish`es so far, and uint8 pixels.
    - "batch": takes a padded batch, whose `seed` is one [2] tensor, and keeps `id`, `row` and `valid` as long as the
      batch.

    Args:
        stage: "plan", "pack", "decode", "tensor" or "batch".
        only: Leaves the step out of the other kind of split.
        describe: Says what the features that the step makes are, for previews, caches and seqio.
    """
    check_choice("stage", stage, STAGES)
    if only is not None:
        check_choice("value of `only`", only, ("training", "evaluation"))

    def register(function: Callable[..., Any]) -> Any:
        def preprocessor(dataset: Any, *, split: str = "train", seed: Any = None, **settings: Any) -> Any:
            bound = Step(function.__name__, stage, only, function, settings, describe=describe)
            if dataset is BIND:
                return bound

            @tf.autograph.experimental.do_not_convert
            def apply(example: Example, seed: Any = None) -> Example:
                run = functools.partial(bound.apply, split=split, seed=seed)
                around = AROUND_LONE_STEPS.get(stage) if is_built_in(function) and bound.runs_on(split) else None
                return around(bound, example, run) if around else run(example)

            if isinstance(dataset, Mapping):
                return apply(dict(dataset), seed)
            if stage == "pack":
                return bound.call(dataset, split)
            return seqio.map_over_dataset(apply, num_seeds=None if "seed" in dataset.element_spec else 1)(dataset)

        for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(preprocessor, attribute, getattr(function, attribute))
        own = list(inspect.signature(preprocessor).parameters.values())[:3]
        settings = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for parameter in list(inspect.signature(function).parameters.values())[1:]
            if parameter.name not in SUPPLIED
        ]
        preprocessor.__dict__.update(__signature__=inspect.Signature([*own, *settings]), mmpre_stage=stage)
        return configurable(preprocessor, denylist=[parameter.name for parameter in own])

    return register


def source(reader: Reader, declared: Callable[..., Any] | None = None) -> Reader:
    """Lets recipes name a manifest reader, and set its options, in gin. It is returned as it is.

    `declared` is the function that its module has under that name, if that is not the reader itself.
    """

    @functools.wraps(reader)
    def read(manifest: Any, **options: Any) -> Any:
        return functools.partial(reader, **options) if manifest is BIND else reader(manifest, **options)

    read.__dict__.update(__signature__=inspect.signature(reader), mmpre_stage="source")
    declared = declared or reader
    declared.__dict__["mmpre_stage"] = "source"
    gin_tables.alias(declared, configurable(read, denylist=["manifest", "split", "root", "labels"]))
    return reader


def fingerprinted(**digests: Callable[[Any], str]) -> Callable[[Reader], Reader]:
    """Says, of a step's settings that name files, how to get a digest of the content. It stands below `@step`."""

    def mark(function: Reader) -> Reader:
        function.__dict__["mmpre_digests"] = digests
        return function

    return mark


def is_built_in(function: Callable[..., Any]) -> bool:
    """Returns whether a function is mmpre's own."""
    return function.__module__.startswith("mmpre.")


def configurable(function: Callable[..., Any], *, denylist: list[str] | None = None) -> Any:
    """Registers a function with gin, even after a trainer has locked its own config. Ours are named `mmpre.NAME`."""
    module = "mmpre" if is_built_in(function) else None
    with gin_tables.unlocked():
        registered = gin.configurable(function.__name__, module=module, denylist=denylist)(function)
    if module:
        BUILT_IN[function.__name__] = registered
    return registered


def step_seed(example: Mapping[str, Any], name: str, occurrence: int = 0) -> tf.Tensor:
    """Returns the stateless seed, int64 [2], of the step `name` for this example, epoch and run seed."""
    return seeds.fold(example["seed"], f"{name}#{occurrence}")
