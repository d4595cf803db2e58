"""Running statistics and progress lines for a training loop."""

import collections
import logging
import math
import statistics
import time
from collections.abc import Iterable, Iterator, Sized
from typing import SupportsFloat, TypeVar

from mmpre.errors import ConfigError
from mmpre.torch.training.distributed import gather_objects

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


class Meter:
    """Follows one number. Every statistic is NaN until there is a value.

    Args:
        name: It is shown as `name=last (mean)`. One called "Lr" shows only its last value.
        format: How to format the numbers, such as ".4f".
        window: How many of the latest values `median`, `window_mean` and `max` cover.
    """

    def __init__(self, name: str = "", format: str = ".4f", *, window: int = 20) -> None:
        if window < 1:
            raise ConfigError(f"A meter's window must be at least 1, not {window}.")
        self.name = name
        self._format = format.removeprefix(":")
        self._recent: collections.deque[float] = collections.deque(maxlen=window)
        self._total = 0.0
        self._weight = 0.0

    def update(self, value: SupportsFloat, weight: SupportsFloat = 1) -> None:
        """Adds a number or a tensor of one element. With weight 0 it leaves `mean` as it is, even if it is NaN."""
        value, weight = _number(value), _number(weight)
        self._recent.append(value)
        if weight:
            self._total += value * weight
            self._weight += weight

    @property
    def last(self) -> float:
        return self._recent[-1] if self._recent else math.nan

    @property
    def median(self) -> float:
        """The lower median of the window."""
        return statistics.median_low(self._recent or [math.nan])

    @property
    def window_mean(self) -> float:
        """The unweighted mean of the window."""
        return sum(self._recent) / len(self._recent) if self._recent else math.nan

    @property
    def max(self) -> float:
        """The largest value in the window."""
        return max(self._recent, default=math.nan)

    @property
    def mean(self) -> float:
        """The weighted mean of all of this rank's values."""
        return self._total / self._weight if self._weight else math.nan

    def mean_over_ranks(self) -> float:
        """Returns the weighted mean of all ranks' values. Every rank must call it."""
        totals, weights = zip(*gather_objects((self._total, self._weight)), strict=True)
        return sum(totals) / sum(weights) if sum(weights) else math.nan

    def __str__(self) -> str:
        last = f"{self.name}={self.last:{self._format}}"
        return last if self.name == "Lr" else f"{last} ({self.mean:{self._format}})"


def _number(value: SupportsFloat) -> float:
    return float(value.item() if hasattr(value, "item") else value)


class Meters:
    """Named meters, each made on first use unless it is given here."""

    def __init__(self, *meters: Meter) -> None:
        self._meters = {meter.name: meter for meter in meters}

    def __getitem__(self, name: str) -> Meter:
        if name not in self._meters:
            self._meters[name] = Meter(name)
        return self._meters[name]

    def update(self, *, weight: SupportsFloat = 1, **values: SupportsFloat | None) -> None:
        """Adds a value to each named meter. None, such as the norm of a step that only accumulates, is passed over."""
        for name, value in values.items():
            if value is not None:
                self[name].update(value, weight)

    def line(self, step: int, total: int | None = None, *, prefix: str = "") -> str:
        """Returns a line such as `Train [  7/250]  Loss=0.5000 (0.7667)  Lr=0.000100`."""
        progress = f"[{step}]" if total is None else f"[{step:{len(str(total))}d}/{total}]"
        return "  ".join([prefix + progress, *map(str, self._meters.values())])

    def track(self, batches: Iterable[_T], *, every: int = 10, prefix: str = "", start: int = 0) -> Iterator[_T]:
        """Yields the batches, and logs a progress line after every `every` of them and after the last.

        The meter `data_seconds` gets the wait for each batch, and `step_seconds` the whole step with that wait.
        `start` is the number of steps done already, in a resumed epoch.
        """
        try:
            total = len(batches) if isinstance(batches, Sized) else None
        except TypeError:  # An endless loader.
            total = None
        step = start
        asked = time.perf_counter()
        for step, batch in enumerate(batches, start + 1):
            self.update(data_seconds=time.perf_counter() - asked)
            yield batch
            self.update(step_seconds=time.perf_counter() - asked)
            if step % every == 0:
                _log.info("%s", self.line(step, total, prefix=prefix))
            asked = time.perf_counter()
        if step > start and step % every:
            _log.info("%s", self.line(step, total, prefix=prefix))
