"""Chooses which items share a bin under several budgets at once, in NumPy alone.

Items of nearly one size form a class, and bins are filled with classes. A filling that has been found is repeated for
as long as its classes last, so the search costs no more for millions of items than for thousands.
"""

from typing import NamedTuple

import numpy as np

_MAX_CLASSES = 4000
_FULL = 0.998  # The search for one bin ends at this share of its tightest budget...
_GOOD = 0.99  # ...and that for all of them at this average.
_GROUP = 12  # Fillings that are emptied and refilled together.
_REPAIRS = 200
_ITEMS_TO_VARY = 8  # With this many in the average class, exchanging them varies the bins enough...
_PASSES = 2  # ...and with fewer, each bin is refilled this often.
_SAMPLE = 256
_LARGEST = 2  # A search that prefers large items takes one of this many, so that it varies too.


class Filling(NamedTuple):
    """A bin's classes, how many such bins there are, and what each holds on the first axis."""

    classes: list[int]
    repeats: int
    load: int


class Bins(NamedTuple):
    """Bin i holds `items[starts[i] : starts[i + 1]]`."""

    items: np.ndarray
    starts: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def select(self, numbers: np.ndarray) -> "Bins":
        """Returns these bins."""
        lengths = self.lengths[numbers]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        return Bins(self.items[np.repeat(self.starts[numbers] - starts[:-1], lengths) + np.arange(starts[-1])], starts)

    def resized(self, count: int, generator: np.random.RandomState) -> "Bins":
        """Returns `count` bins, by splitting some or by leaving some out. Bins repeat if there are too few items."""
        missing = count - len(self.lengths)
        if missing >= 0 and count <= len(self.items):
            cuts = np.ones(len(self.items) + 1, bool)
            cuts[self.starts] = False
            chosen = generator.permutation(np.flatnonzero(cuts))[:missing] if missing else self.starts[:0]
            return Bins(self.items, np.sort(np.concatenate([self.starts, chosen])))
        return self.select(np.resize(generator.permutation(len(self.lengths)), count))


