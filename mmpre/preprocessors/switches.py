"""Lets one macro choose between two lists of steps."""

from typing import Any

from mmpre.core.steps import configurable
from mmpre.errors import ConfigError


@configurable
def augmentation(enabled: bool = True, steps: Any = (), otherwise: Any = ()) -> Any:
    """`@augmentation()` in a list of steps stands for `steps` if it is `enabled`, and else for `otherwise`."""
    if not isinstance(enabled, bool):
        raise ConfigError(f"AUGMENT must be True or False, not {enabled!r}.")
    return steps if enabled else otherwise
