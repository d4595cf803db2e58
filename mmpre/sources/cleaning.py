"""What checking a manifest needs besides its readers: each of its splits, and a copy without the bad rows."""

import bz2
import contextlib
import gzip
import lzma
import os
from collections.abc import Callable, Iterable

from mmpre import storage
from mmpre.errors import ConfigError
from mmpre.sources.formats.copies import copy_without
from mmpre.sources.formats.registry import Path
from mmpre.sources.problems import EmptySplitError
from mmpre.sources.rows import SPLITS, Rows
from mmpre.sources.saved_settings import save_settings

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def read_splits(read: Callable[[str], Rows]) -> dict[str, Rows]:
    """Returns the rows of each split that a manifest has; nothing if it does not assign rows to splits.

    Args:
        read: Reads one split of the manifest.
    """
    found = {}
    for split in reversed(SPLITS):  # Training comes last, as it alone demands answers of a manifest without splits.
        with contextlib.suppress(EmptySplitError):
            found[split] = read(split)
            if not found[split].has_splits:
                return {}
    return dict(reversed(found.items()))


def write_cleaned(rows: Rows, lines: Iterable[int], destination: Path) -> None:
    """Writes a copy of a manifest without some rows, in the manifest's own format; a folder or tars become a list.

    Other splits and other columns are kept. The reader that gave `rows` reads the copy to the same remaining rows,
    files and label ids, wherever the copy lies: what that takes is saved beside it, as `<destination>.mmpre.json`.

    Args:
        rows: Any split of the manifest.
        lines: The rows to leave out, by `Rows.lines` or `Problem.line`.
        destination: The new file. It may not be the manifest itself.
    """
    destination, dropped = os.fspath(destination), set(map(int, lines))
    if os.path.realpath(destination) == os.path.realpath(rows.manifest):
        raise ConfigError(f"The cleaned manifest would replace {rows.manifest}. Give it another name.")
    data = copy_without(rows, dropped, destination)
    save_settings(rows, destination)
    with storage.write_atomic(destination) as file:
        file.write(_COMPRESSORS.get(os.path.splitext(destination)[1].lower(), bytes)(data))
