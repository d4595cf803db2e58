"""Class lists, in the formats that data sets publish them in."""

import collections
import dataclasses
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from mmpre import storage
from mmpre.errors import ManifestError
from mmpre.sources.cells import as_text, column_name, whole_number
from mmpre.sources.formats import delimited, documents
from mmpre.sources.formats.registry import Path
from mmpre.sources.formats.text import parse_json, read_text, split_lines
from mmpre.sources.problems import RowError, raising_problems, show
from mmpre.sources.table import Table

# A class-list file, the names in order, or a mapping of names to ids.
Labels = Path | Sequence[str] | Mapping[str, int]

_MAX_CLASSES = 1 << 20
_ID_HEADINGS = ("id", "index", "class_id", "label_id")
_NAME_HEADINGS = ("name", "display_name", "label", "class", "class_name", "label_name", "key", "category")
NUMERIC = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
_INDEX = r'"?(?P<number>\d{1,9}(?:\.0+|(?:\.\d+)?[eE]\+\d\d)?)"?'
_NUMBER_FIRST = re.compile(rf"{_INDEX}(?:\s*[,;:|]\s*|\.?\s+)(?P<name>.+)")
_NUMBER_LAST = re.compile(rf"(?P<name>.*?\S) *[,;:|\t]\s*{_INDEX}")
_AUDIOSET_NAME = re.compile(r'"?(/[a-z]/\w+)"?[,;|\t]\s*(.+)')


@dataclasses.dataclass(frozen=True)
class Classes:
    """A class list.

    Attributes:
        names: The name of each id, from 0.
        source: What to pass as `labels` to get this list again.
        first_number: The number by which a manifest names class 0: 1 for lists like UCF101's.
        aliases: Other names for ids, such as AudioSet's machine ids.
        numbers_are_names: Whether a manifest's label 2 means the class named "2" rather than id 2.
        schema_ids: For each id of the manifest's own class list, that of the same class here.
    """

    names: tuple[str, ...]
    source: Any
    first_number: int = 0
    aliases: Mapping[str, int] = dataclasses.field(default_factory=dict)
    numbers_are_names: bool = False
    schema_ids: tuple[Any, ...] = ()

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        loose = {loosely(name): number for number, name in enumerate(self.names)}
        exact = {name: number for number, name in enumerate(self.names)}
        return {**(loose if len(loose) == len(exact) else {}), **self.aliases, **exact}

    @functools.cached_property
    def numbered(self) -> dict[float, int]:
        """The ids of the classes whose names are numbers, by value. A value that two names spell is left out."""
        values = [number_in(name) for name in self.names]
        counts = collections.Counter(values)
        return {value: number for number, value in enumerate(values) if value is not None and counts[value] == 1}

    def find(self, name: str) -> int | None:
        """Returns the id of a name, which may differ in case, brackets, underscores or as 1 does from 1.0.

        A difference counts only if it confuses no classes.
        """
        found = self._ids.get(spaced(name), self._ids.get(loosely(name)))
        return found if found is not None or (value := number_in(name)) is None else self.numbered.get(value)


def number_in(text: str) -> float | None:
    """Returns the number that a name or label spells, if any."""
    whole = whole_number(text)
    return float(text) if whole is None and NUMERIC.fullmatch(text) and "," not in text else whole


def spaced(name: str) -> str:
    """No-break and doubled spaces cannot be seen, so they make no new class."""
    return " ".join(name.split())


def loosely(name: str) -> str:
    """Returns a name without its case, square brackets and underscores."""
    return spaced(re.sub(r"[\[\]]", "", name).replace("_", " ").casefold())


def read_classes(labels: Labels, used: Collection[str] = ()) -> Classes:
    """Returns the class list that `labels` gives.

    A file holds a name on each line; or numbers and names, in either order, with or without a header; or JSON: a list
    of names, a list of objects with an id and a name, or an object of names and ids either way round. Ids are kept,
    except that lines of `number name` which count from 1 give ids from 0.

    Args:
        labels: The file, the names in order, or a mapping of names to ids.
        used: The labels of a manifest. They tell whether `1 person` is a name, and which column holds the names.
    """
    if not isinstance(labels, str | os.PathLike):
        given = dict(labels) if isinstance(labels, Mapping) else list(labels)
        has_ids = isinstance(given, dict) and all(isinstance(value, int) for value in given.values())
        pairs = zip(given.values(), given, strict=True) if has_ids else _json_pairs(given, "labels")  # type: ignore[union-attr]
        classes = _from_pairs(pairs, "labels")
        return dataclasses.replace(classes, source=classes.names)
    path = os.fspath(labels)
    text = unicodedata.normalize("NFC", read_text(path))
    if documents.text_form(text, path) == "delimited":
        classes = _from_text(text, path, set(map(loosely, used)))
    else:
        classes = _from_pairs(_json_pairs(parse_json(text, path), path), path)
    return dataclasses.replace(classes, source=path if storage.is_remote(path) else os.path.abspath(path))


def _json_pairs(document: Any, where: str) -> Iterable[tuple[Any, Any]]:
    if isinstance(document, dict) and isinstance(document.get("categories"), list):
        return enumerate(name for _, name in sorted(_json_pairs(document["categories"], where), key=_by_number))
    if isinstance(document, dict):
        names_first = _has_names_first(document, where)
        return [(value, key) if names_first else (key, value) for key, value in document.items()]
    if isinstance(document, list) and not any(isinstance(entry, dict) for entry in document):
        return enumerate(document)
    if isinstance(document, list):
        with raising_problems():
            return _table_pairs(documents.tabulate(enumerate(document, 1), where, ""))
    raise ManifestError(f"{where}: is not a class list. Write a list of names, or an object of names and ids.")


