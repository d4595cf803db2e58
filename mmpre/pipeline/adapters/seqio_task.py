"""Recipes as seqio Tasks and Mixtures, for programs that read them through seqio itself.

The data is then named by the gin macros MANIFEST, ROOT and LABELS, and the process's own gin bindings override the
recipe's. The examples are those of `mmpre.load` for the same seed, unbatched and without the batch steps.
"""

import contextlib
import copy
import dataclasses
import functools
import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import seqio
import tensorflow as tf

from mmpre import catalog, startup, storage
from mmpre.checkpoints import hub
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, Error
from mmpre.pipeline import feed
from mmpre.pipeline.adapters.seqio_examples import Lengths, Reading, examples_of, run_steps
from mmpre.pipeline.adapters.seqio_features import OutputFeatures, Specs
from mmpre.pipeline.adapters.seqio_metrics import as_metric
from mmpre.pipeline.adapters.seqio_source import ManifestSource, injected_members, split_of, with_media
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.program import without_autograph
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.members import Selection, import_tasks, known_sizes, mixture_settings, select, task_name
from mmpre.sources.rows import SPLITS, canonical_split

Function = Callable[..., Any]

_SHUFFLED_ROWS = 1000


def register_task(
    name: str,
    recipe: str | os.PathLike[str] | None = None,
    *,
    metric_fns: Sequence[Function] | None = None,
    postprocess_fn: Function | None = None,
) -> None:
    """Registers a recipe with seqio, after which `mmpre.load` and the commands know it by name.

    Args:
        name: The Task's name.
        recipe: Its gin file or "hf:NAME"; by default the built-in one of that name. If the file sets `mixture.tasks`,
            it becomes a Mixture, with a Task `name.member` for each member.
        metric_fns: As for a `seqio.Task`. By default a mixture's members have those of their own recipes' Tasks.
        postprocess_fn: As for a `seqio.Task`.
    """
    path = os.fspath(recipe or catalog.FOLDER / f"{name}.gin")
    path = hub.absolute(path) if hub.is_checkpoint(path) else os.path.abspath(path)
    scoring: dict[str, Any] = {"metric_fns": metric_fns, "postprocess_fn": postprocess_fn}
    tasks: dict[str, str] = {}
    if recipe:
        import_tasks()  # The file may include a built-in recipe.
        tasks, rates = mixture_settings(Config([path]))
    if not tasks:
        seqio.TaskRegistry.add_provider(name, RecipeTask(name, path, **scoring))
        return
    members = {
        key: RecipeTask(f"{name}.{key}", path, member=key, member_recipe=own, **_member_scoring(own, **scoring))
        for key, own in tasks.items()
    }
    with contextlib.ExitStack() as undo:
        for task in members.values():
            seqio.TaskRegistry.add_provider(task.name, task)
            undo.callback(seqio.TaskRegistry.remove, task.name)
        seqio.MixtureRegistry.add_provider(name, RecipeMixture(name, path, members, rates))
        undo.pop_all()


def _member_scoring(recipe: str, metric_fns: Any, postprocess_fn: Any) -> dict[str, Any]:
    if metric_fns is None and recipe in seqio.TaskRegistry.names():
        own = seqio.TaskRegistry.get(recipe)
        metric_fns, postprocess_fn = own.metric_fns, postprocess_fn or own.postprocessor
    return {"metric_fns": metric_fns, "postprocess_fn": postprocess_fn}


class RecipeSteps:
    """All of a recipe's steps as one seqio preprocessor, for tools that apply `preprocessors` themselves."""

    def __init__(self, task: "RecipeTask") -> None:
        self.__name__, self._task = "recipe_steps", task

    def __call__(self, dataset: tf.data.Dataset, sequence_length: Lengths = None) -> tf.data.Dataset:
        def reseed(number: tf.Tensor, row: Example) -> Example:
            # seqio repeats the first epoch's rows. In that epoch the difference is 0, and in each later one it is new.
            return {**row, "seed": row["seed"] + (number - row["slot"])}

        if split := split_of(dataset):
            dataset = dataset.enumerate().map(without_autograph(reseed))
        return self.apply(dataset, split or "train", sequence_length)

    def apply(self, rows: tf.data.Dataset, split: str, sequence_length: Lengths) -> tf.data.Dataset:
        recipe = next(iter(self._task.selection(split).recipes.values()))
        return run_steps(recipe.sized(sequence_length), rows)


