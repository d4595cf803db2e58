"""Lets several sides take turns, and takes each ratio within a round, since a machine's speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

_Name = TypeVar("_Name")
_Result = TypeVar("_Result")


class Spread(NamedTuple):
    """A figure over the rounds. It prints as "median (lowest-highest)"."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.low:.2f}-{self.high:.2f})"


def take_turns(sides: Mapping[_Name, Callable[[], _Result]], rounds: int) -> dict[_Name, list[_Result]]:
    """Calls each side once a round, back and forth so that drift favours none, and returns what each gave."""
    results: dict[_Name, list[_Result]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(results) if number % 2 else results:
            results[name].append(sides[name]())
    return results


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Spread:
    """Divides one side's figures by another's, round by round."""
    return Spread.of([a / b for a, b in zip(numerators, denominators, strict=True)])


def cpu_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Returns the CPU time, of all this process's threads, that a call takes."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start
