"""CSV, TSV and space-separated lists to tables: finding the separator and the header, then reading by column.

Separators are commas, semicolons, tabs or bars. Without a header the columns are `path`, then `label`. Quoted cells,
spaces around cells, decimal commas, headers in any case, title rows, empty rows, repeated headers and comments that
begin with "# " all give the rows of a clean file. An unclosed quotation mark, a row with too many cells, a row of
totals and a path that a spreadsheet turned into `#NAME?` are errors that name the line.
"""

import collections
import csv
import functools
import itertools
import operator
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from mmpre import limits
from mmpre.errors import ManifestError
from mmpre.sources import filenames
from mmpre.sources.cells import column_name
from mmpre.sources.formats.headers import (
    COMMENT,
    COMMON_HEADINGS,
    MAX_TITLE_LINES,
    NUMBER,
    Comments,
    commented_header,
    find_header,
    is_header,
    is_title,
    warn_of_title,
)
from mmpre.sources.formats.manifest import Manifest
from mmpre.sources.formats.text import split_lines
from mmpre.sources.problems import Problem, report, show
from mmpre.sources.rows import Layout
from mmpre.sources.table import Table

_SAMPLE_LINES = 200
_CHUNK_ROWS = 512
_MAX_SHARED_CELLS = 1 << 15
# In order of preference: a file with semicolons may have a decimal comma on every line.
_DELIMITERS = "\t;,|"
_INTEGER = re.compile(r"-?[0-9]+")
_SPACE_AFTER_QUOTES = re.compile(r'(?<=[^\s",;|]") +(?=[,;|\t]|$)', re.MULTILINE)
# Many TSV writers never quote, and then a caption may begin with a quotation mark.
_LOOSE_QUOTE = re.compile(r'(?:^|\t)"(?:[^"\t\n]|"")*+" *+[^\t\n]', re.MULTILINE)
# The path at the start of a list's line, where quotation marks or a suffix show its end.
_MARKED_PATH = re.compile(rf'"([^"]+)"(?:\s+|$)|(.*?{filenames.MEDIA_SUFFIX_PATTERN})(?:\s+|$)')
_LISTED_FILE = re.compile(rf"{filenames.MEDIA_SUFFIX_PATTERN} +[^\s,;|]+$")


def matches(manifest: Manifest) -> bool:
    """Any text that no other format has taken is a list."""
    return True


def read(manifest: Manifest) -> Table:
    headings = {*manifest.headings, *(column_name(name) for _, name in manifest.mapped)}
    return read_delimited(manifest.text, manifest.name, manifest.root, headings)


def read_delimited(text: str, manifest: str, root: str, headings: Collection[str]) -> Table:
    """Returns the table in a text that is not JSON.

    Args:
        text: The whole file.
        manifest: Its name, for messages.
        root: Where its files are. A few are looked for there if the text alone can be read in two ways.
        headings: The column names that the reader knows, by which a header row is recognised.
    """
    text = unicodedata.normalize("NFC", text)
    numbered = enumerate(split_lines(text, manifest), 1)
    sample = list(itertools.islice(((number, line) for number, line in numbered if line.strip()), _SAMPLE_LINES))
    if sample and (stated := re.fullmatch(r'"?sep=(.)"?\W*', sample[0][1])):
        delimiter, sample = stated[1], sample[1:]
    else:
        delimiter = _find_delimiter([line for _, line in sample if not COMMENT.match(line)], headings)
    if not sample:
        return Table(manifest, root, {}, np.empty(0, np.int64))
    quoted = delimiter != " " and '"' in text and not (delimiter == "\t" and _LOOSE_QUOTE.search(text))
    if delimiter == " ":
        header, chunks = _read_list(text, sample, manifest, root, headings)
    else:
        header, chunks = _read_csv(text, sample, delimiter, quoted, manifest, root, headings)
    comments = Comments(text, manifest, header, has_quotes=quoted or delimiter == " ")
    table = _tabulate(
        header,
        chunks,
        comments,
        manifest,
        root,
        Layout("delimited", bool(header), delimiter, quoted, unit="line", all_text=True),
    )
    comments.warn(below=0 if header or not len(table) else table.lines[0])
    return table


