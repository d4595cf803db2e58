"""The side of the bridge that holds the stream. Only making a `Reader` imports TensorFlow."""

import dataclasses
import functools
import importlib
import inspect
import itertools
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import mmpre
from mmpre.core.finishing import Finish
from mmpre.errors import ConfigError, check_choice
from mmpre.sources.rows import canonical_split

State = dict[str, Any]


class Description(NamedTuple):
    """What a loader must know of its stream before the first batch."""

    state: State
    batches_per_epoch: int | None
    batch_bytes: int
    finishes: Sequence[Finish]
    class_names: Any


class Progress(NamedTuple):
    """The state after a batch, and the number of bad rows that were skipped for it."""

    state: State
    skipped: int


@dataclasses.dataclass(frozen=True)
class Registrations:
    """The steps and recipes that a trainer has registered, in a form in which another process can repeat that.

    Attributes:
        modules: The modules that define steps.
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
        from mmpre.pipeline.config import registered_steps

        built_in, own = registered_steps()
        modules = list(dict.fromkeys(module for module, _ in own))
        shadowing = [module for module, name in own if name in built_in]
        return cls(modules, getattr(sys.modules["__main__"], "__file__", None), recipes, shadowing)

    def repeat(self) -> list[str]:
        """Registers what this process lacks. Returns a sentence for each failure, as the recipe may not need that."""
        failures = []
        for name in self.modules:
            try:
                self._run_script() if name == "__main__" else importlib.import_module(name)
            except Exception as error:
                failures.append(f"The loader's worker could not import the steps in {name}: {error}")
        for name, file in self.recipes.items():
            from mmpre.pipeline.members import registered_recipes

            try:
                if name not in registered_recipes():
                    mmpre.register_task(name, file)
            except ConfigError as error:
                failures.append(f"The loader's worker could not register {name!r}: {error}")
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


@dataclasses.dataclass(frozen=True)
class Request:
    """A call of `mmpre.load` or `mmpre.read` that can be sent to another process."""

    function: str
    source: str
    options: Mapping[str, Any]
    module_import: Sequence[str] = ()
    registrations: Registrations = dataclasses.field(default_factory=Registrations)

    def open(self) -> Any:
        """Returns the stream, without an end."""
        call = getattr(mmpre, self.function)
        options = self._options_for_read() if self.function == "read" else self.options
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
        for failure in dataclasses.replace(
            self.registrations, modules=self.registrations.shadowing, recipes={}
        ).repeat():
            raise ConfigError(failure)
        try:
            return call(self.source, **options, epochs=None)
        except ConfigError:
            # Only now, because the trainer's modules may bring along all that a worker is there to keep apart.
            if self.registrations == Registrations():
                raise
        failures = self.registrations.repeat()
        try:
            return call(self.source, **options, epochs=None)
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
            if options.get(name) in (None, (), []):
                options.pop(name, None)
        return options


class Reader:
    """Reads every `stride`-th batch of a stream, from the `offset`-th after a given state."""

    def __init__(self, request: Request, offset: int = 0, stride: int = 1) -> None:
        self._stream = request.open()
        self._offset, self._stride = offset, stride

    def describe(self, state: State | None) -> Description:
        """Checks the state, if there is one, and describes the stream there."""
        stream = self._stream
        if state is not None:
            stream.seek(state)
        specs = [spec for spec in stream.element_spec.values() if spec.dtype.name != "string"]
        size = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
        return Description(stream.state(), stream.batches_per_epoch, size, stream.finishes, stream.class_names)

    def read(self, state: State) -> Iterator[tuple[dict[str, np.ndarray], Progress]]:
        """Yields its share of the rest of the state's epoch."""
        stream, length = self._stream, self._stream.batches_per_epoch
        if state != stream.state():
            stream.seek(state)
        if self._stride > 1:
            batches = stream.epoch_batches(self._offset, self._stride)
        else:  # Plain iteration keeps the pipeline running from one epoch into the next.
            rest = itertools.islice(stream, length and length - state["position"] % length)
            batches = ((batch, stream.state()) for batch in rest)
        skipped = stream.skipped
        for batch, after in batches:
            skipped, before = stream.skipped, skipped
            yield batch, Progress(after, skipped - before)

    def close(self) -> None:
        """Stops the pipeline's threads until it is read again."""
        self._stream.close()
