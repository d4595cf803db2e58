"""Which row fills which slot, and with what seed. All of it is computed, so any batch can be found at once."""

import dataclasses
import functools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

_MASK = (1 << 64) - 1
# Keep the random streams of different purposes apart.
_ROWS, _MEMBERS, _EXAMPLES, _BATCHES, _WEIGHTS = range(5)


class Slots(NamedTuple):
    """Consecutive slots of one rank, as int64 arrays of one length.

    Attributes:
        slot: The rank's count of slots before this one.
        member: The index of the mixture member, 0 if there is only one.
        row: The row of that member, or -1 where the slot pads an epoch's last batch.
        epoch: The member's own epoch.
        copy: Tells apart the slots that a row has in one epoch, if rows are sampled by weight.
    """

    slot: np.ndarray
    member: np.ndarray
    row: np.ndarray
    epoch: np.ndarray
    copy: Any = 0


def _mix(*numbers: int | np.ndarray) -> np.ndarray:
    """Hashes integers, which broadcast, into int64 [..., 2] seeds with the SplitMix64 finaliser."""
    state = np.array([0, 1], np.uint64)
    for number in numbers:
        word = np.asarray(number & _MASK, np.uint64) if isinstance(number, int) else number.astype(np.uint64)
        state = (state + np.uint64(0x9E3779B97F4A7C15)) ^ word[..., None]
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
        state += state[..., ::-1] << np.uint64(1)
    return state.view(np.int64)


def example_seeds(seed: int, epochs: np.ndarray, member: int, rows: np.ndarray, copies: Any = 0) -> np.ndarray:
    """Returns int64 [n, 2]: each slot's seed, which depends on the run seed, epoch, member, row and copy alone."""
    return _mix(_EXAMPLES, seed, epochs + (copies << 40), member, rows)


def batch_seeds(seed: int, rank: int, batches: np.ndarray) -> np.ndarray:
    """Returns int64 [n, 2]: the seeds for the batch steps of one rank's batches, given by their first slots."""
    return _mix(_BATCHES, seed, rank, batches)


def permutation(size: int, *key: int) -> np.ndarray:
    """Returns the permutation of 0..size-1 for a key. NumPy keeps the stream of RandomState frozen."""
    numbers = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)  # Half the memory, and the same order.
    random_state(*key).shuffle(numbers)
    return numbers


def random_state(*key: int) -> np.random.RandomState:
    """Returns the generator for a key, whose first number says what it is for."""
    return np.random.RandomState([(number & _MASK) >> shift & 0xFFFFFFFF for number in key for shift in (0, 32)])


def weighted_rows(weights: np.ndarray, *key: int) -> np.ndarray:
    """Returns as many row numbers as there are weights, ascending, with each in proportion to its weight.

    This is systematic sampling: a row that is due 2.3 times comes twice, or with a chance of 0.3 three times.
    """
    generator, size = random_state(*key), len(weights)
    rows = generator.permutation(size)
    edges = np.cumsum(weights[rows])
    reached = np.minimum(np.floor(edges / edges[-1] * size + generator.random_sample()), size).astype(np.int64)
    counts = np.empty(size, np.int64)
    counts[rows] = np.diff(reached, prepend=0)
    return np.repeat(np.arange(size), counts)


