"""`mmpre list`."""

import importlib.metadata
from pathlib import Path

from absl import flags

from mmpre import catalog
from mmpre.cli import data_flags

USAGE = "[flags]"


def define(values: flags.FlagValues) -> None:
    data_flags.define_modules(values)


def run(arguments: list[str], values: flags.FlagValues) -> None:
    recipes = catalog.built_in()
    if values.module_import:
        data_flags.import_modules(values)
        from mmpre.pipeline.members import registered_recipes

        recipes = {name: Path(path) for name, path in sorted(registered_recipes().items())}
    width = max(map(len, recipes)) + 2
    for name, path in recipes.items():
        print(f"{name:<{width}}{catalog.summary(path)}")
    others = {each.module for each in importlib.metadata.entry_points(group="mmpre.tasks")} - {"mmpre.tasks"}
    if others and not values.module_import:  # Finding their Tasks would import TensorFlow.
        print(f"\nTo see other packages' recipes too: mmpre list --module_import {','.join(sorted(others))}")
