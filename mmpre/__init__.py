"""Fast, reproducible, resumable batches of video, audio, images and text. Start with `mmpre.load`."""

import importlib
from typing import Any

from mmpre import lazy
from mmpre.errors import ConfigError, DataError, Error, ManifestError, MediaError, StorageError, WorkerError

__version__ = "0.2.0"

_PUBLIC = {
    "core.features": ["FeatureInfo"],
    "core.rejection": ["reject"],
    "core.host_steps": ["host_step"],
    "core.steps": ["step", "step_seed"],
    "jobs.write.entry_points": ["cache", "export"],
    "pipeline.adapters.seqio_task": ["register_task"],
    "pipeline.stored.exports": ["read"],
    "pipeline.loader": ["load"],
    "pipeline.members": ["mixture"],
    "pipeline.building.recipe": ["recipe"],
    "pipeline.stream": ["Stream"],
    "pipeline.transforms": ["transform"],
    "preprocessors.readers": ["source"],
}
_PACKAGES = ("media", "metrics", "ops", "preprocessors", "torch")
_names, _get = lazy.exports(__name__, _PUBLIC)

__all__ = ["ConfigError", "DataError", "Error", "ManifestError", "MediaError", "StorageError", "WorkerError"]
__all__ += _names


def __getattr__(name: str) -> Any:
    return importlib.import_module(f"mmpre.{name}") if name in _PACKAGES else _get(name)
