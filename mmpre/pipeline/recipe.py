"""A recipe for one split: its gin file resolved into a source and steps, and those applied to datasets."""

import collections
import contextlib
import dataclasses
import fnmatch
import functools
import inspect
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from mmpre import storage
from mmpre.core.features import Features, openings
from mmpre.core.finishing import Finish
from mmpre.core.steps import BIND, STAGES, Example, Step, apply_finish, configurable
from mmpre.errors import ConfigError, Error, suggest
from mmpre.pipeline import kept_columns
from mmpre.pipeline.bad_rows import Tolerance
from mmpre.pipeline.config import Config
from mmpre.sources.keep import keeping
from mmpre.sources.rows import Rows, canonical_split

Preprocessor = Callable[[tf.data.Dataset], tf.data.Dataset]

# The stream's own account of a batch travels in features with this prefix, which steps and users never see.
REPORT = "report/"
# What the pipeline needs back from the steps, and what it takes too if it is there.
_REQUIRED_KEYS = ("id", "row", "error")
_OPTIONAL_KEYS = ("member", "slot", "dropped", "position")


def recipe(
    source: Callable[..., Rows] | None = None,
    plan: Sequence[Preprocessor] = (),
    pack: Preprocessor | None = None,
    decode: Preprocessor | Sequence[Preprocessor] | None = None,
    tensor: Sequence[Preprocessor] = (),
    batch: Sequence[Preprocessor] = (),
    outputs: Sequence[str] = (),
    pack_window: int = 256,
    max_bad_share: float = Tolerance.max_share,
    min_bad_rows: int = Tolerance.min_rows,
    recent_rows: int = Tolerance.recent_rows,
    keep: Sequence[str] = (),
) -> dict[str, Any]:
    """What a recipe's gin file sets. A binding under `train/`, `validation/` or `test/` holds for that split only.

    Args:
        source: Reads the manifest. A cache is cut after it.
        plan: Steps that probe the file and draw what to decode.
        pack: Merges several plans into one example, in training.
        decode: The step that decodes what was planned, or one for each feature.
        tensor: Steps on decoded data.
        batch: Steps on padded batches.
        outputs: The features to keep of each example, beside `id` and `row`. One with `*` is a pattern.
        pack_window: How many examples are packed at a time.
        max_bad_share: Skipping stops when more than this share of a rank's recent rows is bad...
        min_bad_rows: ...and at least this many are.
        recent_rows: How many rows count as recent.
        keep: Further columns of the manifest, for steps and batches. The macro KEEP adds to them.
    """
    return dict(locals())


_configured_recipe = configurable(recipe)


def without_autograph(function: Callable[..., Any]) -> Any:
    """Keeps AutoGraph off a mapped function. It would take seconds to rewrite every step, and garble their errors."""
    return tf.autograph.experimental.do_not_convert(function)


