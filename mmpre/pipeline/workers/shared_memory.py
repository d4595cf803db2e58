"""Carries batches from a worker to its parent through blocks of shared memory that are used again and again.

Fresh shared memory costs a page fault every 4 kB on each side, which takes longer than making the batch. So each block
is mapped once. Its first byte says whose turn it is. Blocks are files without a name, passed over a socket, so they
vanish with the processes however those end.
"""

import math
import mmap
import os
import pickle
import shutil
import socket
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mmpre.errors import StorageError

_FOLDER = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()
_ALIGNMENT = 64
_SMALLEST_LENT_BYTES = 1 << 17  # Smaller arrays are copied, so that keeping a label does not hold a whole block.
_MOST_LENT_BLOCKS = 8  # A parent that keeps more batches gets copies, which bounds shared memory and open files.
_FREE, _SENT, _LENT = range(3)


class Ticket(NamedTuple):
    """Says which block holds a batch, and where in it the pickled contents list lies."""

    block: int
    start: int
    end: int


def require_space(batch_bytes: int, batches: int) -> None:
    """Raises StorageError unless shared memory has room for this many batches."""
    if shutil.disk_usage(_FOLDER).free < batch_bytes * batches:
        raise _no_space(f"{batches} batches of {batch_bytes / 1e6:,.0f} MB")


def _no_space(wanted: str) -> StorageError:
    return StorageError(
        f"Too little shared memory for {wanted}: {_FOLDER} has {shutil.disk_usage(_FOLDER).free / 1e6:,.0f} MB free. "
        "Enlarge it (docker run --shm-size=8g), lower batch_size, or pass compact=True or workers=0."
    )


def _map(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))


class Sender:
    """The worker's end."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._blocks: list[mmap.mmap] = []

    def send(self, batch: Mapping[str, Any], note: Any) -> Ticket:
        """Copies a batch, and any picklable note that goes with it, into a free block."""
        small, places, start = dict(batch), {}, _ALIGNMENT
        for key, value in batch.items():
            if isinstance(value, np.ndarray) and value.nbytes >= _SMALLEST_LENT_BYTES and not value.dtype.hasobject:
                small[key], places[key] = None, (value.shape, value.dtype, start)
                start += math.ceil(value.nbytes / _ALIGNMENT) * _ALIGNMENT
        contents = pickle.dumps((small, places, note), protocol=4)  # Protocol 5 would keep arrays read-only.
        end = start + len(contents)
        number = next((at for at, block in enumerate(self._blocks) if block[0] == _FREE and len(block) >= end), None)
        if number is None:
            number = len(self._blocks)
            self._blocks.append(self._allocate(end + len(contents) + (1 << 16)))  # Text and notes vary in length.
        block = self._blocks[number]
        for key, (shape, dtype, offset) in places.items():
            np.ndarray(shape, dtype, block, offset)[...] = batch[key]
        block[start:end] = contents
        block[0] = _SENT
        return Ticket(number, start, end)

    def reclaim(self) -> None:
        """Frees the blocks whose tickets were never used. Call it only when they no longer can be."""
        for block in self._blocks:
            if block[0] == _SENT:
                block[0] = _FREE

    def _allocate(self, size: int) -> mmap.mmap:
        try:
            with tempfile.TemporaryFile(dir=_FOLDER) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)  # Otherwise running out would be a SIGBUS, later.
                file.truncate(size)
                block = _map(file.fileno())
                socket.send_fds(self._channel, [b"."], [file.fileno()])
        except OSError as error:
            raise _no_space(f"another batch of {size / 1e6:,.0f} MB ({error.strerror})") from error
        return block


class Receiver:
    """The parent's end."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._blocks: list[mmap.mmap] = []

    def receive(self, ticket: Ticket) -> tuple[dict[str, Any], Any]:
        """Returns a batch and its note. The block is not written again while any array or tensor lies on it."""
        while len(self._blocks) <= ticket.block:
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
            if not descriptors:
                raise StorageError("Cannot open a block of shared memory: too many open files. Raise `ulimit -n`.")
            self._blocks.append(_map(descriptors[0]))
            os.close(descriptors[0])
        block = self._blocks[ticket.block]
        batch, places, note = pickle.loads(block[ticket.start : ticket.end])
        lend = sum(other[0] == _LENT for other in self._blocks) < _MOST_LENT_BLOCKS
        block[0] = _LENT
        lease = np.frombuffer(block, np.uint8)  # Every view of it keeps it alive.
        weakref.finalize(lease, _release, block, os.getpid()).atexit = False
        for key, (shape, dtype, offset) in places.items():
            array = lease[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
            batch[key] = array if lend else array.copy()
        return batch, note


def _release(block: mmap.mmap, owner: int) -> None:
    if os.getpid() == owner:  # A forked child drops only its own references.
        block[0] = _FREE
