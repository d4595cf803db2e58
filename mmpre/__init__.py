"""Fast, reproducible, resumable batches of video, sound, images and text. Start with `mmpre.load`."""

import importlib
from typing import Any

from mmpre.errors import ConfigError, DataError, Error, ManifestError, MediaError, StorageError

__version__ = "0.1.0"

# TensorFlow takes seconds to import, so everything that needs it is imported on first use.
_LAZY_NAMES = {
    "load": "mmpre.pipeline.loading",
    "read": "mmpre.pipeline.exports",
    "Stream": "mmpre.pipeline.stream",
    "register_task": "mmpre.pipeline.task",
    "step": "mmpre.preprocessors.steps",
    "step_seed": "mmpre.preprocessors.steps",
    "reject": "mmpre.preprocessors.steps",
}
_LAZY_PACKAGES = ("media", "metrics", "ops", "torch")

__all__ = ["ConfigError", "DataError", "Error", "ManifestError", "MediaError", "StorageError"]
__all__ += _LAZY_NAMES


def __getattr__(name: str) -> Any:
    if name in _LAZY_PACKAGES:
        return importlib.import_module(f"mmpre.{name}")
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'mmpre' has no attribute {name!r}")
    from mmpre.startup import import_tensorflow

    import_tensorflow()
    return getattr(importlib.import_module(_LAZY_NAMES[name]), name)
