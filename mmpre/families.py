"""Finds what the families in `mmpre.tasks` offer: preview panels, demos and checkpoints' processors."""

import importlib
import importlib.util
import pkgutil
from typing import Any


def collect(module: str, attribute: str) -> list[Any]:
    """Joins the lists of this name in each family's module of this name. Those are imported only when needed."""
    tasks = importlib.import_module("mmpre.tasks")
    names = [f"{tasks.__name__}.{each.name}.{module}" for each in pkgutil.iter_modules(tasks.__path__) if each.ispkg]
    modules = [importlib.import_module(name) for name in names if importlib.util.find_spec(name)]
    return [entry for found in modules for entry in getattr(found, attribute)]
