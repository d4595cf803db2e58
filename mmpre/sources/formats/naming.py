"""Gives whatever is passed as `manifest` a name, by which any process on this machine can read it."""

import os
from collections.abc import Mapping
from typing import Any

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.sources import filenames
from mmpre.sources.columnar import hub, in_memory, lone_row
from mmpre.sources.formats import several
from mmpre.sources.tfrecords import seqio_sources


def named(manifest: Any) -> Any:
    """Returns `manifest_name` of a manifest, or of each of a mixture's. None stays None."""
    if isinstance(manifest, Mapping) and not in_memory.is_dataset_dict(manifest):
        return {member: None if own is None else manifest_name(own) for member, own in manifest.items()}
    return None if manifest is None else manifest_name(manifest)


def manifest_name(manifest: Any, title: str = "") -> str:
    """Returns the name of a path, of a list of manifests, or of rows in memory, which it saves."""
    if isinstance(manifest, str | os.PathLike):
        return os.fspath(manifest)
    if seqio_sources.is_source(manifest):
        return seqio_sources.name_of(manifest, title)
    if in_memory.is_dataset_dict(manifest):
        return several.SEPARATOR.join(in_memory.save(rows, str(split)) for split, rows in manifest.items())
    if isinstance(manifest, list | tuple):
        if not manifest:
            raise ConfigError("manifest is an empty list. List at least one file or row.")
        if all(map(_is_manifest, manifest)):
            return several.SEPARATOR.join(
                manifest_name(each, f"{title} {at}".strip()) for at, each in enumerate(manifest, 1)
            )
    return in_memory.save(manifest, title)


def _is_manifest(entry: Any) -> bool:
    if isinstance(entry, str | os.PathLike):
        return not filenames.is_media(os.fspath(entry))
    if seqio_sources.is_source(entry):
        return True
    return in_memory.is_table(entry) or (isinstance(entry, list) and all(isinstance(row, dict) for row in entry))


def absolute_name(name: str) -> str:
    """Returns a manifest's name that means the same in any working folder."""
    names = (each if each.startswith(hub.PREFIX) else storage.absolute(each) for each in several.names_in(name))
    return several.SEPARATOR.join(names)


def is_on_disk(name: str) -> bool:
    """Says whether a manifest is only files that outlast this process, and whose changes `storage` can see."""
    if name == lone_row.NAME:
        return False
    return not any(each.startswith(hub.PREFIX) or each.endswith(in_memory.SUFFIX) for each in several.names_in(name))
