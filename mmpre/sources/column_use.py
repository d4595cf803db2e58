"""Accounts for each of a manifest's columns: a reader uses it, or it is listed as ignored and perhaps warned of."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from mmpre.sources import filenames
from mmpre.sources.problems import logger, show

_SAMPLE_CELLS = 100


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(^|_)({pattern})(_|$)")


# What people call the columns that readers know. Ignoring one changes the examples.
_OTHER_NAMES = {
    "label": _words("class(es|name|id)?|labels?|categor(y|ies)|action|activity|target|verb|tags?|y"),
    "offset_sec": re.compile("^offset(_m?s)?$"),
    "vstart_sec": re.compile("^(v_?start|video_start)$"),
    "start_seconds": _words("(start|begin)(time|s|sec|frame)?|onset|from|t0|timestamps?|segments?"),
    "end_seconds": _words("(end|stop|finish)(time|s|sec|frame)?|to|t1"),
    "path": _words("path|file(name|path)?|video|image|img|photo|audio|clip|url"),
    "caption": _words("text|caption|description|sentence|content"),
}
_SEVERAL = re.compile(r"[;|]|,\S|^\[")
_DURATION = _words("duration|dur|length|offset")
_OTHER_UNITS = _words("ms|msec|milliseconds|(start|end|stop)?frames?|samples?")
_CHAT_TEXT = re.compile(
    "history|tools|chosen|rejected|context|instruction|input|output|query|response|choices|options|hint"
)


@dataclasses.dataclass
class ColumnUse:
    """What became of a manifest's columns. The tables that are selected from one another share it.

    Attributes:
        headings: The manifest's own columns, in order.
        mapping: The user's `columns`.
        known: The columns that the reader takes by name.
        read: Those that it has looked at besides, such as the fields of a path template.
        ignored: The columns and keys that it did not use, each with a remedy if that may matter, or else "".
    """

    headings: tuple[str, ...] = ()
    mapping: dict[str, Any] = dataclasses.field(default_factory=dict)
    known: set[str] = dataclasses.field(default_factory=set)
    read: set[str] = dataclasses.field(default_factory=set)
    ignored: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def used(self) -> list[str]:
        return [name for name in self.headings if name not in self.ignored]

    def ignore(self, name: str, remedy: str = "") -> None:
        """Notes that a column or key is not used. With a remedy, it gets a warning."""
        self.ignored[name] = remedy or self.ignored.get(name, "")

    def unknown(self, names: Iterable[str]) -> list[str]:
        """Returns those of `names` that are the manifest's, and that the reader does not take by name."""
        return [name for name in names if name in self.headings and name not in self.known]

    def close(self, manifest: str, cells: Mapping[str, np.ndarray]) -> None:
        """Notes the columns that are left over once a reader has finished, and warns of those that may matter."""
        left = [name for name in self.unknown(cells) if name in self.ignored or name not in self.read]
        for name in left:
            self.ignore(name, self._remedy(name, cells, left))
        for name, remedy in self.ignored.items():
            if remedy:
                what = "column" if name in self.headings else "key"
                logger.warning("%s: the %s %r is ignored. %s", manifest, what, name, remedy)

    def _remedy(self, name: str, cells: Mapping[str, np.ndarray], left: Collection[str]) -> str:
        absent = self.known - cells.keys() - self.mapping.keys() - {"path", "caption"}
        filled = [cell for cell in cells[name][:_SAMPLE_CELLS] if cell is not None and cell != ""]
        if not filled and len(cells[name]) <= _SAMPLE_CELLS:
            return ""
        for meant in (meant for meant, names in _OTHER_NAMES.items() if meant in absent and names.search(name)):
            if meant.endswith("_seconds") and (_OTHER_UNITS.search(name) or any(isinstance(c, list) for c in filled)):
                return f"If it limits the clip, write that time in seconds as `{meant}`."
            if meant == "label" and any(isinstance(cell, list) or _SEVERAL.search(str(cell)) for cell in filled):
                return (
                    "It seems to hold multi-label data. To use it, set the reader's `label_type` to 'multi' and its "
                    f"`columns` to { ({**self.mapping, meant: name})!r}."
                )
            return f"To use it as {meant!r}, set the reader's `columns` to { ({**self.mapping, meant: name})!r}."
        has_start = "start_seconds" in cells or any(map(_OTHER_NAMES["start_seconds"].search, left))
        if "end_seconds" in absent and has_start and _DURATION.search(name):
            return "Clips run to the end of their files. Write where each ends (start + duration) as `end_seconds`."
        dismiss = f"If it is not needed, set the reader's `columns` to { ({**self.mapping, name: None})!r}."
        if "messages" in self.known and _CHAT_TEXT.fullmatch(name):
            return f"If it belongs to the conversation, write it into `messages`. {dismiss}"
        own = {_base(cell) for cell in cells.get("path", np.empty(0))[:_SAMPLE_CELLS]}
        files = [file for file in map(_base, filled) if filenames.is_media(file) and file not in own]
        if files and not name.endswith(("_url", "file_name")):  # COCO's other names for the same image.
            return f"It names files, such as {show(files[0])}, that the recipe does not read. {dismiss}"
        return ""


def likely_column(cells: Mapping[str, np.ndarray], name: str, known: Collection[str]) -> str:
    """Returns the column that a remedy should propose for the absent column `name`, by its cells and its heading."""
    others = [other for other in cells if other not in known]

    def fitness(other: str) -> tuple[bool, ...]:
        texts = [cell for cell in cells[other][:_SAMPLE_CELLS] if isinstance(cell, str)]
        holds_files = any(filenames.is_media(_base(cell)) for cell in cells[other][:_SAMPLE_CELLS])
        is_named = name in _OTHER_NAMES and bool(_OTHER_NAMES[name].search(other))
        is_alike = bool(difflib.get_close_matches(name, [other]))
        is_prose = any(" " in text for text in texts)
        wants_files = name in ("path", "mask")
        return (
            holds_files == wants_files,
            is_named,
            is_alike,
            is_prose != wants_files,
            bool(texts) and not other.isdigit(),
        )

    return max(others, key=fitness, default="id" if name == "path" and "id" in cells else "my_column")


def _base(cell: Any) -> str:
    first = cell[0] if isinstance(cell, list) and cell else cell
    return first.rpartition("/")[2] if isinstance(first, str) else ""
