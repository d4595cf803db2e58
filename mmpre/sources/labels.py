"""Class lists, and labels to ids."""

import dataclasses
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import ManifestError, suggest
from mmpre.sources.formats import delimited, documents
from mmpre.sources.formats.registry import Path
from mmpre.sources.formats.text import parse_json, read_text, split_lines
from mmpre.sources.problems import RowError, logger, raising_problems, show
from mmpre.sources.table import Table, as_text, column_name, whole_number

# A class-list file, the names in order, or a mapping of names to ids.
Labels = Path | Sequence[str] | Mapping[str, int]

_MAX_CLASSES = 1 << 20
_ID_HEADINGS = ("id", "index", "class_id", "label_id")
_NAME_HEADINGS = ("name", "display_name", "label", "class", "class_name", "label_name", "category")
_NUMERIC = re.compile(r"[+-]?\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?")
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
    """

    names: tuple[str, ...]
    source: Any
    first_number: int = 0
    aliases: Mapping[str, int] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        loose = {_loosely(name): number for number, name in enumerate(self.names)}
        exact = {name: number for number, name in enumerate(self.names)}
        return {**(loose if len(loose) == len(exact) else {}), **self.aliases, **exact}

    def find(self, name: str) -> int | None:
        """Returns the id of a name, which may differ in case, brackets and underscores if that confuses no classes."""
        return self._ids.get(_spaced(name), self._ids.get(_loosely(name)))


def _spaced(name: str) -> str:
    """No-break and doubled spaces cannot be seen, so they make no new class."""
    return " ".join(name.split())


def _loosely(name: str) -> str:
    return _spaced(re.sub(r"[\[\]]", "", name).replace("_", " ").casefold())


def read_classes(labels: Labels) -> Classes:
    """Returns the class list that `labels` gives.

    A file holds a name on each line; or numbers and names, in either order, with or without a header; or JSON: a list
    of names, a list of objects with an id and a name, or an object of names and ids either way round. Ids are kept,
    except that lines of `number name` which count from 1 give ids from 0.
    """
    if not isinstance(labels, str | os.PathLike):
        given = dict(labels) if isinstance(labels, Mapping) else list(labels)
        classes = _from_pairs(_json_pairs(given, "labels"), "labels")
        return dataclasses.replace(classes, source=classes.names)
    path = os.fspath(labels)
    text = unicodedata.normalize("NFC", read_text(path))
    if documents.text_form(text, path) == "delimited":
        classes = _from_text(text, path)
    else:
        classes = _from_pairs(_json_pairs(parse_json(text, path), path), path)
    return dataclasses.replace(classes, source=path if storage.is_remote(path) else os.path.abspath(path))


def _json_pairs(document: Any, where: str) -> Iterable[tuple[Any, Any]]:
    if isinstance(document, dict) and isinstance(document.get("categories"), list):
        return enumerate(name for _, name in sorted(_json_pairs(document["categories"], where), key=_by_number))
    if isinstance(document, dict):
        names_first = all(whole_number(str(value)) is not None for value in document.values())
        return [(value, key) if names_first else (key, value) for key, value in document.items()]
    if isinstance(document, list) and not any(isinstance(entry, dict) for entry in document):
        return enumerate(document)
    if isinstance(document, list):
        with raising_problems():
            return _table_pairs(documents.tabulate(enumerate(document, 1), where, ""))
    raise ManifestError(f"{where}: is not a class list. Write a list of names, or an object of names and ids.")


def _by_number(pair: tuple[Any, Any]) -> tuple[int, str]:
    return len(str(pair[0])), str(pair[0])


def _table_pairs(table: Table) -> Iterable[tuple[Any, Any]]:
    name = next((heading for heading in _NAME_HEADINGS if heading in table), None)
    if name is None:
        raise ManifestError(
            f"{table.manifest}: has no column of class names, only {show(list(table.cells))}. Add `name`."
        )
    number = next((heading for heading in _ID_HEADINGS if heading in table), None)
    return list(zip(table.raw(number) if number else itertools.count(), table.raw(name), strict=False))


def _from_text(text: str, path: str) -> Classes:
    lines = [
        line.strip().rstrip(",;").strip() for line in split_lines(text, path) if not line.startswith(("# ", "```"))
    ]
    lines = [line for line in lines if line]
    headings = {*_ID_HEADINGS, *_NAME_HEADINGS}
    if any(len({column_name(word) for word in re.split(r"[,;\t|]", line)} & headings) > 1 for line in lines[:10]):
        with raising_problems():
            table = delimited.read_delimited(text, path, storage.parent(path), headings)
        pairs = list(_table_pairs(table))
        return _from_pairs(pairs, path, mids=table.text("mid").tolist() if "mid" in table else ())
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for match in map(pattern.fullmatch, lines) if match]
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
            name = _spaced(as_text(written))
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


def infer_classes(table: Table, *, ignore_case: bool = False) -> Classes | None:
    """Returns the sorted text labels of a whole manifest, or None if its labels are numbers or absent."""
    labels = table.text("label")
    distinct = set(labels) - {""}
    words = {label for label in distinct if not _NUMERIC.fullmatch(label)}
    # A slip such as "1O" among numbers is a bad row. It must not turn all the others into names with new ids.
    if not words or (words != distinct and 2 * sum(map(words.__contains__, labels)) <= np.count_nonzero(labels != "")):
        return None
    names = tuple(sorted({_spaced(label) for label in distinct - {"-1"}}))
    if ignore_case:
        names = tuple(sorted(names, key=str.lower))
    if len(set(table.text("split"))) == 1:
        logger.warning(
            "%s: its %d text labels are numbered in sorted order, so a separate file for another split may get other "
            "ids. Pass a class list as `labels` (--labels).",
            table.manifest,
            len(names),
        )
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(_loosely(name), name)) != name:
            logger.warning("%s: the labels %s and %s are separate classes.", table.manifest, show(other), show(name))
    return Classes(names, names)


def label_ids(table: Table, classes: Classes | None, *, first_number: int = 0) -> np.ndarray:
    """Returns the `label` column as int64 ids, with -1 where it is empty or -1.

    Args:
        table: The rows.
        classes: Their class list. Without one, labels must be whole numbers.
        first_number: The number that stands for id 0, unless the class list counts from 1 anyway.
    """
    first = max(first_number, classes.first_number if classes else 0)

    @functools.cache
    def convert(label: str) -> int:
        if classes and (found := classes.find(label)) is not None:
            return found
        whole = whole_number(label)
        if not label or whole == -1:
            return -1
        if classes and whole is None:
            remedy = suggest(label, classes.names)
            remedy = remedy if len(remedy) < 300 else "Add it to the list, or correct the label."
            raise RowError("bad_label", f"the label {show(label)} is not in the class list.", remedy)
        if whole is None:
            cause = f"the label {show(label)} is not a whole number, and labels here are numbers."
            raise RowError("bad_label", cause, "Correct it, or pass a class list as `labels`.")
        last = first + (len(classes.names) if classes else 2**31) - 1
        if not first <= whole <= last:
            limit = f"the class list numbers them {first} to {last}" if classes else f"they count from {first}"
            raise RowError("bad_label", f"the label is {label}, but {limit}.", "Correct the label or the class list.")
        return whole - first

    labels = table.text("label")
    try:
        return np.fromiter(map(convert, labels), np.int64, len(labels))
    except RowError:
        return table.map(convert, labels, placeholder=-1).astype(np.int64)


def class_fields(classes: Classes | None, **settings: Any) -> dict[str, Any]:
    """Returns the fields of Rows that record a class list, with the reader's other `settings`."""
    return {
        "class_names": classes.names if classes else (),
        "settings": {"labels": classes and classes.source, **settings},
    }
