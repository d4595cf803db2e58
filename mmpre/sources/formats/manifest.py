"""What a format is given to read."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from mmpre import storage
from mmpre.sources.formats.text import read_text
from mmpre.sources.table import ColumnMap, Table


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A manifest, and what its reader is looking for. `registry.open_table` describes the fields."""

    name: str
    root: str
    headings: tuple[str, ...]
    columns: ColumnMap
    media: str
    read_document: Callable[[Any, str, str], Table]

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.is_folder(self.name)

    @functools.cached_property
    def text(self) -> str:
        """The whole file, read once for all the formats that look at it."""
        return read_text(self.name)

    @property
    def mapped(self) -> tuple[tuple[str, str], ...]:
        """The pairs of a column and the name that the user gave for it."""
        return tuple((name, source) for name, source in self.columns.items() if isinstance(source, str))
