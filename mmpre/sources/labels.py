"""A manifest's labels to ids. What a label means is decided once for its column.

If classes have numbers as names, the column is read as names or as ids, whichever fits more rows, and names win a tie.
Blank, -1, `nan`, `NA`, `#N/A` and `null` mean no label, unless the class list has that name.
"""

import collections
import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from mmpre.errors import suggest
from mmpre.sources.cells import as_text, objects, whole_number
from mmpre.sources.class_lists import NUMERIC, Classes, Labels, loosely, number_in, read_classes, spaced
from mmpre.sources.problems import RowError, logger, show
from mmpre.sources.table import Table

# How pandas, R, spreadsheets and databases write a missing value. "None" is left out: it is a common class.
_MISSING = frozenset(["", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "null", "NULL", "\\N"])
_SPREADSHEET_ERRORS = frozenset(["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"])
_LISTED = re.compile(r"""[\[({]\s*(?:(?:["'].*["']|[-+\d.,;\s]*)|[^][(){}]*,[^][(){}]*)\s*[])}]""", re.DOTALL)


def classes_for(table: Table, labels: Labels | None, *, ignore_case: bool = False) -> Classes | None:
    """Returns the classes of a whole manifest, before a split is chosen, so that all splits get the same ids.

    Args:
        table: All the rows.
        labels: Their class list. Without one, text labels are the classes, and numbers give None.
        ignore_case: Whether text labels are sorted regardless of case.
    """
    if names := table.class_names.get("label"):
        if labels is None:
            return Classes(names, names)
        # The user's list may order the same classes differently. If it has other names, it renames the ids.
        given = read_classes(labels)
        if given.names != names and all(given.find(name) is not None for name in names):
            return dataclasses.replace(given, first_number=0, schema_ids=tuple(map(given.find, names)))
        return dataclasses.replace(given, first_number=0)
    counts = collections.Counter(_labels(table))
    if labels is None:
        return _infer_classes(table, counts, ignore_case)
    classes = read_classes(labels, counts)
    return dataclasses.replace(classes, numbers_are_names=_numbers_are_names(table, counts, classes))


def _labels(table: Table) -> np.ndarray:
    """Returns the `label` column as text. A list stays recognisable, so that its message can name multi-label data."""
    cells = table.raw("label")
    if table.layout.all_text or list not in set(map(type, cells)):
        return table.text("label")
    return table.map(as_text, objects(json.dumps(cell) if isinstance(cell, list) else cell for cell in cells))


def _numbers_are_names(table: Table, counts: Mapping[str, int], classes: Classes) -> bool:
    """Decides once for the column, by the reading that fits more rows. Names win a tie."""
    if all(number_in(name) is None for name in classes.names):
        return False
    named = {label for label in counts if classes.find(label) is not None}
    ids = range(classes.first_number, classes.first_number + len(classes.names))
    numbered = {label for label in counts if (whole := whole_number(label)) is not None and whole in ids}
    if sum(counts[label] for label in named) >= sum(counts[label] for label in numbered):
        return True
    if both := [
        label for label in sorted(named & numbered) if classes.find(label) != ids.index(whole_number(label) or 0)
    ]:
        logger.warning(
            "%s: its labels are read as ids, since %s is not a class's name. So %s is not the class of that name.",
            *(table.manifest, show(min(numbered - named)), show(both[0])),
        )
    return False


def _multi_labels(labels: Collection[str], known: Collection[str]) -> set[str]:
    """Returns the labels that list several classes. A name may hold a comma, so there the parts must be labels too."""
    split = {label: [part.strip() for part in label.split(",")] for label in labels if "," in label}
    uses = collections.Counter(itertools.chain(known, *split.values()))

    def lists_several(label: str) -> bool:
        if _LISTED.fullmatch(label) or re.search(r"[^;|][;|]\s*[^;|\s]|^\d+([,\s]+\d+)+$|^/./\w+,", label):
            return whole_number(label) is None
        parts = split.get(label, [])
        return bool(parts) and (
            all(map(known.__contains__, parts)) if ", " in label else any(uses[p] > 1 for p in parts)
        )

    return set(filter(lists_several, labels))


