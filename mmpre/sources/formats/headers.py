"""Tells the rows of a delimited file from its header, titles and comments."""

import functools
import itertools
import re
from collections.abc import Callable, Collection, Sequence

from mmpre.sources import filenames
from mmpre.sources.cells import column_name, mistyped, split_name
from mmpre.sources.formats.text import split_lines
from mmpre.sources.problems import logger, show

# A line's number and its cells.
Record = tuple[int, list[str]]

MAX_TITLE_LINES = 20
COMMON_HEADINGS = frozenset(["file", "filename", "file_name", "file_path", "video", "video_path", "image", "class"])
COMMENT = re.compile(r"#(\s|#|$)|```")
_QUOTED_COMMENT = re.compile(r' *"\s*(#|```)')
# Columns of prose, in which "# of people?" is a cell even without quotation marks.
_PROSE_HEADING = re.compile("caption|question|answer|prompt|completion|sentence|system|text")
NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")


def _is_value(cell: str) -> bool:
    return filenames.is_media(cell) or bool(NUMBER.fullmatch(cell))


def is_header(cells: Sequence[str], headings: Collection[str]) -> bool:
    if any(map(filenames.is_media, cells)) or 2 * sum(map(_is_value, cells)) >= len(cells):
        return False
    words = [column_name(cell) for cell in cells if len(cell) < 100]
    return any(word in headings for word in words) or (bool(words) and words[0] in COMMON_HEADINGS)


def _is_unknown_header(cells: Sequence[str], below: Sequence[list[str]], root: str, headings: Collection[str]) -> bool:
    """Says whether a first row without a known name is a header all the same: it has words where others have values."""
    if any(map(split_name, cells[1:])):
        return False
    if any(map(_is_value, cells)) or any(map(str.isdigit, cells[0])) or filenames.is_present(root, cells[0]):
        return False
    if any(mistyped(column_name(cell), headings) for cell in cells):
        return True
    return len(cells) > 1 and any(all(map(_is_value, column)) for column in zip(*below, strict=False))


def is_title(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 and " " in filled[0] and not re.search(rf"{filenames.MEDIA_SUFFIX_PATTERN}\b", filled[0])


def warn_of_title(manifest: str, number: int, title: str) -> None:
    logger.warning("%s:%d: %s is taken for a title and skipped.", manifest, number, show(title))


def find_header(
    records: list[Record], manifest: str, root: str, headings: Collection[str]
) -> tuple[list[str] | None, int]:
    """Returns the header's cells, if there is one, and the number of lines before the first row."""
    for row, (number, cells) in enumerate(records[:MAX_TITLE_LINES]):
        later = [cells for _, cells in records[row + 1 : MAX_TITLE_LINES]]
        # A title such as "Split:,train" has a known word too; the header is the row that has the most.
        known = [sum(column_name(cell) in headings for cell in line) for line in [cells, *later]]
        if is_header(cells, headings) and not any(
            count > known[0] and is_header(line, headings) for count, line in zip(known[1:], later, strict=True)
        ):
            for above, title in records[:row]:
                warn_of_title(manifest, above, " ".join(title).strip())
            return cells, number
        if any(map(filenames.is_media, cells)):
            break
    start = 0
    while (
        start + 1 < len(records)
        and is_title(records[start][1])
        and any(sum(map(bool, cells)) > 1 for _, cells in records[start:])
    ):
        warn_of_title(manifest, records[start][0], "".join(records[start][1]))
        start += 1
    number, cells = records[start]
    if _is_unknown_header(cells, [cells for _, cells in records[start + 1 :]], root, headings):
        return cells, number
    return None, number - 1


class Comments:
    """Tells comment lines from rows whose first cell begins with "#", and remembers the lines that it drops."""

    def __init__(self, text: str, manifest: str, header: list[str] | None, *, has_quotes: bool) -> None:
        self._text, self._manifest = text if has_quotes else "", manifest
        self._begins_with_prose = bool(header and _PROSE_HEADING.search(column_name(header[0])))
        self._dropped: list[tuple[int, str]] = []

    @functools.cached_property
    def _quoted_lines(self) -> set[int]:
        lines = enumerate(split_lines(self._text, self._manifest), 1)
        return {number for number, line in lines if _QUOTED_COMMENT.match(line)}

    def drops(self, number: int, cells: list[str], width: int) -> bool:
        if not COMMENT.match(cells[0]):
            return False
        # A spreadsheet quotes and pads a comment too, but leaves its other cells empty.
        is_filled = any(cells[1:]) or width == 1
        if is_filled and (number in self._quoted_lines or (self._begins_with_prose and len(cells) == width)):
            return False
        if cells != ["```"]:
            self._dropped.append((number, cells[0]))
        return True

    def warn(self, below: int) -> None:
        if dropped := [(number, text) for number, text in self._dropped if number > below]:
            logger.warning(
                "%s:%d: %s is taken for a comment and skipped (%d such lines in all). If it is a row, put its first "
                "cell in quotation marks.",
                *(self._manifest, dropped[0][0], show(dropped[0][1]), len(dropped)),
            )


def commented_header(
    sample: list[tuple[int, str]], split: Callable[[str], list[str]], manifest: str, headings: Collection[str]
) -> tuple[list[str], int] | None:
    """Returns the names in a comment above the rows, as NumPy and AudioSet write a header, and the last such line."""
    above = itertools.takewhile(
        lambda line: COMMENT.match(line[1]) or is_title(split(line[1])) or not any(split(line[1])), sample
    )
    comments = [line for line in above if COMMENT.match(line[1])]
    widths = {len(split(line)) for _, line in sample if not COMMENT.match(line)}
    for number, line in reversed(comments):
        cells = split(line.lstrip("# "))
        names = [column_name(cell) for cell in cells]
        if len(cells) not in widths or not is_header(cells, headings):
            continue
        known = [name in headings for name in names]
        if len(cells) == 3 and re.search("frame|count|length", names[1]):  # `folder count label`, in other words.
            if not all(known):
                return None
        elif not any(known[1:]) and (len(cells) < 3 or not known[0]):
            if len(cells) > 1 and names[1] not in COMMON_HEADINGS:
                logger.warning("%s:%d: %s is taken for a comment, not a header.", manifest, number, show(line))
            continue
        elif 2 * sum(known) < len(cells) and not known[0] and cells == line.lstrip("# ").split():
            continue  # A sentence.
        if "path" in headings and "path" not in names and not known[0]:  # As in a list without a header.
            cells[0] = "path"
        return cells, comments[-1][0]
    return None
