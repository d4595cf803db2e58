"""The flags of every command that reads data."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from absl import flags

from mmpre import startup
from mmpre.errors import ConfigError

if TYPE_CHECKING:
    from mmpre.jobs.requests import Request


def define_modules(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string(
        "module_import", [], "A module that defines steps or Tasks. Repeat it, or use commas.", flag_values=values
    )


def define_bindings(values: flags.FlagValues) -> None:
    flags.DEFINE_multi_string("gin_file", [], "A gin file to apply after the recipe. Repeatable.", flag_values=values)
    flags.DEFINE_multi_string("gin", [], "A binding, as 'name.parameter=value'. Repeatable.", flag_values=values)
    define_modules(values)


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("manifest", None, "The annotation file or folder.", flag_values=values)
    flags.DEFINE_string("split", "train", "train, validation or test.", flag_values=values)
    flags.DEFINE_string("root", None, "What its paths are relative to, if not its own folder.", flag_values=values)
    flags.DEFINE_string("labels", None, "A class list, so that ids agree across split files.", flag_values=values)
    flags.DEFINE_multi_string("keep", [], "Further columns to keep. Repeat it, or use commas.", flag_values=values)
    flags.DEFINE_string("balance", None, "A column whose values training samples equally often.", flag_values=values)
    flags.DEFINE_string("weights", None, "A column of weights by which training samples rows.", flag_values=values)
    flags.DEFINE_boolean("pack", False, "Put several rows into each token sequence.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Fixes every random choice.", flag_values=values)
    define_bindings(values)


def _listed(values: list[str]) -> list[str]:
    return [name.strip() for listed in values for name in listed.split(",") if name.strip()]


def import_modules(values: flags.FlagValues) -> list[str]:
    """Imports TensorFlow and the user's modules, which may lie in the working folder. Returns their names."""
    return import_named(values.module_import)


def import_named(module_import: list[str]) -> list[str]:
    """Does the same, given only that flag's value."""
    if "tensorflow" not in sys.modules:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # No command needs a GPU, and a trainer beside it does.
    startup.import_tensorflow()
    names = _listed(module_import)
    if os.getcwd() not in sys.path:  # A gin file may import from there too.
        sys.path.append(os.getcwd())
    for name in names:
        if name.startswith("."):
            raise ConfigError(f"--module_import {name}: give a module's full name, not a path or a relative name.")
        try:
            importlib.import_module(name)
        except ImportError as error:
            raise ConfigError(f"--module_import {name}: {error}. Give a module's name, without .py.") from error
    return names


def gin_bindings(values: flags.FlagValues) -> list[str]:
    """Returns --gin_file and --gin as gin statements."""
    return [*(f"include {path!r}" for path in values.gin_file), *values.gin]


def load_arguments(values: flags.FlagValues) -> dict[str, Any]:
    """Returns the flags as keyword arguments of `mmpre.load`."""
    from mmpre.pipeline.building.recipe import pack_bindings

    bindings = [*gin_bindings(values), *pack_bindings(values.pack)]
    bindings += [f"KEEP = {_listed(values.keep)!r}"] if values.keep else []
    bindings += [f"recipe.{name} = {values[name].value!r}" for name in ("balance", "weights") if values[name].value]
    return {name: values[name].value for name in ("split", "manifest", "root", "labels", "seed")} | {
        "bindings": bindings
    }


def request(recipe: str, values: flags.FlagValues) -> "Request":
    """Returns what the flags ask for, with the recipe checked."""
    modules = import_modules(values)
    from mmpre.jobs.requests import Request

    return Request.resolve(recipe, modules=modules, **load_arguments(values))
