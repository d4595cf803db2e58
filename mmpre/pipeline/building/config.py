"""A gin configuration of its own for each recipe.

Gin keeps one global configuration. A `Config` gives the thread that builds a pipeline tables of its own, so that
recipes and a trainer's configuration never see each other. Only this module and `core/gin_tables.py` touch gin's
private names.
"""

import contextlib
import copy
import functools
import inspect
import io
import logging
import os
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gin
from gin import config as gin_state

from mmpre import catalog
from mmpre.checkpoints import hub, processors
from mmpre.core import gin_tables
from mmpre.errors import ConfigError, Error, suggest
from mmpre.sources.rows import SPLITS

# Macros that name the data when no argument does.
DATA_MACROS = ("MANIFEST", "ROOT", "LABELS")

_MACRO = "gin.macro"
_MEMBER_KEY = ("mmpre_member_scopes", _MACRO)
_BINDING = re.compile(r"^([\w./]+)\s*=", re.MULTILINE)
_DATA_PARAMETERS = {"dataset", "ds", "example", "ex", "features", "batch", "manifest"}
_logger = logging.getLogger("mmpre")


class Config:
    """Parsed gin files and bindings.

    Args:
        files: Paths of gin files, parsed in order. An `include` is looked for beside the file that has it, then in
            the working folder, then among the built-in recipes. "hf:NAME" stands for a checkpoint's recipe.
        bindings: Gin statements, parsed after the files.
        inherit: Lays the process's global gin configuration on top, as seqio's users expect.
        member: The names under which bindings hold for this member of a mixture.
    """

    def __init__(
        self, files: Sequence[str], bindings: Sequence[str] = (), *, inherit: bool = False, member: Sequence[str] = ()
    ) -> None:
        self._inherits = inherit
        self._bound: dict[tuple[str, str], dict[str, Any]] = {}
        self._open_folders: list[str] = []
        self._tables: dict[str, Any] = {
            "_CONFIG": self._bound,
            "_OPERATIVE_CONFIG": {},
            "_IMPORTS": set(),
            "_SINGLETONS": {},
            "_REGISTRY": _Registry(gin_tables.shared("_REGISTRY"), self._open_folders),
            "_LOCATION_PREFIXES": [""],
            "_FILE_READERS": [(self._open, self._find)],
        }
        inherited = dict(gin_tables.shared("_CONFIG")) if inherit else {}
        with self.active():
            try:
                for path in files:
                    gin.parse_config_file(path)
                for binding in bindings:
                    gin.parse_config(binding)
            except (NameError, AttributeError) as error:  # An unknown name, under dynamic registration.
                raise ConfigError(str(error)) from error
            for key, values in inherited.items():
                self._bound.setdefault(key, {}).update(values)
            if member:  # As a macro, it travels in `text`.
                self._bound[_MEMBER_KEY] = {"value": list(member)}
            for reference in gin_state.iterate_references(self._bound):
                found = reference.configurable
                if gin_state._REGISTRY.get_match(reference.selector) is not found:  # So that `text` means the same.
                    reference._selector = found.selector
        self._parsed = {key: dict(values) for key, values in self._bound.items()}

    def for_member(self, member: Sequence[str]) -> "Config":
        """Returns the same configuration, as parsed, for a member of a mixture."""
        other = Config((), member=member)
        other._inherits, other._parsed = self._inherits, self._parsed | other._parsed
        other._bound.update({key: dict(values) for key, values in other._parsed.items()})
        other._tables["_IMPORTS"].update(self._tables["_IMPORTS"])
        return other

    @functools.cached_property
    def text(self) -> str:
        """The whole configuration as one self-contained gin file, which `Config((), [text])` reads back."""
        with self.active(), gin_tables.use({"_CONFIG": self._parsed}):
            return "" if self._inherits else gin.config_str()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Makes this gin's configuration for the block, and reports gin's errors as ConfigError."""
        with gin_tables.use(self._tables), gin.config_scope(None):
            try:
                yield
            except Error as error:
                # Gin wraps an error once for each configurable that it leaves, to add that function's address.
                while "In call to configurable" in str(error) and isinstance(error.__context__, Error):
                    error = error.__context__
                raise error from error.__cause__
            except (ValueError, KeyError, SyntaxError, TypeError, OSError, ImportError, tokenize.TokenError) as error:
                raise ConfigError(self._explain(error)) from error

    @property
    def member(self) -> list[str]:
        """The names under which bindings hold for this member of a mixture; none if it is no member."""
        return self._bound.get(_MEMBER_KEY, {}).get("value", [])

    def specialize(self, split: str) -> None:
        """Makes the bindings and macros under the scopes of this split and member the plain ones.

        The order in which a binding names its scopes does not matter. One that names the member beats one that names
        the split, which beats one under `seqio/`, and one that names several beats those that name only some of them.
        """
        scopes = [*reversed(self.member), split, *(["seqio"] if self._inherits else [])]
        found = []
        for (path, selector), values in self._bound.items():
            parts = path.split("/")
            name = [parts.pop()] if selector == _MACRO else []
            if any(rank := [scope in parts for scope in scopes]):
                rest = "/".join([*(part for part in parts if part not in scopes), *name])
                found.append((rank, (rest, selector), dict(values)))
        for _, key, values in sorted(found, key=lambda each: each[0]):
            self._bound.setdefault(key, {}).update(values)

    def signature(self) -> str:
        """Returns the same text for members of a mixture that differ in nothing but their data."""
        own = {_MEMBER_KEY, *((name, _MACRO) for name in DATA_MACROS)}
        used = {each.config_key for each in gin_state.iterate_references(self._bound)} - {_MEMBER_KEY}
        return repr(sorted(item for item in self._bound.items() if item[0] not in own - used))

    def keep_only(self, selector: str, parameter: str) -> None:
        """Unbinds a configurable's other parameters, so that what they refer to is never called."""
        bound = self._bound.get(("", selector), {})
        self._bound["", selector] = {name: value for name, value in bound.items() if name == parameter}

    def macro(self, name: str) -> Any:
        """Returns a macro's value, or None if it is not set."""
        with self.active():
            return copy.deepcopy(self._bound.get((name, _MACRO), {}).get("value"))

    def bindings(self, name: str) -> dict[str, Any]:
        """Returns the values that are bound to a built-in configurable's parameters."""
        with self.active():
            return gin.get_bindings(f"mmpre.{name}")

    def text_with_defaults(self, modules: Sequence[str] = ()) -> str:
        """Returns `text` with the defaults of the recipe and of all that it refers to, and imports of these modules."""
        bound = {key: dict(values) for key, values in self._parsed.items()}
        with self.active():
            used = [each.configurable for each in gin_state.iterate_references(bound)]
            for each in [gin_state._REGISTRY["mmpre.recipe"], *used]:
                each = gin_state._REGISTRY[each.selector]
                defaults = gin_state._get_default_configurable_parameter_values(
                    each.wrapped, each.allowlist, each.denylist
                )
                if defaults and not each.selector.startswith("gin."):
                    bound["", each.selector] = defaults | bound.get(("", each.selector), {})
        return self._format(bound, modules)

    def job_text(
        self,
        job: str,
        settings: Mapping[str, Any],
        modules: Sequence[str],
        *,
        macros: Mapping[str, Any] | None = None,
        operative: bool = True,
    ) -> str:
        """Returns a gin file that runs a job again.

        Args:
            job: "export" or "cache".
            settings: The job's. They replace any that this configuration binds. One that is no literal is left out.
            modules: The user's modules, to import.
            macros: Further macros to set.
            operative: Whether to state the values that the pipeline was built with, defaults included, or else `text`.
        """
        tables = self._tables["_OPERATIVE_CONFIG"] if operative else self._parsed
        bound = {key: values for key, values in tables.items() if key[1] != f"mmpre.{job}"}
        bound |= {(name, _MACRO): {"value": value} for name, value in (macros or {}).items() if value}
        return self._format(bound | ({("", f"mmpre.{job}"): dict(settings)} if settings else {}), modules)

    def _format(self, bound: Mapping[tuple[str, str], Any], modules: Sequence[str]) -> str:
        imports = self._tables["_IMPORTS"] | Config((), [f"import {name}" for name in modules])._tables["_IMPORTS"]
        with self.active(), gin_tables.use({"_CONFIG": bound, "_IMPORTS": imports}):
            return gin.config_str()

    def excerpt(self) -> tuple[str, list[str]]:
        """Returns the values that were used, as a gin file with only the imports that they need; and those modules."""
        with self.active():
            called = (gin_state._REGISTRY[selector].wrapped for _, selector in self._tables["_OPERATIVE_CONFIG"])
            modules = sorted({each.__module__ for each in called if not each.__module__.startswith(("gin.", "mmpre."))})
        imports = {x for x in self._tables["_IMPORTS"] if x.module in modules or x.module.startswith("__gin__.")}
        with gin_tables.use({**self._tables, "_IMPORTS": imports}):
            return gin.operative_config_str(), modules

    def foreign_settings(self) -> dict[str, tuple[Any, bool]]:
        """Returns the settings of the configurables, other than steps, that were called, and whether each is bound."""
        settings = {}
        with self.active():
            for (scope, selector), used in list(self._tables["_OPERATIVE_CONFIG"].items()):
                if selector.startswith(("gin.", "mmpre.")) or _is_step(gin_state._REGISTRY[selector]):
                    continue
                bound = gin_state._get_bindings(selector, scope.split("/") if scope else [])
                for name, value in {**used, **bound}.items():
                    settings[f"{scope}/{selector}.{name}".lstrip("/")] = copy.deepcopy(value), name in bound
        return settings

    def _find(self, path: str) -> str | None:
        if hub.is_checkpoint(path):
            return hub.absolute(path, *self._open_folders[-1:])
        folders = [*self._open_folders[-1:], "", str(catalog.FOLDER)]
        return next(filter(os.path.isfile, (os.path.join(folder, path) for folder in folders)), None)

    @contextlib.contextmanager
    def _open(self, path: str) -> Iterator[io.TextIOBase]:
        found = self._find(path) or path
        text = processors.recipe_text(found) if hub.is_checkpoint(found) else ""
        self._open_folders.append(str(catalog.FOLDER) if text else os.path.dirname(found))
        try:
            with io.StringIO(text) if text else open(found, encoding="utf-8-sig") as file:
                yield file
        finally:
            self._open_folders.pop()

    def _explain(self, error: Exception) -> str:
        message = re.sub(r"\n\s*In call to configurable.*", "", str(error))
        if found := re.search(r"No configurable matching (?:reference )?'@?(?:[\w./]*[./])?(\w+)", message):
            names = [selector.rpartition(".")[2] for selector, _ in gin_state._REGISTRY.items()]
            hint = suggest(found[1], names)
        elif found := re.search(r"Configurable '([\w.]+)' doesn't have a parameter named '(\w+)'", message):
            target = gin_state._REGISTRY.get_match(found[1])
            hint = suggest(found[2], set(inspect.signature(target.wrapped).parameters) - set(target.denylist or ()))
        elif found := re.search(r"Unable to open file: (.*)\. Searched.*", message):
            return f"The gin file {found[1]} does not exist."
        elif found := re.search(r"configurable 'macro'.* in scope '(.*?)'", str(error)):
            return f"The macro %{found[1]} is used but never set. Add the binding {found[1]} = VALUE."
        elif isinstance(error, SyntaxError | tokenize.TokenError):
            hint = "A binding reads name.parameter = value, with text in quotes."
            message += f" in {error.text.strip()!r}." if isinstance(error, SyntaxError) and error.text else ""
        else:
            return message
        first, newline, rest = message.partition("\n")
        return f"{first} {hint}{newline}{rest}"


