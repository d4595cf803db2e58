"""A manifest's cells by column, and the checked conversions that all readers share."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mmpre import limits
from mmpre.errors import ConfigError, ManifestError, suggest
from mmpre.sources import arrays, filenames, keep
from mmpre.sources.cells import THOUSANDS, as_number, as_path, as_text, column_name, mistyped, split_name
from mmpre.sources.column_use import ColumnUse, likely_column
from mmpre.sources.formats import parts
from mmpre.sources.formats.literals import parse_literal
from mmpre.sources.problems import EmptySplitError, Problem, RowError, logger, report, show
from mmpre.sources.rows import SPLITS, Layout, Rows, canonical_split
from mmpre.sources.webdataset.tar_rows import Places

# A reader's name for a column -> the manifest's name for it, its number from 1, or None to ignore it.
ColumnMap = Mapping[str, str | int | None]

_TOTALS = ("total", "totals", "total:", "grand total", "sum")
_STRUCTURE = re.compile(r"[\[{]")
_TEXT_LIST = re.compile(r"\[[\[\s]*[\"']|\[\]$")


@dataclasses.dataclass(eq=False)
class Table:
    """The rows of a manifest in any format, not yet interpreted.

    A conversion that meets a bad cell reports the row, which raises unless problems are being collected. Then the row
    gets a placeholder, and `rows` leaves it out.

    Attributes:
        manifest: The file or folder, for messages.
        root: What relative paths are joined to.
        cells: Object arrays of one length, by column name. Cells of a text file are trimmed str; others hold any JSON
            value, and None where a row lacks the key.
        lines: int64. Each row's line, or entry, from 1.
        layout: How the manifest is written. Columns without a header are named "1", "2", ...
        places: Where its embedded media, and the members of the tars that have been read, lie.
        text_columns: The columns whose cells are text yet to be parsed, in a format that is not `all_text`.
        class_names: The names that a schema gives to the ids in a column.
        as_read: The table as its format gave it, if there are columns to keep.
        use: Which of the manifest's columns the reader has used.
        bad: bool. The rows that have been reported.
    """

    manifest: str
    root: str
    cells: dict[str, np.ndarray]
    lines: np.ndarray
    layout: Layout = dataclasses.field(default_factory=Layout)
    places: Places = dataclasses.field(default_factory=Places)
    text_columns: frozenset[str] = frozenset()
    class_names: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    as_read: "Table | None" = None
    use: ColumnUse = dataclasses.field(default_factory=ColumnUse)
    bad: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.bad = np.zeros(len(self.lines), bool)
        self.use.headings = self.use.headings or tuple(self.cells)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return name in self.cells

    def where(self, chosen: np.ndarray) -> "Table":
        """Returns the rows at which the bool array `chosen` is true."""
        if chosen.all():
            return self
        cells = {name: column[chosen] for name, column in self.cells.items()}
        table = dataclasses.replace(self, cells=cells, lines=self.lines[chosen])
        table.bad = self.bad[chosen]
        return table

    def name_columns(self, *names: str) -> None:
        """Names the columns of a table without a header, in order."""
        if len(names) != len(self.cells):
            raise ManifestError(
                f"{self.manifest}: has {len(self.cells)} columns and no header, where {len(names)} are expected "
                f"({', '.join(names)}). Add a header row that names the columns."
            )
        self.cells = dict(zip(names, self.cells.values(), strict=True))
        self.use.headings = names

    def map_columns(self, known: Sequence[str], columns: ColumnMap | None) -> None:
        """Gives columns the names that the user mapped them to, and drops those mapped to None."""
        cells = dict(self.cells)
        mapped, taken = {}, set()
        for name, heading in (columns or {}).items():
            if name not in known and not (heading is None and column_name(name) in self):
                raise ConfigError(f"`columns` maps {name!r}, which this reader does not use. {suggest(name, known)}")
            if heading is None:
                cells.pop(column_name(name), None)
                continue
            source = column_name(heading)
            if isinstance(heading, int) and 1 <= heading <= len(self.cells):
                source = list(self.cells)[heading - 1]
            if source not in self.cells:
                raise ManifestError(f"{self.manifest}: has no column {heading!r}. {suggest(source, self.cells)}")
            cells.pop(source, None)
            mapped[name] = self.cells[source]
            taken.add(source)
        self.use.mapping = dict(columns or {})
        for name in map(column_name, self.use.mapping):
            if name in self and name not in taken:
                self.use.ignore(name)
        self.cells = cells | mapped

    def check_columns(
        self, known: Sequence[str], columns: ColumnMap | None, *, required: Sequence[str], also: Sequence[str] = ()
    ) -> None:
        """Raises ManifestError for a missing column, or for one that looks like a known one, mistyped.

        The reader takes the columns in `also` too, but a name like theirs is no slip.
        """
        used = self.use.known = {*known, *also, *map(column_name, keep.wanted())}
        others = [name for name in self.cells if name not in used]
        absent = [name for name in known if name not in self and name not in (columns or {})]
        for name in others:
            if meant := mistyped(name, absent):
                raise ManifestError(
                    f"{self.manifest}: has a column {name!r}. Did you mean {meant!r}? Rename it, or set the reader's "
                    f"`columns` to {{{meant!r}: {name!r}}}, or to {{{meant!r}: None}} to ignore it."
                )
        for name in required:
            if name not in self:
                likely = likely_column(self.cells, name, used)
                raise ManifestError(
                    f"{self.manifest}: has no column {name!r}, only {show(list(self.cells))}. Name one so, or set the "
                    f"reader's `columns`, as in { ({**(columns or {}), name: likely})!r}."
                )
        if "split" in absent and (found := [name for name in others if _names_splits(self.cells[name])]):
            mapping = {**self.use.mapping, "split": found[0]}
            self.use.ignore(found[0], f"To use it as 'split', set the reader's `columns` to {mapping!r}.")

    def select(self, split: str) -> "Table":
        """Returns the rows of a split: all of them, if there is no `split` column."""
        split = canonical_split(split)
        if "split" not in self:
            return self
        written = self.text("split")
        names = {text: split_name(text) for text in dict.fromkeys(written)}
        for text in [text for text, name in names.items() if name is None]:
            if not text or mistyped(text.lower(), SPLITS):
                self.reject(written == text, "bad_split", "the split is {}.", suggest(text, SPLITS), written)
            else:
                logger.warning("%s: the rows of split %s are in none of %s.", self.manifest, show(text), SPLITS)
        if split not in names.values():
            raise EmptySplitError(
                f"{self.manifest}: has no rows in the split {split!r}, only in {show(sorted(names))}. "
                "Choose one of those, or correct the `split` column."
            )
        chosen = {text for text, name in names.items() if name == split}
        return self.where(np.fromiter(map(chosen.__contains__, written), bool, len(self)))

    def reject(self, wrong: np.ndarray, kind: str, cause: str, remedy: str, *values: np.ndarray) -> None:
        """Reports the rows at which `wrong` is true. Each `{}` in `cause` shows the row's cell of one of `values`."""
        for row in np.flatnonzero(wrong & ~self.bad).tolist():
            shown = [show(column[row : row + 1].tolist()[0]) for column in values]
            self._report(row, RowError(kind, cause.format(*shown), remedy))

    def _report(self, row: int, error: RowError) -> None:
        self.bad[row] = True
        path = self.cells["path"][row] if "path" in self else ""
        if self.layout.unit == "sample" and not isinstance(path, str):
            path = path[0] if path else str(self.raw("id")[row])
        path = path if isinstance(path, str) else ""
        sample = path if self.layout.unit == "sample" else ""
        line = int(self.lines[row])
        report(
            Problem(self.manifest, line, path, error.kind, error.cause, error.remedy, sample, self.layout.part_of(line))
        )

    def map(self, convert: Callable[..., Any], *columns: Iterable[Any], placeholder: Any = "") -> np.ndarray:
        """Returns `convert` of each row's cells, as an object array. Reports the rows at which it raises RowError."""
        results = np.empty(len(self), object)
        for row, cells in enumerate(zip(*columns, strict=True)):
            try:
                results[row] = convert(*cells)
            except RowError as error:
                results[row] = placeholder
                self._report(row, error)
        return results

    def raw(self, name: str) -> np.ndarray:
        """Returns a column as it was read; None throughout if the manifest lacks it."""
        self.use.read.add(name)
        return self.cells[name] if name in self else np.full(len(self), None, object)

    def structured(self, name: str, *, may_be_text: bool = False) -> np.ndarray:
        """Returns a column of lists or objects, which a text file's cells hold as JSON or as pandas prints them.

        With `may_be_text`, only a list of quoted strings counts: "[0.1, 0.4]" is then somebody's answer.
        """
        cells = self.raw(name)
        if not self.layout.all_text or name not in self:
            return cells
        start, depth = _TEXT_LIST if may_be_text else _STRUCTURE, limits.current().json_depth
        return self.map(
            lambda cell: parse_literal(cell, depth) if isinstance(cell, str) and start.match(cell) else cell, cells
        )

    def text(self, name: str) -> np.ndarray:
        """Returns a column of str, with "" for what is absent."""
        if name not in self:
            return np.full(len(self), "", object)
        column = self.raw(name)
        return column if self.layout.all_text else self.map(as_text, column)

    def paths(self, name: str = "path") -> np.ndarray:
        """Returns a column of file names, none of them empty. Names listed from a folder are kept exactly."""
        if self.layout.exact_paths:
            self.text(name)
            return self.cells[name]
        column = self.text(name)
        if self.layout.all_text and len(self) > 1 and column[-1].lower() in _TOTALS:
            last = np.arange(len(self)) == len(self) - 1
            self.reject(last, "bad_row", "the last row, {}, looks like a sum.", "Delete it, or add a suffix.", column)
        joined = "/".join(column)
        if all(column) and joined.isprintable() and not any(mark in joined for mark in ("\\", "#", "E+")):
            return column
        return self.map(as_path, column)

    def ids(self, paths: np.ndarray) -> np.ndarray:
        """Returns the `id` column, with the path wherever it is absent."""
        if "id" not in self:
            return self.text("path") if self.layout.exact_paths else paths
        ids = self.text("id")
        return np.where(ids == "", paths, ids)

    def numbers(self, name: str) -> np.ndarray:
        """Returns a column as finite float64, with NaN for what is absent. Takes decimal commas, MM:SS and H:MM:SS."""
        if name not in self:
            return np.full(len(self), np.nan)
        column = self.text(name)
        joined = "".join(column)
        if joined.isascii() and "_" not in joined:  # Python would read "1_0" as 10.
            try:
                values = (column if all(column) else np.where(column == "", "nan", column)).astype(np.float64)
                if not np.isinf(values).any():
                    return values
            except ValueError:
                pass
        commas = [cell for cell in column if "," in cell]
        # Semicolons are the mark of a locale with decimal commas. Elsewhere, "1,500" needs a cell like "2,5" beside it.
        decimal_comma = bool(commas) and (self.layout.delimiter == ";" or not all(map(THOUSANDS.fullmatch, commas)))
        values = self.map(lambda cell: as_number(name, cell, decimal_comma), column, placeholder=np.nan)
        return values.astype(np.float64)

    def counts(self, name: str) -> np.ndarray:
        """Returns a column of whole numbers from 0 as int64, with -1 for what is absent."""
        values = np.nan_to_num(self.numbers(name), nan=-1)
        wrong = (values != np.floor(values)) | (values < -1) | (values >= 2**31)
        self.reject(wrong, "bad_number", f"`{name}` is {{}}.", "Write a whole number from 0.", values)
        return np.where(wrong, -1, values).astype(np.int64)

    def time_range(self) -> dict[str, np.ndarray]:
        """Returns `start_seconds` and `end_seconds`, float64, with NaN for an open end."""
        start, end = self.numbers("start_seconds"), self.numbers("end_seconds")
        self.reject(start < 0, "bad_range", "the clip starts at {} s.", "Times count from 0.", start)
        first = np.nan_to_num(start)
        cause = "the clip ends at {} s, not after its start at {} s."
        remedy = "If that column holds a duration, write start + duration in `end_seconds`."
        self.reject(end <= first, "bad_range", cause, remedy, end, first)
        return {"start_seconds": start, "end_seconds": end}

    def typed(self, name: str) -> pa.Array:
        """Returns a column that no reader knows, with the one type that fits all its cells."""
        cells = self.cells[name].tolist()
        if self.layout.all_text or (name in self.text_columns and all(isinstance(cell, str | None) for cell in cells)):
            texts, depth = [cell or "" for cell in cells], limits.current().json_depth
            cells = self.map(lambda text: parse_literal(text, depth) if text[:1] == "[" else text, texts).tolist()
            if not all(isinstance(cell, list) or cell == "" for cell in cells):
                cells = keep.parse_texts(texts, decimal_comma=self.layout.delimiter == ";")
        return keep.as_column(cells)

    def rows(
        self, columns: Mapping[str, Any], *, others: tuple["Table", Sequence[str]] | None = None, **fields: Any
    ) -> Rows:
        """Returns the reader's result: `columns` and those to keep, without the bad rows.

        Args:
            columns: NumPy arrays of numbers, text or lists of text; or Arrow arrays.
            others: A table from which this one was selected, and its columns to add as `typed` gives them.
            **fields: Further fields of Rows. By default `media` has just `path`, holding what the reader looked for.
        """
        media = dict(fields.pop("media", {"path": filenames.modality_of(self.layout.media)}))
        columns, further = dict(columns), {name: (others[0], name) for name in others[1]} if others else {}
        own = {*columns, *further}
        for name, modality in keep.wanted().items():
            if modality and name in further and name not in media:
                holder, heading = further.pop(name)
            elif name in own:
                if name in columns and name not in media:
                    self._check_not_replaced(name, columns[name])
                continue
            elif modality and column_name(name) not in (self.as_read or self):
                continue  # A step may make that column.
            else:
                holder, heading = self._holder_of(name), column_name(name)
            if modality:
                self.use.read.add(heading)
                cells = holder.cells[heading][np.searchsorted(holder.lines, self.lines)]
                columns[name], media[name] = self.map(lambda cell: as_text(cell) and as_path(cell), cells), modality
            else:
                further[name] = holder, heading
        columns |= parts.from_root(self.layout.parts, self.lines, columns, media)
        files = [columns[name] for name in media]
        self.places.add_named(self.root, files)
        in_tars = self.map(self.places.look_up, *files) if self.places else None
        good = ~self.bad if self.bad.any() else slice(None)
        chosen, shapes = {name: _in_arrow(column, good) for name, column in columns.items()}, {}
        for name, (holder, heading) in further.items():
            whole = holder.typed(heading)  # Of all splits, so that they agree on its type and shape.
            chosen[name] = whole.take(arrays.from_numpy(np.searchsorted(holder.lines, self.lines[good])))
            shapes[name] = arrays.longest(whole)
        fields |= {"has_splits": "split" in self, "layout": self.layout, "media": media, "shapes": shapes}
        fields["kept"] = tuple(name for name in chosen if name not in own)
        self.use.read.update(heading for _, heading in further.values())
        if not self.layout.exact_paths:  # A folder's columns are not the user's own.
            self.use.close(self.manifest, self.cells)
        fields["column_use"] = self.use
        fields["locate"] = None if in_tars is None else self.places.locator(in_tars[good])
        return Rows(pa.table(chosen), self.lines[good], self.manifest, self.root, **fields)

    def _check_not_replaced(self, name: str, own: Any) -> None:
        """A reader's numbers are those of the column that it knows by that name, but its text is of its own making."""
        heading = column_name(name)
        is_text = isinstance(own, np.ndarray) and own.dtype == object
        if self.as_read and heading in self.as_read and (is_text or heading not in self.layout.headings):
            raise ConfigError(
                f"{self.manifest}: its column {name!r} cannot be kept, as the reader makes one of that name. Rename it."
            )

    def _holder_of(self, name: str) -> "Table":
        """Returns the table that has a column to keep."""
        heading, as_read = column_name(name), self.as_read or self
        if heading not in as_read and heading not in self:
            hint = suggest(heading, as_read.cells) if self.layout.has_header else "Add a header row that names it."
            raise ManifestError(f"{self.manifest}: has no column {name!r} to keep. {hint}")
        return as_read if heading in as_read else self


def _in_arrow(column: Any, good: np.ndarray | slice) -> pa.Array:
    if isinstance(column, np.ndarray):
        return arrays.from_numpy(column[good])
    return column if isinstance(good, slice) else column.filter(arrays.from_numpy(good))


def _names_splits(column: np.ndarray) -> bool:
    """Says whether a column divides the rows among splits."""
    if not (len(column) and isinstance(column[0], str) and split_name(column[0])):
        return False
    return len({split_name(text) for text in {cell for cell in column if isinstance(cell, str)}} - {None}) > 1