class RecipeTask(seqio.Task):
    """A Task that builds its steps for the split that is asked for, which seqio's own preprocessors are not told.

    Attributes:
        recipe_file: Its gin file. It is absent if `replace` has changed the examples, which `mmpre.load` cannot honour.
        member: If that file is a mixture's, the member that this Task stands for.
        member_recipe: And the recipe that the member follows.
    """

    def __init__(self, name: str, recipe_file: str, *, member: str = "", member_recipe: str = "", **parts: Any) -> None:
        self.recipe_file, self.member, self.member_recipe = recipe_file, member, member_recipe
        self._recipe = name if member else recipe_file
        self._names = [name]  # Its own, then those of the Tasks that it is a copy of.
        self._set_parts(name=name, **parts)

    def _set_parts(self, *, name: str, output_features: Any = None, **parts: Any) -> None:
        """Takes the arguments of `seqio.Task`. Those that are left out are the recipe's."""
        self._parts = {**parts, "output_features": output_features}
        self._features: tuple[Any, OutputFeatures] | None = None
        own = {
            "source": ManifestSource(self),
            "preprocessors": [seqio.CacheDatasetPlaceholder(), RecipeSteps(self)],
            "shuffle_buffer_size": None,
        }
        super().__init__(name, output_features={}, **(own | parts))
        self._declared_source = self.source

    def replace(self, **parts: Any) -> seqio.Task:
        """As seqio's, but the copy keeps the recipe, unless the new `preprocessors` leave its steps out."""
        plain = super().replace(**parts)  # It checks the arguments.
        if not any(isinstance(each, RecipeSteps) for each in plain.preprocessors):
            return plain
        task = copy.copy(self)
        for cached in [
            key for key in vars(task) if isinstance(getattr(type(task), key, None), functools.cached_property)
        ]:
            delattr(task, cached)
        task._names = [plain.name, *self._names]
        task._set_parts(**{**self._parts, "name": self.name, **parts})
        if {"source", "preprocessors"} & {*parts}:
            task.__dict__.pop("recipe_file", None)
        return task

    def selection(self, split: str) -> Selection:
        """Resolves the recipe under the process's gin configuration as it stands now."""
        found = select(self._recipe, split, through_seqio=True)
        # In a Mixture that was registered with seqio itself, MANIFEST has an entry for each Task.
        for name in (name for name in self._names if name in found.recipes):
            return dataclasses.replace(found, recipes={name: found.recipes[name]}, rates={})
        return found

    def members(self, split: str, use_cached: bool = False) -> list[feed.Member]:
        """Returns the split's rows with their recipe."""
        return self.selection(split).read(cache_dir=self.find_caches() if use_cached else None)

    def find_caches(self) -> str | dict[str, Any]:
        """Returns the `cache_dir` for `Selection.read`. Raises ConfigError if there is none."""
        if (folder := self.cache_dir) is None:
            raise ConfigError(f"No cache of {self.name} was found. Name its folder with seqio.add_global_cache_dirs.")
        return folder

    @property
    def cache_dir(self) -> str | None:
        """As seqio's, but looked up each time, and in any kind of bucket. A member may use its recipe's cache."""
        names = [*self._names, *([task_name(self.member_recipe)] if self.member else [])]
        roots = seqio.utils.get_global_cache_dirs()
        folders = (storage.join(root, seqio.get_task_dir_from_name(name)) for name in names for root in roots)
        return next((folder for folder in folders if storage.exists(storage.join(folder, "COMPLETED"))), None)

    def cached_splits(self) -> list[str]:
        """Returns the splits whose caches are complete."""
        folder = self.cache_dir
        return [split for split in SPLITS if folder and storage.exists(storage.join(folder, f"info.{split}.json"))]

    def get_cached_stats(self, split: str = "train") -> dict[str, Any]:
        """As seqio's, in any kind of bucket."""
        path = storage.join(str(self.find_caches()), f"stats.{canonical_split(split)}.json")
        try:
            return json.loads(storage.read_bytes(path))
        except FileNotFoundError:
            raise ConfigError(f"{path} is missing. Write it with `mmpre cache {self.name} --split {split}`.") from None

    @property
    def supports_caching(self) -> bool:
        return super().supports_caching and isinstance(self.source, ManifestSource)

    def preprocess_precache(self, dataset: tf.data.Dataset, seed: int | None = None) -> tf.data.Dataset:
        """Adds each row's media, for seqio's cache script. Every preprocessor runs when the cache is read."""
        split = split_of(dataset)
        return with_media(dataset, self.members(split), startup.default_threads()) if split else dataset

    def preprocess_postcache(
        self, dataset: tf.data.Dataset, sequence_length: Lengths, seed: int | None = None
    ) -> tf.data.Dataset:
        with seqio.map_seed_manager(seed):
            return self._apply(self.preprocessors, dataset, sequence_length)

    @property
    def output_features(self) -> Mapping[str, seqio.Feature]:
        """Every feature, since a `seqio.Mixture` drops those that are not listed.

        `seqio.Evaluator` reads this same list, but takes the length of each entry in every example. seqio has no way to
        tell it otherwise, so the Evaluator alone is shown only the features that have one.
        """
        features, caller = self._all_features(), inspect.currentframe().f_back  # type: ignore[union-attr]
        if caller is None or caller.f_globals is not vars(seqio.evaluation):
            return features
        if isinstance(features, OutputFeatures):
            return features.sequences()
        return {key: feature for key, feature in features.items() if feature.rank}

    def _all_features(self) -> Mapping[str, seqio.Feature]:
        given = self._parts["output_features"]
        return self._recipe_features() if given is None else dict(sorted(given.items()))

    def _recipe_features(self) -> OutputFeatures:
        def recipes(split: str) -> list[Recipe]:
            return list(self.selection(split).recipes.values())

        inputs = gin.config_str(), self.source
        if self._features is None or self._features[0] != inputs:
            self._features = inputs, OutputFeatures(recipes, self._element_spec, self._recipe_features)
        return self._features[1]

    def _element_spec(self, split: str) -> Specs:
        """Traces a split's steps. If the data lacks that split, another's rows show the columns."""
        failures, cached = [], self.cached_splits()
        for other in dict.fromkeys([split, *SPLITS]):
            try:
                return self._recipe_examples(split, None, other in cached, Reading(), rows_of=other).element_spec
            except Error as error:
                failures.append(error)
        raise failures[0]

    @functools.cached_property
    def metric_objs(self) -> list[Any]:
        from_functions = [as_metric(each, self.postprocessor, self._all_features) for each in self.metric_fns]
        return [*(self._parts.get("metric_objs") or ()), *from_functions]

    def get_dataset(
        self,
        sequence_length: Lengths = None,
        split: str = "train",
        use_cached: bool = False,
        shuffle: bool = True,
        shuffle_buffer_size: int | None = None,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = 1,
        trim_output_features: bool = True,
        try_in_mem_cache: bool = True,
    ) -> tf.data.Dataset:
        """As seqio's, except that no example is buffered, kept in memory or trimmed. Training leaves bad rows out."""
        reading = Reading(shuffle, seed, shard_info, num_epochs)
        with seqio.map_seed_manager(seed or 0):
            dataset = self._recipe_examples(split, sequence_length, use_cached, reading, rows_of=split)
            _check_lengths(dataset.element_spec, sequence_length if trim_output_features else None)
            if later := self._around_steps()[2]:
                dataset = self._apply(later, dataset, sequence_length)
                if trim_output_features:
                    dataset = seqio.utils.trim_dataset(dataset, sequence_length, self.output_features)
        return dataset

    def _around_steps(self) -> tuple[list[Any], RecipeSteps, list[Any]]:
        """Returns the preprocessors before the recipe's steps, those steps, and the preprocessors after them."""
        listed = [each for each in self.preprocessors if not isinstance(each, seqio.CacheDatasetPlaceholder)]
        place = next(place for place, each in enumerate(listed) if isinstance(each, RecipeSteps))
        return listed[:place], listed[place], listed[place + 1 :]

    def _apply(self, preprocessors: Sequence[Any], dataset: tf.data.Dataset, lengths: Lengths) -> tf.data.Dataset:
        for each in preprocessors:
            if not isinstance(each, seqio.CacheDatasetPlaceholder):
                supplied = {"sequence_length": lengths, "output_features": self.output_features}
                dataset = seqio.utils.add_kwargs_to_transform(each, **supplied)(dataset)
        return dataset

    def _recipe_examples(
        self, split: str, lengths: Lengths, use_cached: bool, reading: Reading, *, rows_of: str
    ) -> tf.data.Dataset:
        """Returns what the steps of `split` make of the rows of the split `rows_of`."""
        earlier, steps, _ = self._around_steps()
        selection, source = self.selection(split), self.source
        if isinstance(source, ManifestSource) and earlier:
            rows = source.get_dataset(rows_of, use_cached=use_cached, **vars(reading))
            return steps.apply(self._apply(earlier, rows, lengths), split, lengths)
        if isinstance(source, ManifestSource):
            members = (self if "source" not in self._parts else source.task).members(rows_of, use_cached)
        else:
            if rows_of not in source.splits:
                raise ConfigError(f"The source of {self.name} has no split {rows_of!r}, only {[*source.splits]}.")
            plain = seqio.Task(
                self.name, source, {}, earlier, None, None, None, self.shuffle_buffer_size or _SHUFFLED_ROWS
            )
            rows = plain.get_dataset(lengths, rows_of, try_in_mem_cache=False, **vars(reading))
            # seqio's test helpers put a source of raw rows in the manifest's place.
            if not isinstance(self._declared_source, ManifestSource) or earlier or split_of(rows):
                return steps.apply(rows, split, lengths)
            members = injected_members(selection, source.get_dataset(rows_of, shuffle=False))
        members = [
            dataclasses.replace(member, recipe=selection.recipes.get(member.name, member.recipe).sized(lengths))
            for member in members
        ]
        return examples_of(members, selection.rates_of(members), reading)