def as_names(setting: str, value: Any) -> list[str]:
    """Returns the names that a setting lists. One name may stand alone."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{setting} must list names, each in quotes, not {value!r}.")
    return list(names)


class Recipe:
    """The steps of one split, with every gin value resolved.

    Args:
        batch_only: Takes only the batch steps, which are all that an export leaves to its reader.

    Attributes:
        config: The configuration that it was built from.
        split: "train", "validation" or "test".
        steps: For each stage, its `Step`s and any other seqio preprocessors, in order.
        keep: The further columns that reach the steps and the batches.
        finish: The last tensor step, if that is a `Finish`. `examples` leaves it undone, and sets this.
        pack_window: How many examples are packed at a time, or 0 if the split is not packed.
        tolerance: When skipping bad rows gives up.
    """

    def __init__(self, config: Config, split: str, *, batch_only: bool = False) -> None:
        self.config = config
        self.split = canonical_split(split)
        self.finish: Finish | None = None
        config.specialize(self.split)
        if batch_only:
            config.keep_only("mmpre.recipe", "batch")
        with config.active():
            values = _configured_recipe()
            for required in () if batch_only else ("source", "decode", "outputs"):
                if not values[required]:
                    raise ConfigError(f"The recipe does not set recipe.{required}. Set it, or include a recipe.")
            self._source = values["source"]
            if not batch_only and not callable(self._source):
                raise ConfigError(f"recipe.source is {self._source!r}. Write a reference, such as @read_clips.")
            if getattr(self._source, "mmpre_stage", None) == "source":
                self._source = self._source(BIND)
            if self.split != "train":
                values["pack"] = None
            self.steps = self._bind(values)
        self.outputs = as_names("recipe.outputs", values["outputs"])
        self.keep = sorted({*as_names("recipe.keep", values["keep"]), *as_names("keep", config.macro("KEEP") or ())})
        kept_columns.check_names(self.keep)
        if not isinstance(values["pack_window"], int) or values["pack_window"] < 1:
            raise ConfigError(
                f"recipe.pack_window must be a whole number of at least 1, not {values['pack_window']!r}. "
                "To turn packing off, set recipe.pack = None."
            )
        self.pack_window: int = values["pack_window"] if self.steps["pack"] else 0
        self.tolerance = Tolerance(values["max_bad_share"], values["min_bad_rows"], values["recent_rows"])
        self._traced = functools.cache(self._fuse)
        self._built: set[tuple[str, ...]] = set()

    def _bind(self, values: dict[str, Any]) -> dict[str, list[Any]]:
        steps: dict[str, list[Any]] = {stage: [] for stage in STAGES}
        seen: collections.Counter[str] = collections.Counter()
        for stage in STAGES:
            listed = values[stage] if isinstance(values[stage], list | tuple) else [values[stage]]
            for entry in filter(None, listed):
                if not callable(entry):
                    raise ConfigError(f"recipe.{stage} holds {entry!r}. List steps as references, such as @name.")
                own_stage = getattr(entry, "mmpre_stage", None)
                if own_stage is None:
                    steps[stage].append(entry)
                    continue
                if own_stage != stage:
                    raise ConfigError(
                        f"{entry.__name__} is a {own_stage} step, but stands in recipe.{stage}. "
                        f"Move it to recipe.{own_stage}."
                    )
                bound = entry(BIND)
                if bound.runs_on(self.split):
                    steps[stage].append(dataclasses.replace(bound, occurrence=seen[bound.name]))
                    seen[bound.name] += 1
        return steps

    @functools.cached_property
    def features(self) -> Features:
        """What the steps say of the features that they make."""
        features: Features = {}
        for step in (step for steps in self.steps.values() for step in steps if isinstance(step, Step)):
            features = step.described(features)
        return features

    @property
    def columns(self) -> dict[str, str]:
        """The further columns that the rows must have, each with what its files hold, or "" if it names none."""
        opened = {name: "video" if each.template else "audio" for name, each in openings(self.features).items()}
        return dict.fromkeys(self.keep, "") | {name: kind for name, kind in opened.items() if name != "path"}

    def read_rows(self, manifest: Any, *, root: Any = None, labels: Any = None) -> Rows:
        """Reads this split's rows. Their root is absolute, so they hold in any working folder, and on a worker."""
        # Our own sources are resolved already, so a long read need not hold gin's lock.
        is_resolved = isinstance(self._source, functools.partial)
        with contextlib.nullcontext() if is_resolved else self.config.active(), keeping(self.columns):
            rows = self._source(manifest, split=self.split, root=root, labels=labels)
        kept_columns.check_rows(self.keep, rows, self.outputs)
        return dataclasses.replace(rows, root=storage.absolute(rows.root))

    def source_facts(self) -> dict[str, str]:
        """Returns the source's name and options, as text."""
        reader = getattr(self._source, "func", self._source)
        defaults = {key: parameter.default for key, parameter in inspect.signature(reader).parameters.items()}
        return {"recipe.source": _name(reader)} | {
            f"{_name(reader)}.{key}": _describe(value)
            for key, value in getattr(self._source, "keywords", {}).items()
            if _describe(value) != _describe(defaults.get(key))
        }

    def facts(self) -> dict[str, str]:
        """Returns everything about the steps that changes an example, as text, for fingerprints.

        Settings at their defaults are left out, so that a new setting does not change old fingerprints. It is complete
        only after `examples`, since other preprocessors look their settings up as they are traced.
        """
        facts: dict[str, Any] = {
            f"recipe.{stage}": [_name(step) for step in steps] for stage, steps in self.steps.items() if steps
        }
        facts |= {"recipe.outputs": self.outputs, **{k: v for k, (v, b) in self.config.foreign_settings().items() if b}}
        facts |= {"recipe.pack_window": self.pack_window} if self.pack_window else {}
        facts |= {"recipe.keep": self.keep} if self.keep else {}
        changed = {name: value for name, value, default in self._settings() if value != default}
        return {name: _describe(value) for name, value in facts.items()} | changed

    def defaults(self) -> dict[str, str]:
        """Returns the settings that `facts` leaves out."""
        return {name: value for name, value, default in self._settings() if value == default}

    def _settings(self) -> Iterator[tuple[str, str, str]]:
        for step in (step for steps in self.steps.values() for step in steps if isinstance(step, Step)):
            for key, parameter in inspect.signature(step.function).parameters.items():
                value = step.settings.get(key, parameter.default)
                yield f"{step.name}{'+' * step.occurrence}.{key}", _describe(value), _describe(parameter.default)

    def examples(self, rows: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        """Turns rows into examples, one for one: the outputs with `id`, `row` and `error`. See `finish`."""
        return self.run(rows, ("plan", "decode", "tensor"), parallel)

    def finished(self, examples: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        """Applies `finish` to each example, for uses that never stack a batch."""
        if self.finish is None:
            return examples
        return examples.map(
            without_autograph(functools.partial(apply_finish, finish=self.finish)), num_parallel_calls=parallel
        )

    def batches(self, batches: tf.data.Dataset, parallel: int) -> tf.data.Dataset:
        """Applies the batch steps."""
        return self.run(batches, ("batch",), parallel)

    def pack(self, window: tf.data.Dataset) -> tf.data.Dataset:
        """Packs one window of planned examples."""
        for step in self.steps["pack"]:
            with self.config.active(), _blaming(step, window.element_spec):
                window = step.call(window, self.split) if isinstance(step, Step) else step(window)
        return window

    def run(self, dataset: tf.data.Dataset, stages: Sequence[str], parallel: int) -> tf.data.Dataset:
        """Applies the steps of these stages. Neighbouring `Step`s share one map, so no buffer lies between them."""
        steps = [step for stage in stages for step in self.steps[stage]]
        start, key = 0, tuple(stages)
        # Once its steps are traced, a stream can be rebuilt on any thread without hiding a trainer's gin config.
        settled = key in self._built and all(isinstance(step, Step) for step in steps)
        with contextlib.nullcontext() if settled else self.config.active():
            for index, step in enumerate([*steps, None]):
                if isinstance(step, Step):
                    continue
                selects = step is None and "tensor" in stages
                if index > start or selects:
                    fused = self._traced(key, start, index, selects)
                    dataset = dataset.map(fused, num_parallel_calls=parallel)
                if step is not None:
                    with _blaming(step, dataset.element_spec):
                        dataset = _around_report(step, dataset)
                start = index + 1
        self._built.add(key)
        return dataset

    def _fuse(self, stages: tuple[str, ...], start: int, stop: int, selects: bool) -> Callable[[Example], Example]:
        steps = [step for stage in stages for step in self.steps[stage]][start:stop]

        def run_steps(example: Example) -> Example:
            example, report = split_report(example)
            for step in steps:
                with _blaming(step, example):
                    result = step.call(example, self.split)
                    if not isinstance(result, Finish):
                        kept_columns.check_step(self.keep if step.stage != "batch" else (), step, example, result)
                        example = dict(result)
                    elif selects and step is steps[-1]:
                        self.finish = result
                    else:
                        example = apply_finish(example, result)
            return self._select(example) if selects else example | report

        # As a tf.function it is traced once, however often the stream seeks.
        traced = tf.function(run_steps, autograph=False)
        return without_autograph(lambda example: traced(example))

    def _select(self, example: Example) -> Example:
        for key in _REQUIRED_KEYS:
            if key not in example:
                raise ConfigError(f"A step dropped the feature {key!r}. Steps return {{**example, ...}}.")
        kept = [*_REQUIRED_KEYS, *(key for key in _OPTIONAL_KEYS if key in example)]
        for key in {*self.keep} - {*example}:
            raise ConfigError(f"A step dropped the kept column {key!r}. Steps return {{**example, ...}}.")
        kept += kept_columns.keys(self.keep, example)
        for output in self.outputs:
            if "*" not in output and output not in example:
                raise ConfigError(f"recipe.outputs names {output!r}, which no step makes. {suggest(output, example)}")
            kept += fnmatch.filter(example, output) if "*" in output else [output]
        if self.finish and self.finish.key not in kept:
            self.finish = None
        if self.finish and self.finish.index_key:
            kept.append(self.finish.index_key)
        return {key: example[key] for key in kept}


def split_report(batch: Example) -> tuple[Example, Example]:
    """Returns a batch's own features, and those of its report."""
    report = {key: value for key, value in batch.items() if key.startswith(REPORT)}
    return {key: value for key, value in batch.items() if key not in report}, report


def _around_report(preprocessor: Preprocessor, dataset: tf.data.Dataset) -> tf.data.Dataset:
    if not split_report(dataset.element_spec)[1]:
        return preprocessor(dataset)

    def apply(batch: Example) -> tf.data.Dataset:
        batch, report = split_report(batch)
        return preprocessor(tf.data.Dataset.from_tensors(batch)).map(without_autograph(lambda result: result | report))

    return dataset.flat_map(without_autograph(apply))


def _name(step: Any) -> str:
    return step.name if isinstance(step, Step) else getattr(step, "__name__", type(step).__name__)


def _describe(value: Any) -> str:
    """Returns the same text for the same value in every process, so never an object's address."""

    def simplify(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): simplify(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [simplify(item) for item in value]
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if hasattr(value, "tolist"):
            return value.tolist()
        if hasattr(value, "__name__"):
            return value.__name__
        if " at 0x" not in repr(value):
            return repr(value)
        fields = {key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
        return [type(value).__name__, re.sub(r" at 0x\w+", "", repr(fields))]

    return json.dumps(simplify(value), sort_keys=True, default=repr)


@contextlib.contextmanager
def _blaming(step: Any, features: Any) -> Iterator[None]:
    """Names the step in any error that tracing it raises."""
    try:
        yield
    except KeyError as error:
        raise ConfigError(
            f"The step {_name(step)} needs the feature {error}, which nothing before it makes. Move it after the step "
            f"that does. So far there are: {', '.join(sorted(features))}."
        ) from error
    except (ValueError, TypeError) as error:
        if isinstance(error, Error) and not isinstance(error, ConfigError):
            raise
        raise ConfigError(f"The step {_name(step)} cannot be built: {error}") from error
