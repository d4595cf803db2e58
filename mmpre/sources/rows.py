"""The Source contract: `Rows`, which every source returns and all of the pipeline reads."""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mmpre.errors import check_choice
from mmpre.sources import arrays
from mmpre.sources.column_use import ColumnUse

SPLITS = ("train", "validation", "test")
_SPLIT_ALIASES = {"val": "validation", "valid": "validation"}

# Takes a row's number, a file's place among that row's files, and its path. Returns what `media.locators` can open.
Locate = Callable[[int, int, str], str]


def canonical_split(split: str) -> str:
    """Returns "train", "validation" or "test" for a split's name or alias."""
    check_choice("split", split, [*SPLITS, *_SPLIT_ALIASES])
    return _SPLIT_ALIASES.get(split, split)


class Part(NamedTuple):
    """One of a manifest's files: its name, the lines of those before it, and where in the root its own paths start."""

    name: str
    lines_before: int
    folder: str = ""


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a manifest is written, and how it was opened.

    Attributes:
        format: The format's name. Only `formats/` looks at it; other code goes by the fields below.
        has_header: False if the columns of a delimited file have no names.
        delimiter: What separates its cells.
        quoted: Whether its cells may be in quotation marks, and so span lines.
        unit: What `Rows.lines` counts: "line", "entry", "row", "file", or "sample" for rows found by their name.
        all_text: Whether every cell is trimmed text, so that numbers and lists are yet to be parsed.
        exact_paths: Whether the paths were found rather than typed, so that they are never tidied.
        media: What was looked for: "clips", "videos", "audio" or "images".
        headings: The columns that the reader knows.
        mapped: The pairs of a column and the user's name for it.
        parts: The files that the manifest consists of, if it is not just one. Lines count through all of them.
        needs_targets: False for the row of a transform, which may lack what only a loss or a metric reads.
    """

    format: str = "json"
    has_header: bool = True
    delimiter: str = ""
    quoted: bool = False
    unit: str = "entry"
    all_text: bool = False
    exact_paths: bool = False
    media: str = ""
    headings: tuple[str, ...] = ()
    mapped: tuple[tuple[str, str], ...] = ()
    parts: tuple[Part, ...] = ()
    needs_targets: bool = True

    def part_of(self, line: int) -> str:
        """Returns "FILE:LINE" in the part that holds a line, or "" if there are no parts."""
        part = next((part for part in reversed(self.parts) if part.lines_before < line), None)
        return f"{part.name}:{line - part.lines_before}" if part else ""


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """One split of a manifest, as Arrow columns. They may be memory-mapped: a stream touches only the rows it takes.

    Attributes:
        table: Columns without nulls, of text, int64, float64, bool or lists of those. `id` is always there.
        lines: int64. Where each row stands in the manifest, from 1.
        manifest: The manifest's name, for messages.
        root: What relative paths are joined to.
        media: The columns that name files, each with what those hold: "video", "audio" or "image". A cell is a path,
            "" for none, or a list of paths.
        class_names: The name of each label id, or () if the labels are plain numbers or absent.
        has_splits: Whether the manifest says which split a row is in. If not, every split gets all its rows.
        layout: How the manifest is written.
        settings: The reader's arguments, given or found, that a copy of the manifest needs to be read the same way.
        kept: The columns that are there only because `keep` names them.
        shapes: The shape to which a column's lists are padded, if not just that of its longest.
        locate: Finds media that are no files of their own: in a tar, in a cache, or embedded in the manifest. The
            columns then hold only their names, so the fingerprint does not depend on where they lie.
        column_use: Which of the manifest's columns were used, and which ignored.
        known_fingerprint: Spares reading every row for `fingerprint`.
    """

    table: pa.Table
    lines: np.ndarray
    manifest: str
    root: str
    media: Mapping[str, str] = dataclasses.field(default_factory=lambda: {"path": "video"})
    class_names: tuple[str, ...] = ()
    has_splits: bool = False
    layout: Layout = Layout()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    kept: tuple[str, ...] = ()
    shapes: Mapping[str, tuple[int, ...]] = dataclasses.field(default_factory=dict)
    locate: Locate | None = None
    known_fingerprint: str = ""
    column_use: ColumnUse = dataclasses.field(default_factory=ColumnUse)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    @property
    def file_columns(self) -> tuple[str, ...]:
        return tuple(self.media)

    def where(self, row: int) -> str:
        """Returns "manifest:line" for a row number, or the same for the part that holds it."""
        return self.layout.part_of(int(self.lines[row])) or f"{self.manifest}:{self.lines[row]}"

    def cells(self, row: int) -> dict[str, Any]:
        """Returns one row as plain Python values, with paths as they are written."""
        return {name: column[row].as_py() for name, column in self._arrays.items()}

    def named_files(self, row: int) -> list[tuple[str, str]]:
        """Returns the column and the path, as it is written, of each of a row's files."""
        return [(name, path) for name in self.media for path in as_paths(self._arrays[name][row].as_py())]

    def files(self, row: int) -> list[tuple[str, str]]:
        """Returns the column of each of a row's files, and what `mmpre.media` can open."""
        found = []
        for place, (name, path) in enumerate(self.named_files(row)):
            path = path if "://" in path or path.startswith("data:") else os.path.join(self.root, path)
            found.append((name, self.locate(row, place, path) if self.locate else path))
        return found

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the features that the steps start from, for these row numbers, with files as `files` gives them.

        A column of lists is padded, and has a bool `NAME_mask`. But `path` is always one file, the row's first: if it
        has lists, the others are in `more_paths`, padded with "".
        """
        numbers = np.asarray(rows, np.int64).tolist()
        files, taken = [self.files(row) for row in numbers], {}
        for name, column in self._arrays.items():
            shape = self.list_shapes.get(name)
            if name not in self.media:
                values = arrays.take(column, numbers)
            else:
                values = [[path for owner, path in found if owner == name] for found in files]
                if name == "path" and shape:
                    taken["more_paths"], _ = arrays.pad([paths[1:] for paths in values], shape, object)
                if name == "path" or not shape:
                    values, shape = [paths[0] if paths else "" for paths in values], None
            if shape:
                taken[name], taken[f"{name}_mask"] = arrays.pad(values, shape, arrays.dtype_of(column.type))
            else:
                taken[name] = np.array(values, arrays.dtype_of(column.type))
        return taken

    @functools.cached_property
    def _arrays(self) -> dict[str, Any]:
        columns = zip(self.table.column_names, self.table.columns, strict=True)
        return {name: column.chunk(0) if column.num_chunks == 1 else column for name, column in columns}

    @functools.cached_property
    def list_shapes(self) -> dict[str, tuple[int, ...]]:
        """The padded shape of each column of lists."""
        shapes = {name: self.shapes.get(name) or arrays.longest(column) for name, column in self._arrays.items()}
        return {name: shape for name, shape in shapes.items() if shape}

    @functools.cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """A copy of the whole table in NumPy, for jobs that compare all the rows. Text and lists are objects."""
        return {name: arrays.to_numpy(column) for name, column in self._arrays.items()}

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the rows' values and order. It ignores where the manifest and the root are."""
        return self.known_fingerprint or self.digest(*self._arrays)

    def digest(self, *names: str) -> str:
        """Returns the fingerprint of some columns."""
        return arrays.digest({name: self._arrays[name] for name in names}, self.file_columns)


def as_paths(cell: str | list[str]) -> list[str]:
    """Returns the files that a cell names."""
    return [path for path in ([cell] if isinstance(cell, str) else cell) if path]
