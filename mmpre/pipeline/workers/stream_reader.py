"""Reads one worker's share of a stream."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mmpre.core.finishing import Finish

State = dict[str, Any]


class Description(NamedTuple):
    """What a consumer must know of its stream before the first batch."""

    state: State
    batches_per_epoch: int | None
    batch_bytes: int
    finishes: tuple[Finish, ...]
    class_names: Any


class Progress(NamedTuple):
    """The state after a batch, and the number of bad rows that were skipped for it."""

    state: State
    skipped: int


Item = tuple[dict[str, np.ndarray], Progress]


class Reader:
    """Reads every `stride`-th batch of a stream, from the `offset`-th after a given state."""

    def __init__(self, stream: Any, offset: int = 0, stride: int = 1) -> None:
        self._stream = stream
        self._offset, self._stride = offset, stride

    def describe(self, state: State | None) -> Description:
        """Checks the state, if there is one, and describes the stream there."""
        stream = self._stream
        if state is not None:
            stream.seek(state)
        specs = [spec for spec in stream.element_spec.values() if spec.dtype.name != "string"]
        size = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)
        return Description(stream.state(), stream.batches_per_epoch, size, stream.finishes, stream.class_names)

    def read(self, state: State) -> Iterator[Item]:
        """Yields its share of the batches from the state to the stream's end."""
        stream = self._stream
        if state != stream.state():
            stream.seek(state)
        # The stream's own iterator keeps the pipeline running from one call to the next.
        batches = stream if self._stride == 1 else stream.strided(self._offset, self._stride)

        def take() -> Item | None:  # Not a generator, which would keep each batch alive until the next is made.
            before = stream.skipped
            batch = next(batches, None)
            return None if batch is None else (batch, Progress(stream.state(), stream.skipped - before))

        return iter(take, None)

    def close(self) -> None:
        """Stops the pipeline's threads until it is read again."""
        self._stream.close()