@dataclasses.dataclass(eq=False)
class Order:
    """The rows of every batch of a run. Rank r takes the r-th slice of each global batch.

    Without `rates`, an epoch holds each row of each member once. With them, members take turns in proportion and each
    cycles through its own epochs; the run's epoch is then as many batches as all the rows would fill, and if an
    incomplete last one is kept, further turns fill it.

    Attributes:
        sizes: The number of rows of each member.
        seed: The run seed.
        batch_size: Slots in one rank's batch.
        rank: This rank.
        ranks: How many there are.
        shuffle: Whether each epoch has its own order, rather than the manifest's.
        drop_remainder: Whether an epoch's incomplete last batch is dropped, rather than padded.
        rates: Each member's relative share of the slots.
        weights: For each member None, or a weight for each row. Its epochs are then as long, but sampled by those.
    """

    sizes: Sequence[int]
    seed: int
    batch_size: int
    rank: int = 0
    ranks: int = 1
    shuffle: bool = False
    drop_remainder: bool = False
    rates: Sequence[float] | None = None
    weights: Sequence[np.ndarray | None] = ()

    def __post_init__(self) -> None:
        # Readers run a little ahead of each other, so each member's current epoch and the next are kept.
        self._permutation = functools.lru_cache(2 * len(self.sizes))(permutation)
        self._sampled = functools.lru_cache(2 * len(self.sizes))(self._sample)
        self._turns = functools.lru_cache(2)(self._draw_turns)

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.ranks

    @property
    def batches_per_epoch(self) -> int:
        whole, remainder = divmod(sum(self.sizes), self.global_batch_size)
        count = whole + (remainder > 0 and not self.drop_remainder)
        return count if self.rates is None else max(1, count)

    def slots(self, batches: Sequence[int]) -> Slots:
        """Returns this rank's slots of these batches, which are counted from the start of the run."""
        numbers = np.repeat(np.asarray(batches, np.int64), self.batch_size)
        within = np.tile(np.arange(self.batch_size), len(batches))
        epochs, batch_in_epoch = np.divmod(numbers, self.batches_per_epoch)
        places = batch_in_epoch * self.global_batch_size + self.rank * self.batch_size + within
        found = np.empty((4, len(places)), np.int64)
        find = self._each_once if self.rates is None else self._by_rate
        for epoch in np.unique(epochs).tolist():
            found[:, epochs == epoch] = find(epoch, places[epochs == epoch])
        return Slots(numbers * self.batch_size + within, *found)

    def _rows(self, size: int, member: int, epoch: int, places: np.ndarray) -> np.ndarray:
        """Returns int64 [2, n]: the row at each of these places of an epoch, and which copy of it that is."""
        places = self._permutation(size, _ROWS, self.seed, member, epoch)[places] if self.shuffle else places
        is_one_member = size == self.sizes[member]
        if not (is_one_member and self.weights) or self.weights[member] is None:
            return np.stack([places, np.zeros_like(places)])
        sampled = self._sampled(member, epoch)
        return np.stack([sampled[places], places - np.searchsorted(sampled, sampled[places])])

    def _sample(self, member: int, epoch: int) -> np.ndarray:
        return weighted_rows(np.asarray(self.weights[member]), _WEIGHTS, self.seed, member, epoch)

    def _each_once(self, epoch: int, places: np.ndarray) -> np.ndarray:
        starts = np.cumsum([0, *self.sizes])
        real = places < starts[-1]
        rows, copies = self._rows(int(starts[-1]), 0, epoch, np.where(real, places, 0))
        members = np.searchsorted(starts, rows, side="right") - 1
        return np.stack([members, np.where(real, rows - starts[members], -1), np.full_like(rows, epoch), copies])

    def _by_rate(self, epoch: int, places: np.ndarray) -> np.ndarray:
        members, draws = (values[places] for values in self._turns(epoch))
        epochs, rows = np.divmod(draws, np.asarray(self.sizes)[members])
        copies = np.empty_like(rows)
        for member, own_epoch in set(zip(members.tolist(), epochs.tolist(), strict=True)):
            chosen = (members == member) & (epochs == own_epoch)
            rows[chosen], copies[chosen] = self._rows(self.sizes[member], member, own_epoch, rows[chosen])
        return np.stack([members, rows, epochs, copies])

    def _draw_turns(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each slot's member, and how many slots that member has had since the start of the run."""
        length = self.batches_per_epoch * self.global_batch_size
        before, after = self._shares(epoch * length), self._shares((epoch + 1) * length)
        members = np.repeat(np.arange(len(before)), after - before)[permutation(length, _MEMBERS, self.seed, epoch)]
        draws = np.empty(length, np.int64)
        draws[np.argsort(members, kind="stable")] = np.concatenate(list(map(np.arange, before, after)))
        return members, draws

    def _shares(self, slots: int) -> np.ndarray:
        """Splits the run's first `slots` slots among the members. No share ever shrinks, and the rates hold exactly."""
        rates, shares = [Fraction(rate) for rate in self.rates or ()], []
        for member, rate in enumerate(rates):
            shares.append(round(slots * rate / sum(rates[member:])) if rate else 0)
            slots -= shares[-1]
        return np.array(shares)