def _cells(line: str, delimiter: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), min(limits.current().manifest_line_bytes, 2**31 - 1)))
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _find_delimiter(lines: Sequence[str], headings: Collection[str]) -> str:
    """Returns the separator of a header row, else the one that splits most lines alike, else a space."""
    split = {delimiter: [_cells(line, delimiter) for line in lines] for delimiter in _DELIMITERS}
    for row in range(min(len(lines), MAX_TITLE_LINES)):
        for delimiter, records in split.items():
            if len(records[row]) > 1 and is_header(records[row], headings):
                return delimiter
    # In "a, b.mp4 3" and "a.mp4 yes,no", the comma is part of a cell.
    if 2 * sum(bool(_LISTED_FILE.search(line.rstrip())) for line in lines) > len(lines):
        return " "
    best, most = " ", 0
    for delimiter, records in split.items():
        widths = collections.Counter(len(cells) for cells in records if len(cells) > 1)
        alike = max(widths.values(), default=0)
        if alike > most and 2 * widths.total() >= len(lines):
            best, most = delimiter, alike
    return best


Chunks = Iterator[tuple[np.ndarray, list[list[str]]]]


def _read_csv(
    text: str,
    sample: list[tuple[int, str]],
    delimiter: str,
    quoted: bool,
    manifest: str,
    root: str,
    headings: Collection[str],
) -> tuple[list[str] | None, Chunks]:
    records = [(number, _cells(line, delimiter)) for number, line in sample if not COMMENT.match(line)]
    records = [(number, cells) for number, cells in records if any(cells)]
    if not records:
        return None, iter([])
    header, skipped = find_header(records, manifest, root, headings)
    if header is None:
        split = functools.partial(_cells, delimiter=delimiter)
        header, skipped = commented_header(sample, split, manifest, headings) or (None, skipped)
    if quoted and '" ' in text:  # Strict CSV forbids the space in `"a" ,"b"`.
        text = _SPACE_AFTER_QUOTES.sub("", text)
    lines = itertools.islice(split_lines(text, manifest), skipped, None)
    return header, _csv_chunks(lines, skipped, delimiter, quoted, manifest)


def _csv_chunks(lines: Iterable[str], skipped: int, delimiter: str, quoted: bool, manifest: str) -> Chunks:
    if quoted:
        lines = (line + "\n" for line in lines)
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar='"' if quoted else None, skipinitialspace=True, strict=True
    )
    while True:
        first = skipped + reader.line_num + 1
        rows: list[list[str]] = []
        try:
            rows.extend(itertools.islice(reader, _CHUNK_ROWS))
        except csv.Error as error:
            line = first + len(rows) + sum("".join(cells).count("\n") for cells in rows)
            raise ManifestError(
                f"{manifest}:{line}: a quotation mark is not closed where its cell ends ({error}). "
                'Put the whole cell in quotation marks, and double those inside it: "a ""b"" c".'
            ) from None
        if not rows:
            return
        numbers = first + np.arange(len(rows))
        if numbers[-1] != skipped + reader.line_num:
            numbers[1:] += np.cumsum(["".join(cells).count("\n") for cells in rows[:-1]], dtype=np.int64)
        yield numbers, rows


def _read_list(
    text: str, sample: list[tuple[int, str]], manifest: str, root: str, headings: Collection[str]
) -> tuple[list[str] | None, Chunks]:
    """Reads a list in which spaces separate the cells, and may also stand in the path and in a label."""
    whole, sample = sample, [(number, line.strip()) for number, line in sample if not COMMENT.match(line)]
    found = _find_list_header(sample, headings) or commented_header(whole, str.split, manifest, headings)
    header, skipped = found or (None, _skip_list_titles(sample, manifest, root))
    lines = [line for number, line in sample if number > skipped]
    width = len(header) if header else _list_width(lines, root)
    path_at = next((at for at, word in enumerate(header or []) if column_name(word) == "path"), 0)

    def chunks() -> Chunks:
        remaining, first = itertools.islice(split_lines(text, manifest), skipped, None), skipped + 1
        while chunk := list(itertools.islice(remaining, _CHUNK_ROWS)):
            yield first + np.arange(len(chunk)), _list_rows(chunk, width, path_at)
            first += len(chunk)

    return header, chunks()


