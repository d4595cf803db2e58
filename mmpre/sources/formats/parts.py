"""The paths of a manifest whose files lie in different folders."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.sources.rows import Part


def from_root(
    parts: Sequence[Part], lines: np.ndarray, columns: Mapping[str, Any], media: Collection[str]
) -> dict[str, np.ndarray]:
    """Returns the columns of files, and the ids that repeat them, with each path starting from the common root."""
    if not any(part.folder for part in parts):
        return {}
    owners = np.searchsorted([part.lines_before for part in parts], lines) - 1
    folders = [parts[owner].folder for owner in owners.tolist()]

    def joined(folder: str, cell: Any) -> Any:
        if isinstance(cell, list):
            return [joined(folder, path) for path in cell]
        is_path = isinstance(cell, str) and cell and "://" not in cell and not cell.startswith("data:")
        return storage.join(folder, cell) if is_path else cell

    def as_id(cell: Any) -> str:
        return "|".join(map(str, cell)) if isinstance(cell, list) else cell

    found = {name: np.fromiter(map(joined, folders, columns[name]), object) for name in media}
    if "path" in found and "id" in columns:
        rows = zip(columns["id"], map(as_id, columns["path"]), map(as_id, found["path"]), strict=True)
        found["id"] = np.fromiter((new if own == old else own for own, old, new in rows), object)
    return found
