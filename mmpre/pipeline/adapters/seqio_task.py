"""Recipes as seqio Tasks and Mixtures, for programs that read them through seqio itself.

The data is then named by the gin macros MANIFEST, ROOT and LABELS, and the process's own gin bindings override the
recipe's. The examples are those of `mmpre.load` for the same seed, unbatched and without the batch steps.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from mmpre import catalog, startup, storage
from mmpre.core.steps import Example
from mmpre.errors import ConfigError, DataError
from mmpre.pipeline import feed, lanes, packing
from mmpre.pipeline.bad_rows import Monitor
from mmpre.pipeline.config import Config
from mmpre.pipeline.members import Selection, import_tasks, known_sizes, mixture_settings, select, task_name
from mmpre.pipeline.order import Order
from mmpre.pipeline.program import compile_stages, without_autograph
from mmpre.sources.rows import SPLITS


def register_task(name: str, recipe: str | os.PathLike[str] | None = None) -> None:
    """Registers a recipe with seqio, after which `mmpre.load` and the commands know it by name.

    Args:
        name: The Task's name.
        recipe: Its gin file; by default the built-in one of that name. If the file sets `mixture.tasks`, it becomes a
            Mixture, with a Task `name.member` for each member.
    """
    path = os.path.abspath(recipe) if recipe else str(catalog.FOLDER / f"{name}.gin")
    tasks: dict[str, str] = {}
    if recipe:
        import_tasks()  # The file may include a built-in recipe.
        tasks, rates = mixture_settings(Config([path]))
    if not tasks:
        seqio.TaskRegistry.add_provider(name, RecipeTask(name, path))
        return
    members = {key: RecipeTask(f"{name}.{key}", path, member=key, member_recipe=own) for key, own in tasks.items()}
    with contextlib.ExitStack() as undo:
        for task in members.values():
            seqio.TaskRegistry.add_provider(task.name, task)
            undo.callback(seqio.TaskRegistry.remove, task.name)
        seqio.MixtureRegistry.add_provider(name, RecipeMixture(name, path, members, rates))
        undo.pop_all()


def _order(
    members: Sequence[feed.Member],
    shuffle: bool,
    seed: int | None,
    shard_info: seqio.ShardInfo | None,
    rates: Sequence[float] | None = None,
) -> Order:
    rank, ranks = (shard_info.index, shard_info.num_shards) if shard_info else (0, 1)
    # Shards that drew seeds of their own would overlap, so no seed means seed 0.
    sizes = [len(member.rows) for member in members]
    return Order(sizes, int(seed or 0), 1, rank, ranks, shuffle, drop_remainder=rates is not None, rates=rates)


def _examples(
    members: Sequence[feed.Member],
    rates: Sequence[float],
    *,
    sequence_length: Mapping[str, Any] | None,
    shuffle: bool,
    seed: int | None,
    shard_info: seqio.ShardInfo | None,
    num_epochs: int | None,
) -> tf.data.Dataset:
    recipe, threads = members[0].recipe, startup.default_threads()
    order = _order(members, shuffle, seed, shard_info, rates if recipe.split == "train" and len(members) > 1 else None)
    batches = range(feed.ENDLESS if num_epochs is None else num_epochs * order.batches_per_epoch)
    monitor = Monitor(None, recipe.split, recipe.tolerance)
    local = lanes.LocalExamples(members, threads)
    made = packing.report_bad_rows(members, local.dataset(order, batches), monitor)

    def tidy(example: Example) -> Example:
        kept = {key: value for key, value in example.items() if key not in ("error", "slot", "dropped")}
        return {**kept, "valid": True}

    good = local.programs[0].finish(made, threads).filter(without_autograph(lambda example: example["error"] == ""))
    dataset = feed.with_threads(good.map(without_autograph(tidy)), threads)
    for key, length in (sequence_length or {}).items():
        shape = dataset.element_spec[key].shape if key in dataset.element_spec else ()
        if isinstance(length, int) and shape and (shape[0] or 0) > length:
            raise ConfigError(
                f"sequence_length would cut {key!r} from {shape[0]} to {length}. Set the length in the recipe's gin."
            )
    return dataset


class _ManifestSource(seqio.DataSource):
    """The rows of the manifest that the gin macros name, shuffled by row number."""

    def __init__(self, task: "RecipeTask") -> None:
        super().__init__(SPLITS, performs_internal_shuffling=True)
        self._task = task

    @property
    def supports_arbitrary_sharding(self) -> bool:
        return True

    def list_shards(self, split: str) -> list[str]:
        return [member.rows.manifest for member in self._task.members(split)]

    def num_input_examples(self, split: str) -> int:
        if split == "train" and self._task.name in (sizes := known_sizes.get() or {}):
            return sizes[self._task.name]
        return sum(len(member.rows) for member in self._task.members(split))

    def get_dataset(
        self, split: str = "train", shuffle: bool = True, seed: int | None = None, shard_info: Any = None, **_: Any
    ) -> tf.data.Dataset:
        members = self._task.members(split)
        order = _order(members, shuffle, seed, shard_info)
        batches = range(order.batches_per_epoch)
        rows = lanes.LocalExamples(members, 1, stages=()).dataset(order, batches)
        return rows.filter(without_autograph(lambda row: row["row"] >= 0))


class _Features(Mapping[str, seqio.Feature]):
    """A Task's output features. The names come from its recipe; a dtype or rank needs the manifest's columns too."""

    def __init__(self, task: "RecipeTask") -> None:
        self._task = task
        recipes = [recipe for split in SPLITS for recipe in task.selection(split).recipes.values()]
        self._names = sorted(
            {"id", "row", "valid", *(key for each in recipes for key in each.outputs if "*" not in key)}
        )
        self._specs: dict[str, tf.TensorSpec] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, key: object) -> bool:
        return key in self._names

    def __getitem__(self, key: str) -> seqio.Feature:
        if key not in self._names:
            raise KeyError(key)
        if not self._specs:
            members = self._any_members()
            for split in reversed(SPLITS):
                recipes = self._task.selection(split).recipes
                moved = [feed.Member(each.rows, recipes[each.name], each.name) for each in members]
                options: dict[str, Any] = dict.fromkeys(("sequence_length", "seed", "shard_info", "num_epochs"))
                self._specs |= _examples(moved, [1] * len(moved), shuffle=False, **options).element_spec
        spec = self._specs[key]
        return seqio.ContinuousFeature(dtype=spec.dtype, rank=spec.shape.rank, required=False)

    def _any_members(self) -> list[feed.Member]:
        cached = self._task.cache_dir is not None
        for split in SPLITS[:-1]:
            try:
                return self._task.members(split, cached)
            except DataError:
                continue  # The data may lack this split.
        return self._task.members(SPLITS[-1], cached)


class RecipeTask(seqio.Task):
    """A Task that builds its steps for the split that is asked for, which seqio's own preprocessors are not told.

    Attributes:
        recipe_file: Its gin file.
        member: If that file is a mixture's, the member that this Task stands for.
        member_recipe: And the recipe that the member follows.
    """

    def __init__(self, name: str, recipe_file: str, *, member: str = "", member_recipe: str = "") -> None:
        self.recipe_file, self.member, self.member_recipe = recipe_file, member, member_recipe
        preprocessors = [seqio.CacheDatasetPlaceholder(), self._preprocess]
        super().__init__(name, _ManifestSource(self), {}, preprocessors, shuffle_buffer_size=None)

    def selection(self, split: str) -> Selection:
        """Resolves the recipe under the process's gin configuration as it stands now."""
        found = select(self.name if self.member else self.recipe_file, split, through_seqio=True)
        # In a Mixture that was registered with seqio itself, MANIFEST has an entry for each Task.
        if self.name in found.recipes:
            return dataclasses.replace(found, recipes={self.name: found.recipes[self.name]}, rates={})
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
        names = [self.name, task_name(self.member_recipe)] if self.member else [self.name]
        folders = (storage.join(folder, name) for name in names for folder in seqio.utils.get_global_cache_dirs())
        return next((folder for folder in folders if storage.exists(storage.join(folder, "COMPLETED"))), None)

    @property
    def output_features(self) -> Mapping[str, seqio.Feature]:
        return _Features(self)

    def _preprocess(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """The training steps, for tools that apply `preprocessors` to the source themselves."""
        recipe = next(iter(self.selection("train").recipes.values()))
        program = compile_stages(recipe, ("plan", "decode", "tensor"), dataset)
        return program.finish(program(dataset, tf.data.AUTOTUNE), tf.data.AUTOTUNE)

    def get_dataset(
        self,
        sequence_length: Mapping[str, int] | None = None,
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
        """As seqio's, except that nothing is buffered, kept in memory or trimmed. Training leaves bad rows out."""
        members = [
            dataclasses.replace(member, recipe=member.recipe.sized(sequence_length))
            for member in self.members(split, use_cached)
        ]
        return _examples(
            members,
            self.selection(split).rates_of(members),
            sequence_length=sequence_length if trim_output_features else None,
            shuffle=shuffle,
            seed=seed,
            shard_info=shard_info,
            num_epochs=num_epochs,
        )


class _WholeMixture(RecipeTask):
    """All the members of a mixture, each of which has a cache of its own."""

    def __init__(self, name: str, recipe_file: str, parts: Mapping[str, RecipeTask]) -> None:
        super().__init__(name, recipe_file)
        self._parts = parts

    def find_caches(self) -> dict[str, Any]:
        return {member: task.find_caches() for member, task in self._parts.items()}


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
        sequence_length: Mapping[str, int] | None = None,
        split: str = "train",
        use_cached: bool = False,
        shuffle: bool = True,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = None,
        **_: Any,
    ) -> tf.data.Dataset:
        return self._whole.get_dataset(sequence_length, split, use_cached, shuffle, None, seed, shard_info, num_epochs)
