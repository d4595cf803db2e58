"""Reads Google-style docstrings, and writes types and values briefly."""

import collections.abc
import dataclasses
import inspect
import json
import os
import re
import types
import typing
from typing import Any

import gin

import mmpre

_CONSTANTS = {getattr(mmpre.ops, name): name for name in mmpre.ops.__all__ if name.isupper()}
_CONTAINERS = {collections.abc.Sequence: "list", collections.abc.Iterable: "list", list: "list", tuple: "tuple"}
_NAMES = {collections.abc.Mapping: "dict", collections.abc.Callable: "function", os.PathLike: "path", Any: "any"}


def summary(thing: Any) -> str:
    """Returns the first paragraph of a docstring, on one line."""
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def section(thing: Any, title: str) -> dict[str, str]:
    """Returns the entries under a heading such as "Args", each on one line."""
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.getdoc(thing) or "", re.MULTILINE)
    entries = re.split(r"^    (?=\S)", found[1], flags=re.MULTILINE)[1:] if found else []
    pairs = (" ".join(entry.split()).partition(": ") for entry in entries)
    return {name.lstrip("*"): text for name, _, text in pairs}


def type_names(annotation: Any) -> list[str]:
    """Returns the alternatives of an annotation, without None."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        names = list(dict.fromkeys(name for each in arguments for name in type_names(each)))
        return [name for name in names if name != "str" or "path" not in names]
    if origin is typing.Literal:
        return ["str"]
    if origin in _CONTAINERS:
        inner = "|".join(type_names(arguments[0])) if arguments else "any"
        return [_CONTAINERS[origin] + ("" if inner == "any" else f"[{inner}]")]
    return [] if origin is type(None) else [_NAMES.get(origin) or getattr(origin, "__name__", str(origin))]


def value_text(value: Any) -> str:
    """Returns a default as one would write it."""
    if isinstance(value, str):
        return json.dumps(value)
    if isinstance(value, float):
        return repr(float(f"{value:.8g}") if len(repr(value)) < 12 else round(value, 4))
    if isinstance(value, tuple | list):
        items = ", ".join(map(value_text, value))
        return _CONSTANTS.get(tuple(value)) or (f"({items})" if isinstance(value, tuple) else f"[{items}]")
    if isinstance(value, gin.config.ConfigurableReference):
        return repr(value).replace("mmpre.", "")
    return repr(value)


@dataclasses.dataclass(frozen=True)
class Parameter:
    """An argument or a setting. `default` is "" if it is required, and `meaning` if its docstring gives none."""

    name: str
    types: tuple[str, ...]
    default: str
    meaning: str
    is_evident: bool  # Whether its default shows its type.

    @property
    def binding(self) -> str:
        return f"{self.name}={self.default}" if self.default else self.name

    @property
    def typed(self) -> str:
        return self.binding if self.is_evident else self.binding.replace(self.name, f"{self.name}: {self.type}", 1)

    @property
    def type(self) -> str:
        return "|".join(self.types)


def parameters(function: Any) -> list[Parameter]:
    """Returns a function's parameters, with the meanings that its Args give."""
    meanings, found = section(function, "Args"), []
    for each in inspect.signature(function).parameters.values():
        names = tuple(type_names(each.annotation))
        default = "" if each.default is each.empty or each.default is gin.REQUIRED else value_text(each.default)
        is_evident = names == (type(each.default).__name__,)
        found.append(Parameter(each.name, names, default, meanings.get(each.name, ""), is_evident))
    return found
