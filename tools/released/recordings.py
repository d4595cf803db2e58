"""What is kept of a stream, and the check of another stream against it."""

import itertools
from collections.abc import Iterator
from typing import Any

from tools.released import signatures


def record(stream: Any, *, batches: int, exact: bool) -> dict[str, Any]:
    """Returns the signatures of the first `batches` batches, the state after the first, and the classes."""
    signed = [signatures.sign(next(stream), exact=exact)]
    state = stream.state()
    signed += [signatures.sign(batch, exact=exact) for batch in itertools.islice(stream, batches - 1)]
    return {"batches": signed, "state": state, "class_names": list(stream.class_names)}


def check(stream: Any, recording: dict[str, Any]) -> Iterator[str]:
    """Yields a line for each difference from an exact recording. Raises ConfigError if its state is refused."""
    found = record(stream, batches=len(recording["batches"]), exact=True)
    yield from compare_batches(found["batches"], recording["batches"])
    yield from compare_states(found["state"], recording["state"])
    if found["class_names"] != recording["class_names"]:
        yield f"the classes are {found['class_names']}, and were {recording['class_names']}"
    stream.seek(recording["state"])
    resumed = [signatures.sign(next(stream), exact=True)]
    yield from (f"after resuming, {line}" for line in compare_batches(resumed, recording["batches"][1:2]))


def compare_batches(found: list[dict[str, Any]], expected: list[dict[str, Any]]) -> Iterator[str]:
    """Yields a line for each difference between signed batches."""
    if len(found) != len(expected):
        yield f"there are {len(found)} batches, and were {len(expected)}"
    for number, pair in enumerate(zip(found, expected, strict=False), 1):
        yield from (f"batch {number}: {line}" for line in signatures.differences(*pair))


def compare_states(found: dict[str, Any], expected: dict[str, Any]) -> Iterator[str]:
    """Yields a line for each difference. A fingerprint may come to cover more, as long as the released one resumes."""
    for key in sorted(expected.keys() - {"version", "fingerprint", "marks"}):
        if found.get(key) != expected[key]:
            yield f"the state's {key} is {found.get(key)!r}, and was {expected[key]!r}"
