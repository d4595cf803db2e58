"""From a recipe's name or file, and the user's manifests, to the members of a stream."""

import dataclasses
import functools
import importlib
import importlib.metadata
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import seqio

from mmpre.errors import ConfigError, suggest
from mmpre.manifests.rows import canonical_split
from mmpre.pipeline import caches
from mmpre.pipeline.config import DATA_MACROS, Config, check_bindings_are_used
from mmpre.pipeline.feed import Member
from mmpre.pipeline.recipe import Recipe
from mmpre.preprocessors.steps import configurable


@configurable
def mixture(
    tasks: Sequence[str] | Mapping[str, str] = (), rates: Mapping[str, float] | None = None
) -> tuple[dict[str, str], dict[str, float]]:
    """What gin sets for a mixture. A binding under a member's name, such as `web/`, holds for that member only.

    Args:
        tasks: Recipes by name or file, as a list or by member. Without it, all members follow the recipe at hand.
        rates: Each member's relative share of training examples. By default it is its number of rows.
    """
    return dict(tasks) if isinstance(tasks, Mapping) else {name: name for name in tasks}, dict(rates or {})


@functools.cache
def import_tasks() -> None:
    """Imports every package that offers Tasks through the `mmpre.tasks` entry-point group."""
    with gin.unlock_config():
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
    """Returns the gin file of a registered recipe, or the path that is given."""
    name, registered = os.fspath(recipe), registered_recipes()
    if name not in registered and not name.endswith(".gin"):
        raise ConfigError(f"Unknown recipe {name!r}. {suggest(name, registered)} A file's name must end in .gin.")
    return registered.get(name, name)


def task_name(recipe: str | os.PathLike[str]) -> str:
    """Returns the name that a recipe's cache goes under: its own, or its file's."""
    return os.path.basename(recipe).removesuffix(".gin")


@dataclasses.dataclass(frozen=True)
class Selection:
    """The recipes of a stream's members, by name ("" if it is no mixture), with their rates and Tasks' names."""

    recipes: dict[str, Recipe]
    rates: dict[str, float]
    tasks: dict[str, str]

    def data(self, member: str, manifest: Any = None, root: Any = None, labels: Any = None) -> list[Any]:
        """Returns a member's manifest, root and labels: from the arguments, else from the gin macros."""
        values = []
        for macro, value in zip(DATA_MACROS, (manifest, root, labels), strict=True):
            value = self.recipes[member].config.macro(macro) if value is None else value
            value = value.get(member) if isinstance(value, Mapping) else value
            values.append(os.fspath(value) if isinstance(value, os.PathLike) else value)
        return values

    def read(self, manifest: Any = None, root: Any = None, labels: Any = None, cache_dir: Any = None) -> list[Member]:
        """Reads every member's manifest, or else its cache."""
        members = []
        for name, recipe in self.recipes.items():
            own_manifest, own_root, own_labels = self.data(name, manifest, root, labels)
            if (own_cache := cache_dir.get(name) if isinstance(cache_dir, Mapping) else cache_dir) is not None:
                shards = caches.find(os.fspath(own_cache), self.tasks[name], recipe.split)
                rows = caches.open_rows(shards, recipe, own_manifest, own_root, own_labels)
            elif own_manifest is not None:
                rows = recipe.read_rows(own_manifest, root=own_root, labels=own_labels)
            else:
                whose = f" for the member {name!r}" if name else ""
                raise ConfigError(f"There is no manifest{whose}. Pass `manifest`, or set the gin macro MANIFEST.")
            members.append(Member(rows, recipe, name))
        return members

    def rates_of(self, members: Sequence[Member]) -> list[float]:
        """Returns each member's rate."""
        return [self.rates.get(member.name, len(member.rows)) for member in members]


def select(
    recipe: str | os.PathLike[str],
    split: str,
    *,
    manifest: Any = None,
    bindings: str | Sequence[str] = (),
    through_seqio: bool = False,
) -> Selection:
    """Resolves a recipe or mixture for one split.

    Args:
        recipe: A registered Task or Mixture, or a gin file.
        split: The split's name or alias.
        manifest: Only looked at for its members' names, if it is a mapping.
        bindings: Gin statements that override the recipe.
        through_seqio: Whether the process's own gin configuration, and bindings under `seqio/`, apply too.
    """
    import_tasks()
    split = canonical_split(split)
    bindings = [bindings] if isinstance(bindings, str) else list(bindings)
    foreign = _foreign_mixture(os.fspath(recipe))
    files = [] if foreign else [recipe_file(recipe)]
    config = Config(files, bindings, inherit=through_seqio)
    with config.active():
        tasks, rates = mixture()
    if foreign:
        tasks, rates = {task.name: task.name for task in foreign.tasks}, rates or _rates_in(foreign)
    manifest = config.macro("MANIFEST") if manifest is None else manifest

    configs = {"": config}
    if tasks or isinstance(manifest, Mapping):
        names = sorted(tasks or manifest)
        _check_members(names, rates, manifest)
        configs = {
            name: Config([*([recipe_file(tasks[name])] if tasks else []), *files], bindings, inherit=through_seqio)
            for name in names
        }
    elif rates:
        raise ConfigError("mixture.rates is set, but there is one manifest. Pass manifest={member: path, ...}.")
    check_bindings_are_used(bindings, configs)
    for name, each in configs.items():
        for scope in filter(None, ["seqio" if through_seqio else "", name]):
            each.specialize(scope)
    recipes = {name: Recipe(each, split) for name, each in configs.items()}
    return Selection(recipes, rates, {name: task_name(tasks.get(name, recipe)) for name in recipes})


def _foreign_mixture(name: str) -> seqio.Mixture | None:
    """Returns the Mixture of that name if it was registered with seqio itself, rather than from a gin file."""
    found = seqio.MixtureRegistry.get(name) if name in seqio.MixtureRegistry.names() else None
    return None if hasattr(found, "recipe_file") else found


def _rates_in(found: seqio.Mixture) -> dict[str, float]:
    return {task.name: found.get_rate(task) for task in found.tasks}


def _check_members(names: Sequence[str], rates: Mapping[str, float], manifest: Any) -> None:
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ConfigError(f"A mixture needs members with names, such as {{'web': 'web.csv'}}, not {manifest!r}.")
    for where, given in {"mixture.rates": rates, "manifest": manifest}.items():
        for name in given if isinstance(given, Mapping) else ():
            if name not in names:
                raise ConfigError(f"{where} names {name!r}, which is not a member. {suggest(str(name), names)}")
    for name in names if rates else ():
        if not isinstance(rates.get(name), int | float) or not 0 < rates[name] < math.inf:
            raise ConfigError(f"mixture.rates needs a positive rate for {name!r}, not {rates.get(name)!r}.")