def _find_list_header(sample: list[tuple[int, str]], headings: Collection[str]) -> tuple[list[str], int] | None:
    for number, line in sample[:MAX_TITLE_LINES]:
        if any(map(filenames.is_media, line.split())):
            return None
        line = line.strip('"')
        words = [line] if column_name(line) in {*headings, *COMMON_HEADINGS} else line.split()
        # "Video list" is a title, though it begins with a column's name.
        known = sum(column_name(word) in headings for word in words)
        if is_header(words, headings) and (len(words) == 1 or words[0].islower() or known > 1):
            return words, number
    return None


def _skip_list_titles(sample: list[tuple[int, str]], manifest: str, root: str) -> int:
    """Returns the number of lines before the first row: those above an empty line that are unlike all the rest."""
    for row in range(1, min(len(sample), 5)):
        if sample[row][0] > sample[row - 1][0] + 1:
            titles, rest = [line for _, line in sample[:row]], [line for _, line in sample[row:]]
            wordy = min(len(line.split()) for line in titles) > max(len(line.split()) for line in rest)
            unlike = wordy or all(map(_MARKED_PATH.match, rest))
            if unlike and all(
                is_title([line]) and not filenames.is_present(root, line.rsplit(None, 1)[0]) for line in titles
            ):
                for number, line in sample[:row]:
                    warn_of_title(manifest, number, line)
                return sample[row - 1][0]
    return 0


def _list_width(lines: Sequence[str], root: str) -> int:
    """Returns how many cells most lines have: `path`, `path label` or `folder count label`."""
    votes: collections.Counter[int] = collections.Counter()
    unsure = []
    for line in lines:
        if marked := _MARKED_PATH.match(line):
            rest = line[marked.end() :].split()
            votes[1 + (len(rest) if all(map(NUMBER.fullmatch, rest)) else 1)] += 1
        else:
            words = line.split()
            counted = len(words) > 2 and bool(_INTEGER.fullmatch(words[-2]) and _INTEGER.fullmatch(words[-1]))
            votes[3 if counted else min(len(words), 2)] += 1
            unsure += [line] if len(words) > 1 else []
    # "take 2 7" may be the file "take 2" with label 7, or the folder "take" with 2 frames. The files know.
    for row in filenames.sample_rows(len(unsure)):
        for width in range(1, min(len(unsure[row].split()), 3) + 1):
            if filenames.is_present(root, unsure[row].rsplit(None, width - 1)[0]):
                return width
    return max(votes, key=lambda width: (votes[width], width), default=1)


def _list_rows(lines: list[str], width: int, path_at: int) -> list[list[str]]:
    # The usual line, a file and then its cells, needs only a split from the right.
    if not path_at and '"' not in "".join(lines):
        rows = [line.rsplit(None, width - 1) for line in lines]
        if all(rows) and all(cells[0].endswith(filenames.MEDIA_SUFFIXES) for cells in rows):
            return rows
    return [_list_cells(line, width, path_at) for line in lines]


def _list_cells(line: str, width: int, path_at: int) -> list[str]:
    cells = line.split()
    if COMMENT.match(line):
        return [line]
    if len(cells) <= width and '"' not in line:
        return cells
    *before, line = line.strip().split(None, path_at)
    if marked := _MARKED_PATH.match(line):
        rest = line[marked.end() :]
        numbers = all(map(NUMBER.fullmatch, rest.split()))
        after = rest.split(None, -1 if numbers else max(width - path_at - 2, 0))
        return [*before, marked[1] or marked[2], *(cell.strip('"') for cell in after)]
    return [*before, *line.rsplit(None, width - path_at - 1)]


