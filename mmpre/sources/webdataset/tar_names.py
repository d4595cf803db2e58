"""From a tar's name, a brace pattern or a glob to the list of tar shards that it means."""

import itertools
import os
import re
from collections.abc import Callable

from braceexpand import braceexpand

from mmpre import storage
from mmpre.errors import ManifestError

# The compressed ones are recognised only to be refused with the reason.
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")

_MAX_SHARDS = 1_000_000
_BRACES = re.compile(r"\{[^{}]*(\.\.|,)[^{}]*\}")
_RANGE = re.compile(r"([0-9]+)\.\.([0-9]+)")
_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")


def is_tar(name: str) -> bool:
    """Says whether a name ends like a tar's."""
    return name.lower().endswith(TAR_SUFFIXES)


def names_tars(manifest: str) -> bool:
    """Says whether a manifest that is no folder is a tar, or a pattern."""
    return is_tar(manifest) or (bool("*" in manifest or _BRACES.search(manifest)) and not storage.exists(manifest))


def find_tars(manifest: str) -> tuple[str, list[str]]:
    """Returns the folder in which the pattern starts, and the tars' paths inside that, in the pattern's order."""
    return find_files(manifest, is_tar, ".tar file")


def find_files(manifest: str, is_wanted: Callable[[str], bool], wanted: str) -> tuple[str, list[str]]:
    """Does the same for any files. `wanted` describes them."""
    root = storage.parent(manifest)
    while is_pattern(root) and not storage.is_folder(root):
        root = storage.parent(root)
    pattern = manifest.removeprefix(root.rstrip("/") + "/").lstrip("/")
    if not is_pattern(pattern) or storage.exists(manifest):
        return root, [pattern]
    too_many = ManifestError(f"{manifest}: stands for over {_MAX_SHARDS:,} files. Correct the range.")
    if any(abs(int(last) - int(first)) > _MAX_SHARDS for first, last in _RANGE.findall(pattern)):
        raise too_many  # braceexpand would list the whole range first.
    try:
        written = list(itertools.islice(braceexpand(pattern, escape=False), _MAX_SHARDS + 1))
    except ValueError:
        raise ManifestError(f"{manifest}: has a brace that is not closed. Write it as in s-{{000..009}}.tar.") from None
    if len(written) > _MAX_SHARDS:
        raise too_many
    found: list[str] = []
    for name in written:
        matches = _glob(root, name) if _WILDCARD.search(name) else [name]
        if not (matches := list(filter(is_wanted, matches))):
            raise ManifestError(
                f"{storage.join(root, name)}: matches no {wanted}. Check the pattern and the working folder."
            )
        found += matches
    return root, list(dict.fromkeys(found))


def is_pattern(text: str) -> bool:
    """Says whether a name has braces or wildcards."""
    return bool(_BRACES.search(text) or _WILDCARD.search(text))


def _glob(root: str, pattern: str) -> list[str]:
    """Raises for a folder that cannot be listed, which a glob would pass over with its shards."""
    if not storage.is_remote(root):
        for name in ["", *(storage.glob(root, os.path.dirname(pattern)) if "/" in pattern else ())]:
            if os.path.isdir(folder := os.path.join(root, name)) and not os.access(folder, os.R_OK):
                raise ManifestError(f"{folder}: cannot be listed: permission denied.")
    return storage.glob(root, pattern)
