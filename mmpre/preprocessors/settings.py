"""Checks of a step's settings, made when the pipeline is built. Each takes the settings by name."""

import math
from typing import Any

from mmpre.errors import ConfigError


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
