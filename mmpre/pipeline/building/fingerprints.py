"""What decides a recipe's values, as text by name. States, exports and caches keep it, to notice a change."""

import dataclasses
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mmpre.core.steps import SUPPLIED, Step, is_built_in
from mmpre.pipeline.building.config import Config

_HASHED_BYTES = 1 << 27  # Of each end of a file.


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Everything that changes an example.

    Attributes:
        inputs: The text of each. A built-in step's settings are left out while they are at their defaults, so that a
            new setting changes no fingerprint.
        defaults: Those settings, which help to name a difference.
        v1_inputs: The inputs of version 1, which knew files by name, and not the defaults of users' steps.
    """

    inputs: Mapping[str, str]
    defaults: Mapping[str, str]
    v1_inputs: Mapping[str, str]

    def extended(self, inputs: Mapping[str, str]) -> "Fingerprint":
        """Returns it with further inputs."""
        return Fingerprint({**self.inputs, **inputs}, self.defaults, {**self.v1_inputs, **inputs})


def of_members(members: Mapping[str, Fingerprint]) -> Fingerprint:
    """Merges the fingerprints of a stream's members, by name. An input that they all share is stated once."""

    def merge(field: str) -> dict[str, str]:
        each = {member: getattr(fingerprint, field) for member, fingerprint in members.items()}
        shared = set.intersection(*(set(own.items()) for own in each.values()))
        return {
            name if (name, value) in shared else f"{member}/{name}": value
            for member, own in each.items()
            for name, value in own.items()
        }

    return Fingerprint(*(merge(field.name) for field in dataclasses.fields(Fingerprint)))


def of_steps(steps: Mapping[str, Sequence[Any]], config: Config, others: Mapping[str, Any]) -> Fingerprint:
    """Returns the fingerprint of each stage's steps, of the configurables that they have called, and of `others`."""
    listed = {f"recipe.{stage}": [name_of(step) for step in own] for stage, own in steps.items() if own}
    inputs = {name: describe(value) for name, value in {**listed, **others}.items()}
    v1_inputs, defaults = dict(inputs), {}
    for name, (value, is_bound) in config.foreign_settings().items():
        inputs[name] = describe(_by_content(value))
        if is_bound:
            v1_inputs[name] = describe(value)
    for step in (step for own in steps.values() for step in own if isinstance(step, Step)):
        prefix, built_in = step.name + "+" * step.occurrence, is_built_in(step.function)
        if not built_in:
            inputs[prefix] = "a step of your own"
        for key, parameter in list(inspect.signature(step.function).parameters.items())[1:]:
            if key in SUPPLIED:
                continue
            name, value = f"{prefix}.{key}", step.settings.get(key, parameter.default)
            is_default = describe(value) == describe(parameter.default)
            if not is_default:
                v1_inputs[name] = describe(value)
            if digest := getattr(step.function, "mmpre_digests", {}).get(key):
                inputs[name] = digest(value)
            elif built_in and is_default:
                defaults[name] = describe(value)
            else:
                inputs[name] = describe(_by_content(value, files=not built_in))
    return Fingerprint(inputs, defaults, v1_inputs)


def of_source(source: Any) -> dict[str, str]:
    """Returns a source's name, and its options that are not at their defaults."""
    reader = getattr(source, "func", source)
    defaults = {key: parameter.default for key, parameter in inspect.signature(reader).parameters.items()}
    return {"recipe.source": name_of(reader)} | {
        f"{name_of(reader)}.{key}": describe(value)
        for key, value in getattr(source, "keywords", {}).items()
        if describe(value) != describe(defaults.get(key))
    }


def name_of(step: Any) -> str:
    """Returns the name of a step or of any other preprocessor."""
    return step.name if isinstance(step, Step) else getattr(step, "__name__", type(step).__name__)


def _by_content(value: Any, *, files: bool = True) -> Any:
    """Replaces whatever has a `fingerprint`, and the name of a file, by a digest of its content."""
    if isinstance(value, dict):
        return {key: _by_content(item, files=files) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_by_content(item, files=files) for item in value]
    if isinstance(getattr(value, "fingerprint", None), str):
        return value.fingerprint
    # A bare word, such as a feature's key, names no file even if there is one of that name.
    is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and re.search(r"[./]", value))
    if files and is_path and os.path.isfile(value):
        status = os.stat(value)
        return f"a file of digest {_file_digest(os.path.abspath(value), status.st_size, status.st_ctime_ns)}"
    return value


@functools.lru_cache(maxsize=256)
def _file_digest(path: str, size: int, _changed: int) -> str:
    digest = hashlib.blake2b(str(size).encode(), digest_size=8)
    with open(path, "rb") as file:
        digest.update(file.read(_HASHED_BYTES))
        file.seek(max(file.tell(), size - _HASHED_BYTES))
        digest.update(file.read(_HASHED_BYTES))
    return digest.hexdigest()


def describe(value: Any) -> str:
    """Returns the same text for the same value in every process, so never an object's address."""

    def simplify(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): simplify(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [simplify(item) for item in value]
        if isinstance(value, set | frozenset):  # Its order differs between processes.
            return sorted(map(describe, value))
        if isinstance(value, float) and value.is_integer():
            return int(value)
        if value is None or isinstance(value, str | int | float):
            return value
        if hasattr(value, "__name__"):
            return value.__name__
        if hasattr(value, "tolist"):
            return value.tolist()
        if " at 0x" not in repr(value):
            return repr(value)
        fields = {key: item for key, item in getattr(value, "__dict__", {}).items() if not key.startswith("_")}
        return [type(value).__name__, re.sub(r" at 0x\w+", "", repr(fields))]

    return json.dumps(simplify(value), sort_keys=True, default=repr)
