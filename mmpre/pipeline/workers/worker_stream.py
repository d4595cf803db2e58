"""The stream that `mmpre.load` and `mmpre.read` return for `workers=N`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from mmpre.pipeline import feed
from mmpre.pipeline.stream import Batch, Options, Stream
from mmpre.pipeline.workers.pool import Pool
from mmpre.pipeline.workers.stream_request import Registrations, Request


def pool_for(function: str, source: str | os.PathLike[str], options: Options, count: int, **arguments: Any) -> Pool:
    """Returns workers, yet to start, that each call `mmpre.load` or `mmpre.read` with these arguments."""
    arguments |= dataclasses.asdict(options)
    return Pool(Request(function, os.fspath(source), arguments, registrations=Registrations.find()), count)


class WorkerStream(Stream):
    """Keeps the position, while a pool makes the batches. It is made once the workers have built the same stream."""

    def __init__(
        self,
        members: Sequence[feed.Member],
        options: Options,
        pool: Pool,
        state: Mapping[str, Any] | None,
        **settings: Any,
    ) -> None:
        super().__init__(members, options, **settings)
        if state is not None:
            self.seek(state)
        self._pool = pool
        self._skipped_in_workers = 0
        pool.describe(self.state())  # The state's fingerprint shows any difference.

    @property
    def skipped(self) -> int:
        return super().skipped + self._skipped_in_workers

    def __next__(self) -> Batch:
        if self._position >= self._end:
            self._exhausted = True
            raise StopIteration
        batch, progress = next(self._pool.read(self.state()))
        self._position = progress.state["position"]
        self._skipped_in_workers += progress.skipped
        self._exhausted = self._position >= self._end
        return batch

    def close(self) -> None:
        """Ends the workers, as dropping the stream does. It keeps its position, and starts them again if read."""
        super().close()
        self._pool.close()
