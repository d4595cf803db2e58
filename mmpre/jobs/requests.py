"""What a job is asked to read, in a form that can be sent to another process."""

import dataclasses
import functools
import importlib
from collections.abc import Sequence
from typing import Any

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.feed import Member
from mmpre.pipeline.members import Selection, import_tasks, select, task_name
from mmpre.sources.columnar import in_memory
from mmpre.sources.formats import naming


@dataclasses.dataclass(frozen=True)
class Request:
    """One split of one manifest under one recipe.

    Attributes:
        task: The recipe's name.
        config: Its whole gin configuration as text, so that a worker needs none of the gin files.
        modules: The user's modules that define steps or Tasks.
        name: The member that it is, if its examples are to be those of a mixture.
        columns: That member's Arrow schema and the shapes of its lists.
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
    name: str = ""
    columns: tuple[Any, Any] | None = None

    @classmethod
    def resolve(
        cls,
        recipe: str,
        split: str,
        *,
        manifest: Any = None,
        root: str | None = None,
        labels: Any = None,
        bindings: Sequence[str] = (),
        modules: Sequence[str] = (),
        seed: int = 0,
        on_error: str | None = None,
    ) -> "Request":
        """Checks the recipe, without reading any data. The arguments are those of `mmpre.load`."""
        manifest = naming.named(manifest)
        selection = select(recipe, split, manifest=manifest, bindings=bindings)
        if "" not in selection.recipes:
            members = ", ".join(selection.recipes)
            raise ConfigError(f"{recipe} is a mixture. Run this for each member ({members}), with its own manifest.")
        return cls.of(
            selection, "", task_name(recipe), manifest, root, labels, modules=modules, seed=seed, on_error=on_error
        )

    @classmethod
    def of(
        cls, selection: Selection, member: str, task: str, *data: Any, modules: Sequence[str], seed: int, on_error: Any
    ) -> "Request":
        """Returns the request for one member of a selection. `data` are the arguments manifest, root and labels."""
        own, (manifest, *values) = selection.recipes[member], selection.data(member, *data)
        root, labels = (storage.absolute(value) if isinstance(value, str) else value for value in values)
        if manifest is None:
            whose = f" for the member {member!r}" if member else ""
            raise ConfigError(f"There is no manifest{whose}. Pass --manifest, or set the gin macro MANIFEST.")
        manifest = naming.absolute_name(manifest)
        return cls(task, own.config.text, tuple(modules), own.split, manifest, root, labels, seed, on_error)

    def mixed(self, member: Member) -> "Request":
        """Returns it as this member of a mixture, whose name seeds its examples and whose columns suit the others'."""
        return dataclasses.replace(self, name=member.name, columns=(member.rows.schema, member.rows.list_shapes))

    @functools.cached_property
    def member(self) -> Member:
        """The rows and the recipe, read once in each process."""
        for module in self.modules:
            importlib.import_module(module)
        import_tasks()
        recipe = Recipe.resolve(Config((), [self.config]), self.split)
        rows = recipe.read_rows(self.manifest, root=self.root, labels=self.labels)
        if self.columns:
            rows = dataclasses.replace(rows, table=rows.table.cast(self.columns[0], safe=False), shapes=self.columns[1])
        return Member(rows, recipe, self.name)

    def lasting_data(self) -> dict[str, Any]:
        """Returns `manifest`, `root` and `labels` for a later run. Rows in memory do not last, so they are None."""
        manifest = None if self.manifest.endswith(in_memory.SUFFIX) else self.manifest
        return {"manifest": manifest, "root": self.root, "labels": self.labels}

    def job_text(self, job: str, **settings: Any) -> str:
        """Returns the gin file that runs a job on this request again. A mixture has one file for all its members."""
        data = {"split": self.split, "seed": self.seed, "on_error": self.on_error, **self.lasting_data()}
        config = self.member.recipe.config
        return config.job_text(
            job, {} if self.name else data | settings, self.modules, macros={"KEEP": config.macro("KEEP")}
        )

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
