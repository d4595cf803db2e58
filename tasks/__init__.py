"""The built-in seqio Tasks. Importing this package registers every family's Tasks and steps.

A family's module imports the modules of its steps, which registers them with gin, and names its sources and recipes.
"""

import importlib
import pkgutil

from mmpre.startup import import_tensorflow

import_tensorflow()
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
