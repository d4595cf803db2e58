"""The built-in seqio Tasks. Importing this package registers every family's Tasks and steps."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
