"""The small file beside a cleaned manifest that makes it read like its original, wherever it lies."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from typing import Any

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources import filenames
from mmpre.sources.formats import naming
from mmpre.sources.formats.manifest import wanted_split
from mmpre.sources.formats.text import parse_json, read_text
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.stored import parsed_rows

_SUFFIX = ".mmpre.json"
_VERSION = 1
# These hold paths, which are saved relative to the manifest so that a data set can be moved.
_PATHS = ("root", "labels", "instances", "masks")
_OTHERS = ("form", "path_template")


def save_settings(rows: Rows, manifest: str) -> None:
    """Saves what `manifest`, a copy of the one that gave `rows`, needs to be read alike, if anything."""
    saved = {name: value for name, value in {"root": rows.root, **rows.settings}.items() if value is not None}
    for name in _PATHS:
        if isinstance(saved.get(name), str):
            saved[name] = relative_path(saved[name], storage.parent(manifest))
    if saved == {"root": "."}:
        storage.remove(manifest + _SUFFIX)
        return
    with storage.write_atomic(manifest + _SUFFIX) as file:
        file.write(json.dumps({"version": _VERSION, **saved}, indent=1).encode() + b"\n")


def relative_path(path: str, folder: str) -> str:
    """Returns what must be joined to `folder` to reach `path`."""
    if storage.is_remote(path):
        return path
    real = os.path.realpath(path)
    return real if storage.is_remote(folder) else os.path.relpath(real, os.path.realpath(folder))


def with_saved_settings(reader: Callable[..., Rows]) -> Callable[..., Rows]:
    """Makes a reader take the arguments that are left at None from the settings saved beside its manifest.

    It then also takes a list of manifests or rows in memory, and parses a large manifest only once.
    """

    def read_named(manifest: str, options: dict[str, Any]) -> Rows:
        known = inspect.signature(reader).parameters
        saved = {name: value for name, value in _load(manifest).items() if name in known and options.get(name) is None}
        token = wanted_split.set(canonical_split(options["split"]) if "split" in options else "")
        try:
            return reader(manifest, **options | saved)
        finally:
            wanted_split.reset(token)

    @functools.wraps(reader)
    def read(manifest: Any, **options: Any) -> Rows:
        name = naming.manifest_name(manifest)
        if not naming.is_on_disk(name):
            return read_named(name, options)
        return parsed_rows.read_once(functools.partial(read_named, name, options), reader, name, options)

    return read


def _load(manifest: str) -> dict[str, Any]:
    folder, path = storage.parent(manifest), manifest + _SUFFIX
    if not filenames.is_present(folder, os.path.basename(path), [""]):
        return {}
    saved = parse_json(read_text(path), path)
    if not isinstance(saved, dict) or saved.pop("version", None) != _VERSION:
        raise ManifestError(f"{path}: is damaged, or from a later mmpre. Write the cleaned manifest again.")
    settings = {name: value for name, value in saved.items() if name in _PATHS + _OTHERS}
    for name, value in settings.items():
        if not isinstance(value, str | list if name == "labels" else str):
            raise ManifestError(f"{path}: `{name}` is damaged. Write the cleaned manifest again.")
        if name in _PATHS and isinstance(value, str):
            settings[name] = folder if value == "." else storage.join(folder, value)
    return settings