def _infer_classes(table: Table, counts: Mapping[str, int], ignore_case: bool) -> Classes | None:
    distinct = counts.keys() - {""}
    if not table.layout.exact_paths:  # A folder's name is a class, whatever it spells.
        distinct -= _MISSING | _SPREADSHEET_ERRORS
        distinct -= _multi_labels(distinct, distinct)
    words = {label for label in distinct if not NUMERIC.fullmatch(label)}
    # A slip such as "1O" among numbers is a bad row. It must not turn all the others into names with new ids.
    few = 2 * sum(counts[word] for word in words) <= sum(counts[label] for label in distinct)
    if not words or (words != distinct and (few or words == {"None"})):
        return None
    names = tuple(sorted({spaced(label) for label in distinct - {"-1"}}))
    if ignore_case:
        names = tuple(sorted(names, key=str.lower))
    is_one_split = len(set(table.text("split"))) == 1
    if is_one_split and table.layout.unit == "file":
        logger.warning(
            "%s: its %d class folders are numbered alphabetically. For the same ids in validation, move them into "
            "train/ beside a validation/, or pass a class list as `labels` (--labels).",
            table.manifest,
            len(names),
        )
    elif is_one_split:
        logger.warning(
            "%s: its %d text labels are numbered in sorted order, so a separate file for another split may get other "
            "ids. Pass a class list as `labels` (--labels).",
            table.manifest,
            len(names),
        )
    if "None" in names and not table.layout.exact_paths:
        logger.warning(
            "%s: the label 'None' is a class. If it means no label, leave those cells empty.", table.manifest
        )
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(loosely(name), name)) != name:
            logger.warning("%s: the labels %s and %s are separate classes.", table.manifest, show(other), show(name))
    return Classes(names, names, numbers_are_names=True)


def label_ids(table: Table, classes: Classes | None, *, first_number: int = 0) -> np.ndarray:
    """Returns the `label` column as int64 ids, with -1 where it is missing or -1. Warns if only some are missing.

    Args:
        table: The rows.
        classes: From `classes_for`. Without any, labels must be whole numbers.
        first_number: The number that stands for id 0, unless the class list counts from 1 anyway.
    """
    first = max(first_number, classes.first_number if classes else 0)
    by_name = bool(classes and classes.numbers_are_names)
    labels = _labels(table)
    missing: set[str] = set()

    @functools.cache
    def convert(label: str) -> int:
        whole = whole_number(label)
        if classes and (by_name or whole is None) and (found := classes.find(label)) is not None:
            return found
        if label in _MISSING or label == "None":
            missing.add(label)
            return -1
        if whole == -1:
            return -1
        if whole is None or by_name:
            raise _unknown_label(label, classes, several)
        if classes and whole in range(len(classes.schema_ids)):
            return classes.schema_ids[whole]
        last = first + (len(classes.names) if classes else 2**31) - 1
        if not first <= whole <= last:
            limit = f"the class list numbers them {first} to {last}" if classes else f"they count from {first}"
            raise RowError("bad_label", f"the label is {label}, but {limit}.", "Correct the label or the class list.")
        return whole - first

    @functools.cache
    def several() -> set[str]:
        return _multi_labels(set(labels), {*labels, *(classes.names if classes else ())})

    try:
        ids = np.fromiter(map(convert, labels), np.int64, len(labels))
    except RowError:
        ids = table.map(convert, labels, placeholder=-1).astype(np.int64)
    if missing and (ids >= 0).any():
        rows = [row for row in np.flatnonzero(ids < 0) if labels[row] in missing]
        logger.warning(
            "%s:%d: %s has no label%s, though other rows do. Such rows (%d here) get -1, and are bad where a recipe "
            "trains on labels.",
            *(table.manifest, table.lines[rows[0]], show(table.raw("path")[rows[0]])),
            *(labels[rows[0]] and f" (only {labels[rows[0]]!r})", len(rows)),
        )
    return ids


def _unknown_label(label: str, classes: Classes | None, several: Callable[[], set[str]]) -> RowError:
    if label in several():
        cause = (
            f"the label {show(label)} is a list, as in multi-label data, but the recipe takes one class for each row."
        )
        remedy = (
            "Set the reader's `label_type` to 'multi'. If it is one name, pass a class list that holds it as `labels`."
        )
        return RowError("bad_label", cause, remedy)
    if classes is None:
        cause = f"the label {show(label)} is not a whole number, and labels here are numbers."
        remedy = "Correct it, or pass a class list as `labels`."
        if NUMERIC.fullmatch(label):
            remedy += " For numbers to predict, set the reader's `label_type` to 'real'."
        return RowError("bad_label", cause, remedy)
    if whole_number(label) is not None:
        cause = f"the label {show(label)} is not in the class list, and the other labels are names from it, not ids."
        return RowError("bad_label", cause, "Add it to the list, or write all labels as names or all as ids.")
    remedy = suggest(label, classes.names)
    remedy = remedy if len(remedy) < 300 else "Add it to the list, or correct the label."
    return RowError("bad_label", f"the label {show(label)} is not in the class list.", remedy)


def class_fields(classes: Classes | None, **settings: Any) -> dict[str, Any]:
    """Returns the fields of Rows that record a class list, with the reader's other `settings`."""
    return {
        "class_names": classes.names if classes else (),
        "settings": {"labels": classes and classes.source, **settings},
    }
