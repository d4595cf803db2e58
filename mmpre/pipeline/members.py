"""From a recipe's name or file, and the user's manifests, to the members of a stream."""

import contextlib
import contextvars
import dataclasses
import functools
import importlib
import importlib.metadata
import itertools
import logging
import math
import numbers
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import seqio

from mmpre import storage
from mmpre.checkpoints import hub, processors
from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.core import gin_tables
from mmpre.core.steps import configurable
from mmpre.errors import ConfigError, suggest
from mmpre.pipeline import kept_columns
from mmpre.pipeline.building.config import DATA_MACROS, Config, check_bindings_are_used
from mmpre.pipeline.building.recipe import Recipe, as_names
from mmpre.pipeline.feed import Member, shared_class_names
from mmpre.pipeline.stored import caches
from mmpre.preprocessors.labels import warn_of_unused_classes
from mmpre.sources.rows import SPLITS, Rows, canonical_split

_logger = logging.getLogger("mmpre")

# The number of rows of each Task, while `load` asks a seqio Mixture for rates that may depend on it.
known_sizes: contextvars.ContextVar[Mapping[str, int] | None] = contextvars.ContextVar("known_sizes", default=None)


@configurable
def mixture(tasks: Sequence[str] | Mapping[str, str] = (), rates: Mapping[str, float] | None = None) -> tuple[Any, Any]:
    """What gin sets for a mixture. A binding under a member's name, such as `web/`, holds for that member only.

    Args:
        tasks: Recipes by name or file, as a list or by member. Without it, all members follow the recipe at hand.
        rates: Each member's relative share of training examples. By default it is its number of rows.
    """
    return tasks, rates


def mixture_settings(config: Config) -> tuple[dict[str, str], dict[str, float]]:
    """Returns the recipe and the rate of each member, as far as a configuration sets them."""
    with config.active():
        tasks, rates = mixture()
    if not isinstance(rates, Mapping | None):
        raise ConfigError(f"mixture.rates must give a rate by member, such as {{'web': 2, 'own': 1}}, not {rates!r}.")
    recipes = as_names("mixture.tasks", list(tasks.values()) if isinstance(tasks, Mapping) else tasks or ())
    return dict(zip(tasks if isinstance(tasks, Mapping) else recipes, recipes, strict=True)), dict(rates or {})


@functools.cache
def import_tasks() -> None:
    """Imports every package that offers Tasks through the `mmpre.tasks` entry-point group."""
    with gin_tables.unlocked():
        for entry_point in importlib.metadata.entry_points(group="mmpre.tasks"):
            importlib.import_module(entry_point.module)


def registered_recipes() -> dict[str, str]:
    """Returns the gin file of each Task and Mixture that `register_task` has made, by name."""
    import_tasks()
    return {
        name: provider.recipe_file
        for registry in (seqio.TaskRegistry, seqio.MixtureRegistry)
        for name in registry.names()
        if hasattr(provider := registry.get(name), "recipe_file")
    }


def recipe_file(recipe: str | os.PathLike[str]) -> str:
    """Returns the gin file of a registered recipe, or the path or checkpoint that is given."""
    name, registered = os.fspath(recipe), registered_recipes()
    if name not in registered and not name.endswith(".gin") and not hub.is_checkpoint(name):
        hint = suggest(name, registered) if "/" not in name else f"For a checkpoint, write hf:{name}."
        raise ConfigError(f"Unknown recipe {name!r}. {hint} A file's name must end in .gin.")
    return registered.get(name, name)


def task_name(recipe: str | os.PathLike[str]) -> str:
    """Returns the name that a recipe's cache goes under: its own, its file's or its checkpoint's."""
    if hub.is_checkpoint(recipe):
        return os.path.basename(hub.absolute(str(recipe)).removeprefix(hub.PREFIX))
    return os.path.basename(recipe).removesuffix(".gin")


