"""From a tar's name, a brace pattern or a glob to the list of tar shards that it means."""

import fnmatch
import itertools
import re
from collections.abc import Iterator

from mmpre import storage
from mmpre.errors import ManifestError

# The compressed ones are recognised only to be refused with the reason.
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")

_MAX_SHARDS = 1_000_000
_BRACES = re.compile(r"\{(?:([0-9]{1,18})\.\.([0-9]{1,18})|([^{}]*,[^{}]*))\}")
_WILDCARD = re.compile(r"[*?]|\[[^/]+\]")


def is_tar(name: str) -> bool:
    """Says whether a name ends like a tar's."""
    return name.lower().endswith(TAR_SUFFIXES)


def names_tars(manifest: str) -> bool:
    """Says whether a manifest that is no folder is a tar, or a pattern."""
    return is_tar(manifest) or (bool("*" in manifest or _BRACES.search(manifest)) and not storage.exists(manifest))


def find_tars(manifest: str) -> tuple[str, list[str]]:
    """Returns the folder in which the pattern starts, and the tars' paths inside that, in the pattern's order."""
    root = storage.parent(manifest)
    while _is_pattern(root) and not storage.is_folder(root):
        root = storage.parent(root)
    pattern = manifest.removeprefix(root.rstrip("/") + "/").lstrip("/")
    if not _is_pattern(pattern) or storage.exists(manifest):
        return root, [pattern]
    written = list(itertools.islice(_expand_braces(pattern), _MAX_SHARDS + 1))
    if len(written) > _MAX_SHARDS:
        raise ManifestError(f"{manifest}: stands for over {_MAX_SHARDS:,} files. Correct the range.")
    found: list[str] = []
    for name in written:
        matches = sorted(_glob(root, "", name.split("/"))) if _WILDCARD.search(name) else [name]
        if not (matches := list(filter(is_tar, matches))):
            raise ManifestError(
                f"{storage.join(root, name)}: matches no .tar file. Check the pattern and the working folder; "
                "only tar shards can be named by a pattern."
            )
        found += matches
    return root, list(dict.fromkeys(found))


def _is_pattern(text: str) -> bool:
    return bool(_BRACES.search(text) or _WILDCARD.search(text))


def _expand_braces(pattern: str) -> Iterator[str]:
    """Expands `{008..011}` and `{train,val}`, as a shell does."""
    if (match := _BRACES.search(pattern)) is None:
        yield pattern
        return
    first, last, listed = match.groups()
    if listed is None:
        width = max(len(end) if end.startswith("0") and end != "0" else 0 for end in (first, last))
        step = 1 if int(first) <= int(last) else -1
        choices = (f"{number:0{width}}" for number in range(int(first), int(last) + step, step))
    for choice in choices if listed is None else listed.split(","):
        yield from _expand_braces(pattern[: match.start()] + choice + pattern[match.end() :])


def _glob(root: str, prefix: str, parts: list[str]) -> Iterator[str]:
    """Gives the paths under `prefix` that match. `**` is any number of folders; hidden names never match."""
    folder, (part, *rest) = storage.join(root, prefix), parts
    if not storage.is_folder(folder):
        return
    try:
        listed = storage.list_folder(folder)
    except PermissionError:
        raise ManifestError(f"{folder}: cannot be listed: permission denied.") from None
    if part == "**" and rest:
        yield from _glob(root, prefix, rest)
        rest = parts
    for name in listed:
        if name == part or (not name.startswith(".") and fnmatch.fnmatchcase(name, part)):
            if not rest:
                yield prefix + name
            elif not is_tar(name):
                yield from _glob(root, f"{prefix}{name}/", rest)