def _has_names_first(document: dict[Any, Any], where: str) -> bool:
    """Says whether an object maps names to ids. Where both sides are numbers, the ids are those that count from 0."""
    keys, values = ([whole_number(str(each)) for each in side] for side in (document, document.values()))
    if None in keys or None in values:
        return None not in values
    keys_count, values_count = (set(side) == set(range(len(side))) for side in (keys, values))
    if keys_count != values_count:
        return values_count
    symmetric = set(zip(keys, values, strict=True)) == set(zip(values, keys, strict=True))
    if symmetric or not any(isinstance(value, str) for value in document.values()):
        return True
    raise ManifestError(
        f"{where}: both its keys and its values are numbers, so either could be the ids. "
        "Write the names as a JSON list, in the order of their ids."
    )


def _by_number(pair: tuple[Any, Any]) -> tuple[int, str]:
    return len(str(pair[0])), str(pair[0])


def _table_pairs(table: Table, used: Collection[str] = ()) -> Iterable[tuple[Any, Any]]:
    number = next((heading for heading in _ID_HEADINGS if heading in table), None)
    names = table.raw(_name_column(table, used))
    return list(zip(table.raw(number) if number else itertools.count(), names, strict=False))


def _name_column(table: Table, used: Collection[str]) -> str:
    """Returns the column that the manifest's labels come from; else one that is headed, or alone fit, to be names."""
    texts = {name: [loosely(str(cell)) for cell in table.raw(name)] for name in table.cells if name != "mid"}
    wordy = [name for name, cells in texts.items() if not all(map(NUMERIC.fullmatch, cells))]
    distinct = [name for name in wordy if len(set(texts[name])) == len(table)]
    # A category that repeats is a group of classes.
    headed = [
        name for name in _NAME_HEADINGS if name in table and (name != "category" or name not in {*wordy} - {*distinct})
    ]
    matches = {name: sum(cell in used for cell in texts[name]) for name in (*headed, *distinct)}
    if headed or len(distinct) == 1 or any(matches.values()):
        return max(matches, key=matches.__getitem__)
    raise ManifestError(
        f"{table.manifest}: none of its columns {show(list(table.cells))} is clearly the class names. "
        "Call that one `name`."
    )


def _is_header(line: str) -> bool:
    words = [column_name(word) for word in re.split(r"[,;\t|]", line)]
    known = {*words} & {*_ID_HEADINGS, *_NAME_HEADINGS}
    return len(known) > 1 or (len(words) > 1 and words[0] in _ID_HEADINGS)


def _from_text(text: str, path: str, used: Collection[str]) -> Classes:
    lines = [line.strip().rstrip(",;").strip() for line in split_lines(text, path)]
    has_header = any(map(_is_header, list(filter(None, lines))[:10]))
    lines = [line for line in lines if line and (not line.startswith(("# ", "```")) or loosely(line) in used)]
    if has_header:
        with raising_problems():
            table = delimited.read_delimited(text, path, storage.parent(path), {*_ID_HEADINGS, *_NAME_HEADINGS})
        if table.layout.has_header:
            pairs = list(_table_pairs(table, used))
            return _from_pairs(pairs, path, mids=table.text("mid").tolist() if "mid" in table else ())
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for match in map(pattern.fullmatch, lines) if match]
        if any(loosely(_unquote(match[0])) in used for match in matches):  # The numbers are part of the names.
            break
        if len(matches) == len(lines):
            pairs = [(whole_number(match["number"]) or 0, match["name"]) for match in matches]
            audioset = [match for _, name in pairs if (match := _AUDIOSET_NAME.fullmatch(name))]
            if pairs and len(audioset) == len(pairs):
                named = [(number, _unquote(match[2])) for (number, _), match in zip(pairs, audioset, strict=True)]
                return _from_pairs(named, path, mids=[match[1] for match in audioset])
            first = int(pattern is _NUMBER_FIRST and min((number for number, _ in pairs), default=0) == 1)
            classes = _from_pairs([(number - first, _unquote(name)) for number, name in pairs], path)
            return dataclasses.replace(classes, first_number=first)
        if len(matches) > 1 and 2 * len(matches) > len(lines):
            odd = next(line for line in lines if not pattern.fullmatch(line))
            raise ManifestError(f"{path}: most lines have a number and a name, but {show(odd)} does not. Correct it.")
    if lines and lines[0].lower() in ("name", "class_name", "label_name", "label", "labels", "class", "classes"):
        raise ManifestError(
            f"{path}: begins with {lines[0]!r}, which could be a header or a class. Delete it, or number the classes."
        )
    return _from_pairs(enumerate(map(_unquote, lines)), path)


def _unquote(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 1 and name[0] == name[-1] == '"' else name


def _from_pairs(pairs: Iterable[tuple[Any, Any]], where: str, mids: Sequence[str] = ()) -> Classes:
    names: dict[int, str] = {}
    seen: set[str] = set()
    for number, written in pairs:
        whole = whole_number(str(number))
        if whole is None or not 0 <= whole < _MAX_CLASSES:
            raise ManifestError(f"{where}: the class {show(written)} has the id {show(number)}. Number them from 0.")
        try:
            name = spaced(as_text(written))
        except RowError as error:
            raise ManifestError(f"{where}: {error.cause} {error.remedy}") from None
        if not name or name in seen or whole in names:
            raise ManifestError(f"{where}: the class {show(name)}, id {number}, is empty or listed twice. Correct it.")
        names[whole] = name
        seen.add(name)
    if not names:
        raise ManifestError(f"{where}: lists no classes. Write a name on each line.")
    ordered = tuple(names.get(number, f"(unused {number})") for number in range(max(names) + 1))
    return Classes(ordered, None, aliases=dict(zip(mids, names, strict=False)))
