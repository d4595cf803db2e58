"""Checks of a step's settings, made when the pipeline is built. Each takes the settings by name."""

import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from mmpre import limits
from mmpre.errors import ConfigError

_WANTED = {bool: "True or False", int: "a whole number", float: "a number", str: "text", types.NoneType: "None"}


def check_types(function: Callable[..., Any], settings: Mapping[str, Any]) -> None:
    """Raises ConfigError for text, None or a fraction where a setting's annotation has no room for it.

    Such a slip would otherwise fail obscurely, or not at all: the text "False" is true.
    """
    for name, value in settings.items():
        annotation = function.__annotations__.get(name, Any)
        options = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)
        is_suspect = value is None or isinstance(value, str) or (isinstance(value, float) and not value.is_integer())
        if is_suspect and any(x in _WANTED for x in options) and not any(_admits(x, value) for x in options):
            wanted = " or ".join(_WANTED.get(option, "a list") for option in options)
            raise ConfigError(f"{name} must be {wanted}, not {value!r}.")


def _admits(option: Any, value: Any) -> bool:
    return option is Any or (option in _WANTED and isinstance(value, option))


def check_counts(**settings: Any) -> None:
    """Raises ConfigError unless each is a whole number from 1."""
    for name, value in settings.items():
        if not isinstance(value, int) or isinstance(value, bool) or value < 1:
            raise ConfigError(f"{name} must be a whole number from 1, not {value!r}.")


def check_numbers(low: float, high: float = math.inf, **settings: Any) -> None:
    """Raises ConfigError unless each is a number from `low` to `high`."""
    for name, value in settings.items():
        if not isinstance(value, int | float) or not low <= value <= high:
            bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise ConfigError(f"{name} must be a number, {bounds}, not {value!r}.")


def check_ranges(high: float = math.inf, **settings: Any) -> None:
    """Raises ConfigError unless each is a pair of positive numbers, in order, up to `high`."""
    for name, value in settings.items():
        numbers = isinstance(value, list | tuple) and all(isinstance(end, int | float) for end in value)
        if not (numbers and len(value) == 2 and 0 < value[0] <= value[1] <= high):
            bound = "" if high == math.inf else f" <= {high}"
            raise ConfigError(f"{name} must be a pair with 0 < least <= greatest{bound}, not {value!r}.")


def is_on(probability: float) -> bool:
    """Returns whether a random step can fire at all. Raises ConfigError unless the probability is from 0 to 1."""
    check_numbers(0, 1, probability=probability)
    return probability > 0


def check_limit(name: str, amount: float, what: str) -> None:
    """Raises ConfigError if the settings alone put every example over the limit `name`.

    A limit that was lowered to guard against files still judges each row, when it is decoded.
    """
    if amount > getattr(limits.Limits, name) and (excess := limits.current().excess(name, amount, what)):
        raise ConfigError(f"With these settings, {excess}")


def check_example_size(example: Mapping[str, Any]) -> None:
    """Raises ConfigError if the static shapes of an example's tensors already put it over the limit on bytes."""
    sizes = {
        key: math.prod(1 if side is None else side for side in value.shape) * value.dtype.size
        for key, value in example.items()
        if tf.is_tensor(value) and value.shape.rank
    }
    if sizes:
        largest = max(sizes, key=sizes.__getitem__)
        what = f"the size in bytes of an example whose `{largest}` has the shape {example[largest].shape}"
        check_limit("example_bytes", sum(sizes.values()), what)