@dataclasses.dataclass(frozen=True)
class Selection:
    """What a stream is made of.

    Attributes:
        recipes: Each member's, by its name, which is "" if the stream is no mixture.
        rates: Each member's, or none, or the seqio Mixture that knows them.
        tasks: For each member, the names that its cache may go under, the most specific first.
    """

    recipes: dict[str, Recipe]
    rates: dict[str, float] | seqio.Mixture
    tasks: dict[str, list[str]]

    def data(self, member: str, manifest: Any = None, root: Any = None, labels: Any = None) -> list[Any]:
        """Returns a member's manifest, root and labels: from the arguments, else from the gin macros."""
        config, values = self.recipes[member].config, []
        for macro, given in zip(DATA_MACROS, (manifest, root, labels), strict=True):
            _check_keys(macro.lower(), given, self.recipes)
            value = _own(macro.lower(), given, [member])
            values.append(_own(macro, config.macro(macro), config.member[::-1]) if value is None else value)
        return [*values[:2], Checkpoint(values[2]).class_names if hub.is_checkpoint(values[2]) else values[2]]

    def read(self, manifest: Any = None, root: Any = None, labels: Any = None, cache_dir: Any = None) -> list[Member]:
        """Reads every member's manifest, or else its cache."""
        _check_keys("cache_dir", cache_dir, self.recipes)
        members, inferred = [], False
        cached: dict[str, tuple[str, Any]] = {}
        for name, recipe in self.recipes.items():
            own_manifest, own_root, own_labels = self.data(name, manifest, root, labels)
            if (own_cache := _own("cache_dir", cache_dir, [name])) is not None:
                shards = caches.find(own_cache, self.tasks[name], recipe.split)
                other, other_manifest = cached.setdefault(shards.folder, (name, own_manifest))
                if other_manifest != own_manifest:
                    raise ConfigError(
                        f"{other} and {name} have different manifests, but would both read the cache {shards.folder}. "
                        "Write one for each, and pass cache_dir={member: folder}."
                    )
                # A gin file names its data for good, but a cache is meant to be read where that data is not.
                own_manifest = _own("manifest", manifest, [name]) or _if_present(own_manifest)
                compared = own_labels if _own("labels", labels, [name]) is not None else _if_present(own_labels)
                rows: Rows = caches.open_rows(shards, recipe, own_manifest, own_root, compared)
            elif own_manifest is not None:
                rows = recipe.read_rows(own_manifest, root=own_root, labels=own_labels)
            else:
                whose = f" for the member {name!r}" if name else ""
                raise ConfigError(f"There is no manifest{whose}. Pass `manifest`, or set the gin macro MANIFEST.")
            members.append(Member(rows, recipe, name))
            if own_cache is not None and (short_side := caches.short_side_of(shards)):
                caches.warn_if_enlarged(members[-1], short_side)
            inferred |= own_labels is None and bool(rows.class_names)
        if inferred:
            _check_classes(members)
            _warn_of_other_ids(members[0])
        if members[0].recipe.split == "train":
            warn_of_unused_classes(members[0].recipe.features, [member.rows for member in members])
        if len(members) > 1:
            alike = kept_columns.harmonize([member.rows for member in members])
            members = [dataclasses.replace(member, rows=rows) for member, rows in zip(members, alike, strict=True)]
        return members

    def rates_of(self, members: Sequence[Member]) -> list[float]:
        """Returns each member's rate. Only training uses them."""
        sizes = {member.name: len(member.rows) for member in members}
        rates = self.rates if members[0].recipe.split == "train" else {}
        if isinstance(rates, seqio.Mixture):
            token = known_sizes.set(sizes)
            try:
                rates = {task.name: rates.get_rate(task) for task in rates.tasks}
            finally:
                known_sizes.reset(token)
            _check_rates(rates, sizes)
        return [rates.get(name, size) for name, size in sizes.items()]


