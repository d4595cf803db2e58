"""The built-in seqio Tasks. Importing this package registers the general steps, and every family's Tasks and steps.

A family is a folder. Its `__init__` imports its steps, which registers them with gin, and registers its recipes.
"""

import importlib
import io
import pkgutil

import gin

from mmpre import catalog, preprocessors
from mmpre.checkpoints import hub, processors
from mmpre.startup import import_tensorflow, paused_collector

import_tensorflow()
gin.add_config_file_search_path(str(catalog.FOLDER))  # So that a trainer's own file can include a recipe.
gin.config.register_file_reader(lambda name: io.StringIO(processors.recipe_text(name)), hub.is_checkpoint)

with paused_collector():
    importlib.import_module("mmpre.jobs.write.entry_points")  # Any recipe may bind `export` and `cache`.
    for _module in (
        *pkgutil.walk_packages(preprocessors.__path__, f"{preprocessors.__name__}."),
        *pkgutil.iter_modules(__path__, f"{__name__}."),
    ):
        importlib.import_module(_module.name)
