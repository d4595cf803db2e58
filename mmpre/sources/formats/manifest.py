"""What a format is given to read."""

import contextvars
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

from mmpre import storage
from mmpre.sources.formats.text import read_bytes, read_text
from mmpre.sources.table import ColumnMap, Table

# The split that the running reader was asked for.
wanted_split = contextvars.ContextVar("wanted_split", default="")


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A manifest, and what its reader is looking for. `registry.open_table` describes the first fields.

    Attributes:
        read: Returns the table of another manifest, such as one of this one's files, in whatever format it has.
        root_given: Whether the user chose `root`.
        split: The split that will be selected, or "" if that is not known.
        needs_media: False for a file of another split, whose embedded media need not be found.
        relative_name: Its path inside a manifest of several files that share one root.
    """

    name: str
    root: str
    headings: tuple[str, ...]
    columns: ColumnMap
    media: str
    read_document: Callable[[Any, str, str], Table]
    read: Callable[["Manifest"], Table]
    root_given: bool = False
    split: str = dataclasses.field(default_factory=wanted_split.get)
    needs_media: bool = True
    relative_name: str = ""

    @property
    def short_name(self) -> str:
        """What the paths of its embedded media begin with. It does not depend on where the manifest lies."""
        return self.relative_name or os.path.basename(self.name)

    @functools.cached_property
    def head(self) -> bytes:
        """The file's first bytes."""
        return read_bytes(self.name, 16)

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