def select(
    recipe: str | os.PathLike[str],
    split: str,
    *,
    manifest: Any = None,
    cache_dir: Any = None,
    bindings: str | Sequence[str] | None = (),
    keep: str | Sequence[str] | None = (),
    through_seqio: bool = False,
) -> Selection:
    """Resolves a recipe or mixture for one split.

    Args:
        recipe: A registered Task or Mixture, or a gin file.
        split: The split's name or alias.
        manifest: Only looked at for its members' names, if it is a mapping.
        cache_dir: The same, if nothing else names the members.
        bindings: Gin statements that override the recipe.
        keep: Further columns. It sets the macro KEEP.
        through_seqio: Whether the process's own gin configuration, and bindings under `seqio/`, apply too.
    """
    import_tasks()
    recipe, split = os.fspath(recipe), canonical_split(split)
    statements = as_names("bindings", list(bindings) if isinstance(bindings, Iterator) else bindings or ())
    statements += [f"KEEP = {[str(name) for name in as_names('keep', keep)]!r}"] if keep else []
    foreign = foreign_mixture(recipe)
    whole = _Origin([], [], []) if foreign else _origin(recipe)
    config = Config(whole.files, statements, inherit=through_seqio, member=whole.member)
    config.specialize(split)
    macros = {name: config.macro(name) for name in DATA_MACROS}
    tasks, rates = mixture_settings(config)
    if whole.member:  # One member of a mixture, whose file speaks of the others too.
        named = macros["MANIFEST"]
        tasks, rates, macros = (
            {},
            {},
            {"MANIFEST": named if _by_member("MANIFEST", named) and recipe in named else None},
        )
    if foreign:
        tasks = {task.name: task.name for task in foreign.tasks}
    manifest = macros["MANIFEST"] if manifest is None else manifest
    listed = next((each for each in (tasks or None, manifest, cache_dir) if isinstance(each, Mapping)), None)

    configs, folders = {"": config}, {"": whole.tasks}
    if listed is not None:
        _check_names(listed)
        configs, folders = {}, {}
        parse = functools.cache(lambda *files: Config(files, statements, inherit=through_seqio))
        for name in sorted(listed):
            own = _origin(tasks[name]) if tasks else _Origin([], [], whole.tasks)
            member = [*own.member, *whole.member, name]
            configs[name] = parse(*own.files, *whole.files).for_member(member)
            folders[name] = [f"{task_name(recipe)}.{name}", *own.tasks]
    elif rates:
        raise ConfigError("mixture.rates is set, but there is one manifest. Pass manifest={member: path, ...}.")
    _check_keys("mixture.rates", rates, configs)
    _check_keys("manifest", manifest, configs)
    for macro in ("ROOT", "LABELS"):
        _check_keys(macro, macros.get(macro), {*configs, *(each for own in configs.values() for each in own.member)})
    if rates:
        _check_rates(rates, configs)
    check_bindings_are_used(statements, configs)
    return Selection(
        {name: Recipe.resolve(each, split) for name, each in configs.items()}, rates or foreign or {}, folders
    )


def whole_config(recipe: str, bindings: Sequence[str] = ()) -> Config:
    """Returns a recipe's configuration for all splits. A mixture's is that of its own file, without its members'."""
    import_tasks()
    whole = _Origin([], [], []) if foreign_mixture(recipe) else _origin(recipe)
    return Config(whole.files, bindings, member=whole.member)


def whole_text(recipe: str, bindings: Sequence[str] = (), modules: Sequence[str] = ()) -> str:
    """Returns a recipe as one gin file, with its defaults."""
    config = whole_config(recipe, bindings)
    if foreign_mixture(recipe):
        raise ConfigError(f"{recipe} is a seqio Mixture, which has no gin file. Show each of its Tasks.")
    if config.member or not (tasks := mixture_settings(config)[0]):
        check_bindings_are_used(bindings, {"": config})
        return config.text_with_defaults(modules)
    # A default that stood here would override what the members' own recipes set.
    notes = "".join(f"# The member {name} starts from `mmpre show {own}`.\n" for name, own in tasks.items())
    return f"{notes}\n" + config.job_text("", {}, modules, operative=False)


class _Origin(NamedTuple):
    """A recipe's gin files; its name in them, if it is a mixture's member; and the names for its cache."""

    files: list[str]
    member: list[str]
    tasks: list[str]


