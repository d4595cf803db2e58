"""The table that every manifest reader returns."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmpre.errors import check_choice

# Joins the files of a row that has several, such as a conversation about two images.
PATH_SEPARATOR = "\x1f"

SPLITS = ("train", "validation", "test")
_SPLIT_ALIASES = {"val": "validation", "valid": "validation"}


def canonical_split(split: str) -> str:
    """Returns "train", "validation" or "test" for a split's name or alias."""
    check_choice("split", split, [*SPLITS, *_SPLIT_ALIASES])
    return _SPLIT_ALIASES.get(split, split)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a manifest is written.

    Attributes:
        form: "delimited", "json", "json_lines", "pickle", "folder" or "tar".
        has_header: False if the columns of a delimited file have no names.
        delimiter: What separates its cells.
        quoted: Whether its cells may be in quotation marks, and so span lines.
        media: What was looked for in a folder or in tars: "clips", "videos" or "images".
        headings: The columns that the members of tars could fill.
        mapped: The pairs of a column and the kind of member, or JSON key, that the user chose for it in tars.
    """

    form: str = "json"
    has_header: bool = True
    delimiter: str = ""
    quoted: bool = False
    media: str = ""
    headings: tuple[str, ...] = ()
    mapped: tuple[tuple[str, str], ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """One split of a manifest, by columns, so that a million rows stay small.

    Attributes:
        columns: Arrays of one length: object (of str), int64 or float64. `id` and `path` are always there.
            Anything ragged is a column of JSON text.
        lines: int64. Where each row stands in the manifest, from 1: its line, or its entry in a JSON document.
        manifest: The manifest's name, for messages.
        root: What relative paths are joined to.
        file_columns: The columns that name files: none (""), one, or several joined by PATH_SEPARATOR.
        class_names: The name of each label id, or () if the labels are plain numbers or absent.
        has_splits: Whether the manifest says which split a row is in. If not, every split gets all its rows.
        layout: How the manifest is written.
        settings: The reader's arguments, given or found, that a copy of the manifest needs to be read the same way.
    """

    columns: Mapping[str, np.ndarray]
    lines: np.ndarray
    manifest: str
    root: str
    file_columns: tuple[str, ...] = ("path",)
    class_names: tuple[str, ...] = ()
    has_splits: bool = False
    layout: Layout = Layout()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        """Returns "manifest:line" for a row number."""
        return f"{self.manifest}:{self.lines[row]}"

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the columns at these row numbers, with every file name joined to the root."""
        taken = {name: column[rows] for name, column in self.columns.items()}
        for name in self.file_columns:
            taken[name] = np.array([self._locate(cell) for cell in taken[name]], dtype=object)
        return taken

    def _locate(self, cell: str) -> str:
        paths = cell.split(PATH_SEPARATOR) if cell else []
        return PATH_SEPARATOR.join(path if "://" in path else os.path.join(self.root, path) for path in paths)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the rows' values and order. It ignores where the manifest and the root are."""
        digest = hashlib.blake2b(digest_size=8)
        for name, column in sorted(self.columns.items()):
            digest.update(name.encode())
            if column.dtype == object:
                digest.update("\0".join(column).encode(errors="surrogatepass"))
            else:
                digest.update(column.tobytes())
        return digest.hexdigest()
