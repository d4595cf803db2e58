"""Sums up a split: its durations, rates, sizes, codecs and class balance."""

import array
import collections
import json
from typing import Any

import numpy as np

from mmpre.jobs.check.surveys import Properties
from mmpre.sources.derived.targets import class_ids
from mmpre.sources.rows import Rows


class Tally:
    """Gathers files' properties. Text is counted by value, and a number takes 8 bytes."""

    def __init__(self) -> None:
        self._numbers: dict[str, array.array[float]] = collections.defaultdict(lambda: array.array("d"))
        self._counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)

    def add(self, properties: Properties) -> None:
        for name, value in properties.items():
            if isinstance(value, str):
                self._counts[name][value] += 1
            else:
                self._numbers[name].append(value)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Returns min, median, max and total of each number, and the counts of each text, commonest first."""
        measures: dict[str, Any] = {"min": np.min, "median": np.median, "max": np.max, "total": np.sum}
        spreads = {
            name: {key: round(float(measure(np.frombuffer(values))), 3) for key, measure in measures.items()}
            for name, values in self._numbers.items()
        }
        return spreads | {name: dict(counts.most_common()) for name, counts in self._counts.items()}


def class_counts(rows: Rows, good: np.ndarray) -> dict[str, int]:
    """Returns how many of the `good` rows, or of their objects, each class has, commonest first; {} without labels."""
    counts: collections.Counter[int] = collections.Counter()
    if "objects" in rows.columns:
        counts.update(each["label"] for text in rows.columns["objects"][good] for each in json.loads(text))
    elif "label" in rows.schema.names:
        ids, owners = class_ids(rows.table["label"])
        counts.update(ids[np.isin(owners, np.arange(len(rows))[good])].tolist())
    names = dict(enumerate(rows.class_names))
    named = collections.Counter(dict.fromkeys(names.values(), 0))
    for label in sorted(label for label in counts if label >= 0):
        named[names.get(label, str(label))] += counts[label]
    return dict(named.most_common()) if named.total() else {}