def _origin(recipe: str) -> _Origin:
    task = seqio.TaskRegistry.get(recipe) if recipe in seqio.TaskRegistry.names() else None
    if task is None or not getattr(task, "member", None):
        return _Origin([recipe_file(recipe)], [], [task_name(recipe)])
    own = _origin(task.member_recipe)
    return _Origin([*own.files, task.recipe_file], [*own.member, task.member], [recipe, *own.tasks])


def foreign_mixture(name: str) -> seqio.Mixture | None:
    """Returns the Mixture of that name if it was registered with seqio itself, rather than from a gin file."""
    found = seqio.MixtureRegistry.get(name) if name in seqio.MixtureRegistry.names() else None
    return None if hasattr(found, "recipe_file") else found


def _by_member(setting: str, value: Any) -> bool:
    """Says whether a value has an entry for each member. A dict of names and ids, either way round, is a class list."""
    if not isinstance(value, Mapping):
        return False
    if not value or setting.lower() != "labels":
        return True
    return not any(all(isinstance(each, numbers.Integral) for each in side) for side in (value.keys(), value.values()))


def _own(setting: str, value: Any, member: Sequence[str]) -> Any:
    """Returns the value that holds for a member, which may have several names, or None if there is none."""
    if _by_member(setting, value):
        value = next((value[name] for name in member if name in value), None)
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    is_labels = setting.lower() == "labels"
    if not isinstance(value, str | None) and not (is_labels and isinstance(value, Iterable)):
        wanted = "a file, a list of names or a dict of names and ids" if is_labels else "a path"
        raise ConfigError(f"{setting} must be {wanted}, or a dict with one for each member, not {value!r:.200}.")
    return value


def _if_present(value: Any) -> Any:
    return None if isinstance(value, str) and not storage.exists(value) else value


def _check_names(names: Collection[Any]) -> None:
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"A mixture needs members with names, such as {{'web': 'web.csv'}}, not {names!r}.")
    for name in sorted({*names} & {*SPLITS, "seqio"}):
        raise ConfigError(
            f"A mixture's member cannot be named {name!r}, since bindings under {name}/ have a meaning of their own. "
            "Rename it; or, to read one split, pass only its manifest."
        )


def _check_keys(setting: str, value: Any, members: Collection[str]) -> None:
    for name in value if _by_member(setting, value) else ():
        if name not in members:
            hint = "Only a mixture has members." if "" in members else suggest(str(name), members)
            raise ConfigError(f"{setting} names {name!r}, which is not a member. {hint}")


def _check_rates(rates: Mapping[str, float], members: Iterable[str]) -> None:
    for name in members:
        if not isinstance(rates.get(name), int | float) or not 0 < rates[name] < math.inf:
            raise ConfigError(f"mixture.rates needs a positive rate for {name!r}, not {rates.get(name)!r}.")


def _warn_of_other_ids(member: Member) -> None:
    """A trained classifier would be scored against the wrong classes."""
    if hub.is_checkpoint(name := member.recipe.config.macro(processors.MACRO)):
        with contextlib.suppress(ConfigError):  # A saved recipe runs without its checkpoint.
            if moved := Checkpoint(name).renumbered(member.rows.class_names):
                message = "%s gives the class %r another id than %s does. To use the model's ids, pass labels=%r."
                _logger.warning(message, member.rows.manifest, moved, name, name)


def _check_classes(members: Sequence[Member]) -> None:
    """Members that each numbered their own classes would give one id to different ones."""
    labelled = [member for member in members if {"label", "labels"} & {*member.recipe.outputs}]
    for one, other in itertools.combinations(labelled, 2):
        if shared_class_names([one, other]) is None:
            pairs = enumerate(zip(one.rows.class_names, other.rows.class_names, strict=False))
            label, (first, second) = next((label, pair) for label, pair in pairs if pair[0] != pair[1])
            raise ConfigError(
                f"The label {label} is {first!r} in {one.name} but {second!r} in {other.name}. Pass `labels`: one "
                "class list for all members, or one for each if their ids are meant to overlap. If you do not use the "
                "labels, take them out of recipe.outputs."
            )