class BinPacker:
    """Packs the same items in many ways, always into the same number of bins.

    Args:
        sizes: Integers [n >= 1, d]. Each item fits an empty bin.
        budgets: Integers [d], all positive.

    Attributes:
        count: The number of bins.
    """

    def __init__(self, sizes: np.ndarray, budgets: np.ndarray) -> None:
        axes = _binding_axes(sizes, budgets)
        self._budgets = np.asarray(budgets, np.int64)[axes]
        self._classes, self._sizes = _classify(sizes[:, axes])
        self._fillings = self._tightest(int(np.ceil((sizes.sum(0, np.int64) / budgets).max() / _GOOD)))
        self.count = _count(self._fillings)

    def draw(self, generator: np.random.RandomState) -> Bins:
        """Returns bins that hold each item once, in the order of their lowest items."""
        fillings = self._fillings
        for _ in range(_PASSES if len(self._classes) < _ITEMS_TO_VARY * self._sizes.shape[1] else 0):
            fillings = self._varied(fillings, generator)
        places = np.concatenate([np.tile(np.array(each.classes, np.int16), each.repeats) for each in fillings])
        lengths = np.repeat([len(each.classes) for each in fillings], [each.repeats for each in fillings])
        shuffled, items = generator.permutation(len(places)), np.empty(len(places), np.int64)
        items[np.argsort(places, kind="stable")] = shuffled[np.argsort(self._classes[shuffled], kind="stable")]
        bins = Bins(items, np.concatenate([[0], np.cumsum(lengths)])).resized(self.count, generator)
        return bins.select(np.argsort(np.minimum.reduceat(bins.items, bins.starts[:-1])))

    def _tightest(self, enough: int) -> list[Filling]:
        """Searches afresh, and then refills the emptiest bins together with a few others, until there are `enough`."""
        generator, amounts = np.random.RandomState(0), np.bincount(self._classes)
        fillings = self._search(amounts, generator, False)
        if _count(fillings) > enough:
            fillings = min(fillings, self._search(amounts, generator, True), key=_count)
        for number in range(_REPAIRS):
            if _count(fillings) <= enough:
                break
            fillings.sort(key=lambda filling: filling.load)
            emptiest = generator.permutation(min(len(fillings), 2 * _GROUP))[: _GROUP // 2]
            chosen = {*emptiest.tolist(), *generator.randint(len(fillings), size=_GROUP // 2).tolist()}
            group = [fillings[place] for place in sorted(chosen)]
            others = [filling for place, filling in enumerate(fillings) if place not in chosen]
            fillings = others + min(group, self._refill(group, generator, number % 2 == 0), key=_looseness)
        return fillings

    def _varied(self, fillings: list[Filling], generator: np.random.RandomState) -> list[Filling]:
        """Refills random groups of bins, wherever that takes no further bin."""
        shuffled = [fillings[place] for place in generator.permutation(len(fillings))]
        groups = (shuffled[start : start + _GROUP] for start in range(0, len(shuffled), _GROUP))
        return [each for group in groups for each in min(self._refill(group, generator, False), group, key=_count)]

    def _refill(self, group: list[Filling], generator: np.random.RandomState, largest_first: bool) -> list[Filling]:
        amounts = np.zeros(self._sizes.shape[1], np.int64)
        for filling in group:
            np.add.at(amounts, filling.classes, filling.repeats)
        return self._search(amounts, generator, largest_first)

    def _search(self, amounts: np.ndarray, generator: np.random.RandomState, largest_first: bool) -> list[Filling]:
        left, fillings = amounts.copy(), []
        while left.any():
            chosen = _fill(self._sizes, left, self._budgets, generator, largest_first)
            classes, uses = np.unique(chosen, return_counts=True)
            more = int((left[classes] // uses).min())
            left[classes] -= more * uses
            fillings.append(Filling(chosen, 1 + more, int(self._sizes[0, chosen].sum())))
        return fillings


def _looseness(fillings: list[Filling]) -> tuple[int, int]:
    """Among as many bins, those are better whose free room is gathered in a few, which may later be emptied."""
    return _count(fillings), -sum(filling.repeats * filling.load**2 for filling in fillings)


def _count(fillings: list[Filling]) -> int:
    return sum(filling.repeats for filling in fillings)


def _binding_axes(sizes: np.ndarray, budgets: np.ndarray) -> list[int]:
    """Returns the axis that needs the most bins, then the others on which a bin could overflow first."""
    first, *others = np.argsort(-sizes.sum(0, np.int64) / budgets, kind="stable").tolist()
    shares = sizes[:, first] / budgets[first]
    return [first, *(axis for axis in others if (sizes[:, axis] / budgets[axis] > shares).any())]


def _classify(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each item's class, int16, and each class's largest sizes, [d, classes], ascending on the first axis."""
    numbers, examples = _group(sizes)
    distinct = sizes[examples].astype(np.int64)
    classes = np.arange(len(distinct))
    for bits in range(8, -1, -1):
        if classes.max() < _MAX_CLASSES:
            break
        # Keeps the leading bits: more of them on the first axis, where what is rounded away is lost.
        kept = np.array([bits, *[bits // 2] * (sizes.shape[1] - 1)])
        shifts = np.maximum(np.frexp(distinct)[1] - kept, 0)
        classes, _ = _group(distinct >> shifts << shifts)
    largest = np.zeros((classes.max() + 1, sizes.shape[1]), np.int64)
    np.maximum.at(largest, classes, distinct)
    order = np.argsort(largest[:, 0], kind="stable")
    return np.argsort(order).astype(np.int16)[classes][numbers], np.ascontiguousarray(largest[order].T)


def _group(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the distinct rows. Returns each row's number, and a row for each number."""
    keys = np.zeros(len(sizes), np.int64)
    for column in sizes.T:
        if (int(keys.max()) + 1) * (int(column.max()) + 1) >= 1 << 63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * (int(column.max()) + 1) + column
    distinct, numbers = np.unique(keys, return_inverse=True)
    examples = np.empty(len(distinct), np.int64)
    examples[numbers] = np.arange(len(sizes))
    return numbers, examples


def _fill(
    sizes: np.ndarray, left: np.ndarray, budgets: np.ndarray, generator: np.random.RandomState, largest_first: bool
) -> list[int]:
    """Returns the classes of one bin, which starts with the largest item, and takes its items out of `left`."""
    fitting, room, tolerance = np.flatnonzero(left), budgets.copy(), int(budgets[0] * (1 - _FULL))
    chosen: list[int] = []
    taken = fitting[-1:]
    while True:
        chosen += taken.tolist()
        np.subtract.at(left, taken, 1)
        room -= sizes[:, taken].sum(1)
        fitting = fitting[: np.searchsorted(sizes[0, fitting], room[0], "right")]
        fitting = fitting[(left[fitting] > 0) & (sizes[1:, fitting] <= room[1:, None]).all(0)]
        if not len(fitting):
            return chosen
        taken = fitting[_choose(sizes[:, fitting], left[fitting], room, tolerance, generator, largest_first)]


def _choose(
    sizes: np.ndarray,
    amounts: np.ndarray,
    room: np.ndarray,
    tolerance: int,
    generator: np.random.RandomState,
    largest_first: bool,
) -> np.ndarray:
    """Returns the classes that a bin takes next, of these, which all fit.

    While there is much room, a random sample keeps the mix of the budgets, and leaves small items for later bins. The
    last one or two are those that fill it best.
    """
    ends = np.cumsum(amounts)
    reserve = 2 * sizes[0, np.searchsorted(ends, ends[-1] / 2)]
    if not largest_first and room[0] >= 2 * reserve:
        places = generator.randint(ends[-1], size=min(_SAMPLE, 1 + 4 * room[0] // max(1, reserve)))
        sample = np.searchsorted(ends, generator.permutation(np.unique(places)), "right")
        totals = np.cumsum(sizes[:, sample], axis=1)
        if count := ((totals[0] <= room[0] - reserve) & (totals <= room[:, None]).all(0)).sum():
            return sample[:count]
    rests = room[:, None] - sizes
    partners = np.searchsorted(sizes[0], rests[0], "right") - 1
    partners -= (partners == np.arange(len(amounts))) & (amounts == 1)
    gaps = rests[0] - sizes[0, partners] * ((partners >= 0) & (sizes[1:, partners] <= rests[1:]).all(0))
    # It closes the bin with one more item, or leaves room for two typical ones, or for two at all.
    for suits in (gaps <= tolerance, rests[0] >= reserve, rests[0] >= 2 * sizes[0, 0], gaps == gaps.min()):
        if len(options := np.flatnonzero(suits)):
            break
    options = options[-_LARGEST:] if largest_first else options
    ends = np.cumsum(amounts[options])
    return options[np.searchsorted(ends, generator.randint(ends[-1], size=1), "right")]
