"""Public names that are imported on first use, since TensorFlow takes seconds to import."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmpre.startup import import_tensorflow, paused_collector


def exports(package: str, by_module: Mapping[str, Sequence[str]]) -> tuple[list[str], Callable[[str], Any]]:
    """Returns `__all__` and `__getattr__` for a package that offers these names of modules below `mmpre`.

    A name may be written "own as public".
    """
    modules = {name.split()[-1]: (module, name.split()[0]) for module, names in by_module.items() for name in names}

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        import_tensorflow()
        module, own = modules[name]
        with paused_collector():
            return getattr(importlib.import_module(f"mmpre.{module}"), own)

    return sorted(modules), get