def check_bindings_are_used(bindings: Sequence[str], configs: Mapping[str, Config]) -> None:
    """Refuses a macro or scope that no member's recipe refers to, and warns of settings for a step that none has.

    Gin takes them all in silence, so a slip would leave the default in force.
    """
    references = [reference for each in configs.values() for reference in gin_state.iterate_references(each._bound)]
    macros = {each.scopes[-1] for each in references if each.configurable.selector == _MACRO}
    macros |= {*DATA_MACROS, "KEEP"}
    listed = {each.configurable.selector for each in references}
    registry: Any = _Registry(gin_tables.shared("_REGISTRY"), [])
    scopes = {scope for each in references for scope in each.scopes} - macros | {*SPLITS, "seqio"}
    scopes |= {name for each in configs.values() for name in each.member}
    for key in _BINDING.findall("\n".join(bindings)):
        *own_scopes, last = key.split("/")
        *owner, name = last.split(".")
        for scope in set(own_scopes) - scopes:
            raise ConfigError(f"The binding {key} is under the unknown scope {scope!r}. {suggest(scope, scopes)}")
        if not owner and name not in macros:
            raise ConfigError(f"The recipe does not use a macro named {name!r}. {suggest(name, macros)}")
        step = registry.get_match(owner[0]) if len(owner) == 1 and f"mmpre.{owner[0]}" in registry else None
        if step and _is_step(step) and step.selector not in listed:
            named = step.selector.removeprefix("mmpre.")
            _logger.warning("The binding %s has no effect: the recipe does not list @%s.", key, named)


