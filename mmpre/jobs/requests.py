"""What a job is asked to read, in a form that can be sent to another process."""

import dataclasses
import functools
import importlib
from collections.abc import Sequence
from typing import Any

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.pipeline.config import Config
from mmpre.pipeline.feed import Member
from mmpre.pipeline.members import import_tasks, select, task_name
from mmpre.pipeline.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Request:
    """One split of one manifest under one recipe.

    Attributes:
        task: The recipe's name.
        config: Its whole gin configuration as text, so that a worker needs none of the gin files.
        modules: The user's modules that define steps or Tasks.
    """

    task: str
    config: str
    modules: tuple[str, ...]
    split: str
    manifest: str
    root: str | None
    labels: Any
    seed: int
    on_error: str | None

    @classmethod
    def resolve(
        cls,
        recipe: str,
        split: str,
        *,
        manifest: str | None = None,
        root: str | None = None,
        labels: Any = None,
        bindings: Sequence[str] = (),
        modules: Sequence[str] = (),
        seed: int = 0,
        on_error: str | None = None,
    ) -> "Request":
        """Checks the recipe, without reading any data. The arguments are those of `mmpre.load`."""
        selection = select(recipe, split, manifest=manifest, bindings=bindings)
        if "" not in selection.recipes:
            members = ", ".join(selection.recipes)
            raise ConfigError(f"{recipe} is a mixture. Run this for each member ({members}), with its own manifest.")
        own = selection.recipes[""]
        data = selection.data("", manifest, root, labels)
        manifest, root, labels = (storage.absolute(value) if isinstance(value, str) else value for value in data)
        if manifest is None:
            raise ConfigError("There is no manifest. Pass --manifest, or set the gin macro MANIFEST.")
        return cls(
            task_name(recipe), own.config.text, tuple(modules), own.split, manifest, root, labels, seed, on_error
        )

    @functools.cached_property
    def member(self) -> Member:
        """The rows and the recipe, read once in each process."""
        for module in self.modules:
            importlib.import_module(module)
        import_tasks()
        recipe = Recipe.resolve(Config((), [self.config]), self.split)
        return Member(recipe.read_rows(self.manifest, root=self.root, labels=self.labels), recipe)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