def _tabulate(
    header: list[str] | None, chunks: Chunks, comments: Comments, manifest: str, root: str, layout: Layout
) -> Table:
    """Turns rows into columns a chunk at a time, so that no list per row outlives its chunk."""
    while header and not header[-1]:
        header.pop()
    columns = [_Column() for _ in header or []]
    line_numbers = [np.empty(0, np.int64)]
    for numbers, rows in chunks:
        columns = columns or [_Column() for _ in range(_usual_width(rows))]
        if not _is_regular(rows, len(columns), header):
            numbers, rows = _regular_rows(numbers, rows, len(columns), header, comments, manifest, layout.delimiter)
        line_numbers.append(numbers)
        cells = list(itertools.chain.from_iterable(rows))
        for number, column in enumerate(columns):
            column.extend(cells[number :: len(columns)])
    named: dict[str, np.ndarray] = {}
    for heading, column in zip(header or [""] * len(columns), columns, strict=True):
        name, values = column_name(heading), column.finish()
        if name in named:
            raise ManifestError(f"{manifest}: has two columns named {name!r}. Rename or delete one.")
        if name or named or any(values):  # A sheet may begin with empty columns.
            named[name or str(len(named) + 1)] = values
    return Table(manifest, root, named, np.concatenate(line_numbers), layout)


class _Column:
    """Gathers trimmed cells. They go into arrays, as the garbage collector would keep walking long lists."""

    def __init__(self) -> None:
        self._parts = [np.empty(0, object)]
        self._shared = functools.cache(str.strip)

    def extend(self, cells: list[str]) -> None:
        # Labels, splits and times repeat, so one string for each value saves most of their memory.
        repeats = self._shared.cache_info().currsize < _MAX_SHARED_CELLS
        self._parts.append(np.fromiter(map(self._shared if repeats else str.strip, cells), object, len(cells)))

    def finish(self) -> np.ndarray:
        parts, self._parts = self._parts, []
        return np.concatenate(parts)


def _is_regular(rows: list[list[str]], width: int, header: list[str] | None) -> bool:
    if not width or set(map(len, rows)) != {width}:
        return False
    first = "\n".join(["", *map(str.strip, map(operator.itemgetter(0), rows)), ""])
    return not any(mark in first for mark in ("\n\n", "\n#", "\n`", f"\n{header[0] if header else ''}\n"))


def _filled_width(cells: Sequence[str]) -> int:
    return max((number for number, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _usual_width(rows: Iterable[list[str]]) -> int:
    """Returns the commonest number of cells, less the columns at the end that are empty throughout."""
    rows = [cells for cells in rows if _filled_width(cells) > bool(cells and COMMENT.match(cells[0]))]
    widths = collections.Counter(map(len, rows))
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    return max((_filled_width(cells) for cells in rows if len(cells) == usual), default=0)


def _regular_rows(
    numbers: np.ndarray,
    rows: list[list[str]],
    width: int,
    header: list[str] | None,
    comments: Comments,
    manifest: str,
    delimiter: str,
) -> tuple[np.ndarray, list[list[str]]]:
    """Drops empty rows, comments and repeats of the header; pads short rows; reports long ones."""
    kept_numbers, kept = [], []
    for number, cells in zip(numbers.tolist(), rows, strict=True):
        cells = [cell.strip() for cell in cells]
        if not any(cells) or cells[:width] == header or comments.drops(number, cells, width):
            continue
        if any(cells[width:]):
            cause = f"the row has {_filled_width(cells)} cells, where the others have {width}: {show(cells)}."
            remedy = f"Put a cell that holds {delimiter!r} in quotation marks, and write decimals with a point."
            report(Problem(manifest, number, "", "bad_row", cause, remedy))
            continue
        kept_numbers.append(number)
        kept.append(cells[:width] + [""] * (width - len(cells)))
    return np.array(kept_numbers, np.int64), kept