def registered_steps() -> tuple[set[str], list[tuple[str, str]]]:
    """Returns the built-in gin names, and the module and name of each step, source or namesake of the user's."""
    everything = [each for _, each in gin_tables.shared("_REGISTRY").items()]
    built_in = {each.name for each in everything if each.module == "mmpre"}
    own = [each for each in everything if each.module != "mmpre"]
    return built_in, [
        (x.wrapped.__module__, x.name) for x in own if _is_step(x) or (x.name in built_in and _takes_data(x))
    ]


def _is_step(configurable: Any) -> bool:
    return hasattr(configurable.wrapped, "mmpre_stage")


class _Registry(gin_tables.Proxy):
    """Gin's registry as a recipe sees it, in which a built-in name may be the user's too.

    In a built-in gin file, the bare name means the built-in. Anywhere else it means the user's, if that is a step, a
    source or a preprocessor rather than a part of the trainer.
    """

    def __init__(self, registry: Any, open_folders: Sequence[str]) -> None:
        super().__init__(lambda: registry)
        self._open_folders = open_folders

    def get_match(self, selector: str, default: Any = None) -> Any:
        registry = self._find()
        ours = registry.get(f"mmpre.{selector}")
        if ours is None:
            return registry.get_match(selector, default)
        if self._open_folders and os.path.abspath(self._open_folders[-1]).startswith(str(catalog.FOLDER)):
            return ours
        theirs = [each for each in registry.get_all_matches(selector) if each is not ours and _takes_data(each)]
        if len(theirs) > 1:
            raise ConfigError(f"{selector} could mean {' or '.join(x.selector for x in theirs)}. Write the full name.")
        return theirs[0] if theirs else ours


def _takes_data(configurable: Any) -> bool:
    parameters = list(inspect.signature(configurable.wrapped).parameters)
    return _is_step(configurable) or not _DATA_PARAMETERS.isdisjoint(parameters[:1])