def _check_lengths(specs: Specs, sequence_length: Lengths) -> None:
    for key, length in (sequence_length or {}).items():
        shape = specs[key].shape if key in specs else ()
        if isinstance(length, int) and shape and (shape[0] or 0) > length:
            raise ConfigError(
                f"sequence_length would cut {key!r} from {shape[0]} to {length}. Set the length in the recipe's gin."
            )


class _WholeMixture(RecipeTask):
    """All the members of a mixture, each of which has a cache of its own."""

    def __init__(self, name: str, recipe_file: str, tasks: Mapping[str, RecipeTask]) -> None:
        super().__init__(name, recipe_file)
        self._tasks = tasks

    def find_caches(self) -> dict[str, Any]:
        return {member: task.find_caches() for member, task in self._tasks.items()}


class RecipeMixture(seqio.Mixture):
    """A Mixture from a gin file. Unlike seqio's own, a finite one does not end with its shortest Task."""

    def __init__(
        self, name: str, recipe_file: str, members: Mapping[str, RecipeTask], rates: Mapping[str, float]
    ) -> None:
        self.recipe_file = recipe_file
        self._whole = _WholeMixture(name, recipe_file, members)

        def size(task: RecipeTask) -> float:
            if task.cache_dir and not known_sizes.get():
                return task.get_cached_stats("train")["examples"]
            return task.num_input_examples("train")

        super().__init__(name, [(task, rates.get(member) or size) for member, task in members.items()])

    def get_dataset(
        self,
        sequence_length: Lengths = None,
        split: str = "train",
        use_cached: bool = False,
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        return self._whole.get_dataset(sequence_length, split, use_cached, shuffle, None, seed, shard_info, num_epochs)
