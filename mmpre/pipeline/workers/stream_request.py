"""A call of `mmpre.load` or `mmpre.read`, with all that another process needs to repeat it."""

import dataclasses
import functools
import importlib
import inspect
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mmpre
from mmpre.errors import ConfigError, check_choice
from mmpre.sources.formats.naming import named
from mmpre.sources.rows import canonical_split


@dataclasses.dataclass(frozen=True)
class Registrations:
    """The steps and recipes that a process has registered, as data from which another process can repeat that.

    Attributes:
        modules: The modules that define steps and sources.
        script: The file of the module `__main__`, if it has one.
        recipes: The gin file of each name.
        shadowing: Those of the modules in which a step has the name of a built-in one.
    """

    modules: Sequence[str] = ()
    script: str | None = None
    recipes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    shadowing: Sequence[str] = ()

    @classmethod
    def find(cls) -> "Registrations":
        """Returns this process's. It imports nothing unless the process has TensorFlow and steps already."""
        seqio = sys.modules.get("seqio")
        if seqio is None or "mmpre.core.steps" not in sys.modules:
            return cls()
        importlib.import_module("mmpre.tasks")  # To learn the built-in names.
        recipes = {
            name: registry.get(name).recipe_file
            for registry in (seqio.TaskRegistry, seqio.MixtureRegistry)
            for name in registry.names()
            # Registering a mixture brings its members along.
            if hasattr(registry.get(name), "recipe_file") and not getattr(registry.get(name), "member", None)
        }
        from mmpre.pipeline.building.config import registered_steps

        built_in, own = registered_steps()
        modules = [module for module, _ in own]
        if set(seqio.MixtureRegistry.names()) - recipes.keys():
            modules.append("__main__")  # seqio does not say who added a Mixture, but the script leads there.
        shadowing = [module for module, name in own if name in built_in]
        return cls(list(dict.fromkeys(modules)), getattr(sys.modules["__main__"], "__file__", None), recipes, shadowing)

    def repeat(self) -> list[str]:
        """Registers what this process lacks. Returns a sentence for each failure, as the recipe may not need that."""
        failures = []
        for name in self.modules:
            try:
                self._run_script() if name == "__main__" else importlib.import_module(name)
            except Exception as error:
                failures.append(f"The worker could not import what {name} registers: {error}")
        for name, file in self.recipes.items():
            from mmpre.pipeline.members import registered_recipes

            try:
                if name not in registered_recipes():
                    mmpre.register_task(name, file)
            except ConfigError as error:
                failures.append(f"The worker could not register {name!r}: {error}")
        return failures

    def _run_script(self) -> None:
        if self.script is None or "__main__" not in Path(self.script).read_text("utf-8", "replace"):
            raise ConfigError(
                'it is not a script with an `if __name__ == "__main__":` guard. Add one, move the steps into a '
                "module, or pass workers=0."
            )
        _run_once(self.script)


@functools.cache
def _run_once(script: str) -> None:
    runpy.run_path(script, run_name="__mp_main__")


def reusable(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments with each iterator as a list, since every process reads them."""
    options = {**options, "manifest": named(options["manifest"])} if "manifest" in options else options
    return {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}


@dataclasses.dataclass(frozen=True)
class Request:
    """A call that can be sent to another process.

    Attributes:
        function: "load" or "read".
        source: The recipe, or the export's folder.
        options: The other arguments.
        module_import: Modules to import first.
        registrations: What to register if the recipe needs it.
    """

    function: str
    source: str
    options: Mapping[str, Any]
    module_import: Sequence[str] = ()
    registrations: Registrations = dataclasses.field(default_factory=Registrations)

    def open(self, **defaults: Any) -> Any:
        """Returns the stream. `defaults` stand in for arguments that are absent or None."""
        call = getattr(mmpre, self.function)
        options = self._options_for_read() if self.function == "read" else dict(self.options)
        options |= {name: value for name, value in defaults.items() if options.get(name) is None}
        for name in options:
            check_choice(f"argument for mmpre.{self.function}", name, inspect.signature(call).parameters)
        for name in self.module_import:
            if not name or name.startswith("."):
                raise ConfigError(f"module_import names {name!r}. Give a module's full name.")
            try:
                importlib.import_module(name)
            except ImportError as error:
                raise ConfigError(f"module_import names {name!r}, which cannot be imported: {error}") from error
        # Without these, the built-in steps of the same names would run.
        for failure in Registrations(self.registrations.shadowing, self.registrations.script).repeat():
            raise ConfigError(failure)
        try:
            return call(self.source, **options)
        except ConfigError:
            # Only now, because the trainer's modules may bring along all that a worker is there to keep apart.
            if self.registrations == Registrations():
                raise
        failures = self.registrations.repeat()
        try:
            return call(self.source, **options)
        except ConfigError as error:
            raise ConfigError("\n".join([str(error), *failures])) from error

    def _options_for_read(self) -> dict[str, Any]:
        """Leaves out the arguments of `load` that ask nothing of an export, so that one call serves both."""
        from mmpre.records.shards import ShardSet

        options = dict(self.options)
        if (split := options.pop("split", None)) is not None:
            shards = ShardSet.open(self.source, "export")
            if shards and shards.split != canonical_split(split):
                raise ConfigError(f"{self.source} is an export of the {shards.split} split, not of {split!r}.")
        for name in inspect.signature(mmpre.load).parameters.keys() - inspect.signature(mmpre.read).parameters.keys():
            if options.get(name) is None or (isinstance(options[name], list | tuple) and not options[name]):
                options.pop(name, None)
        return options
