"""Which rows share each sequence of an epoch: a pure function of the counts, the seed and the epoch."""

import functools
from typing import NamedTuple

import numpy as np

from mmpre.pipeline.order import random_state, weighted_rows
from mmpre.pipeline.packed.bins import BinPacker, Bins

# Bad rows take no place in a sequence. Each goes along with one, to be reported there.
MAX_BAD_ROWS = 256
_PURPOSE = 5  # Keeps these random streams apart from the order's.


class Epoch(NamedTuple):
    """Sequence i holds `good[i]` and reports every n-th of `bad` from the i-th. Both are places in `rows`.

    Attributes:
        rows: Ascending. A row that is sampled by weight may repeat.
    """

    rows: np.ndarray
    good: Bins
    bad: np.ndarray

    def sequence(self, number: int) -> np.ndarray:
        """Returns int64 [2, n]: a sequence's rows, the bad ones last, and which copy of its row each is."""
        starts = self.good.starts
        bad = self.bad[number :: len(starts) - 1][:MAX_BAD_ROWS]
        places = np.concatenate([self.good.items[starts[number] : starts[number + 1]], bad])
        return np.stack([self.rows[places], places - np.searchsorted(self.rows, self.rows[places])])


class Assignment:
    """Packs a split's rows anew in each epoch, always into the same number of sequences.

    Args:
        sizes: Integers [rows, budgets], negative for a bad row. Some row is good.
        budgets: A sequence's.
        max_rows: The most rows in a sequence.
        weights: If given, each epoch samples its rows by these. A few sequences are then split or left out.

    Attributes:
        count: The sequences in an epoch.
    """

    def __init__(self, sizes: np.ndarray, budgets: list[int], max_rows: int, weights: np.ndarray | None = None) -> None:
        self._sizes, self._budgets, self._weights = sizes, np.maximum([*budgets, max_rows], 1), weights
        self._first = self._prepare(0, 0)
        self.count = self._first[1].count
        # Readers run a little ahead of each other, so the current epoch and the next are kept.
        self.epoch = functools.lru_cache(2)(self._draw)

    def _prepare(self, seed: int, epoch: int) -> tuple[np.ndarray, BinPacker]:
        rows, is_good = np.arange(len(self._sizes)), self._sizes[:, 0] >= 0
        if self._weights is not None:
            rows = weighted_rows(np.asarray(self._weights), _PURPOSE, seed, epoch)
            rows = rows if is_good[rows].any() else np.union1d(rows, is_good.argmax())
        sizes = self._sizes[rows[is_good[rows]]]
        return rows, BinPacker(np.column_stack([sizes, np.ones(len(sizes), sizes.dtype)]), self._budgets)

    def _draw(self, seed: int, epoch: int) -> Epoch:
        rows, packer = self._first if self._weights is None else self._prepare(seed, epoch)
        generator, is_good = random_state(_PURPOSE, seed, epoch, 1), self._sizes[rows, 0] >= 0
        bins = packer.draw(generator).resized(self.count, generator)
        return Epoch(rows, Bins(np.flatnonzero(is_good)[bins.items], bins.starts), np.flatnonzero(~is_good))
