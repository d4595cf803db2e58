"""`mmpre.torch.loader`."""

import contextlib
import dataclasses
import logging
import numbers
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from mmpre import startup, storage
from mmpre.errors import ConfigError
from mmpre.torch.bridge import devices
from mmpre.torch.bridge.worker_stream import Reader, Registrations, Request, State
from mmpre.torch.bridge.workers import Workers
from mmpre.torch.training.distributed import get_rank, get_world_size

_log = logging.getLogger(__name__)


def loader(
    recipe: str | os.PathLike[str],
    split: str | None = None,
    *,
    device: str | torch.device = "cpu",
    workers: int = 1,
    epochs: int | None = 1,
    state: State | None = None,
    module_import: str | Sequence[str] = (),
    **options: Any,
) -> "Loader":
    """Returns the batches of `mmpre.load`, or of an export, as torch tensors. It waits until the pipeline is built.

    Args:
        recipe: A recipe's name, a `.gin` file, or the folder of an export.
        split: As in `mmpre.load`. For an export it may be left out, and must else be the one that it holds.
        device: Where the tensors arrive, and where a compact batch is finished.
        workers: Processes that run the pipeline, each on many threads. 0 imports TensorFlow and runs it here.
        epochs: How many epochs one loop over the loader covers, or None for no end.
        state: What `Loader.state_dict` or `Stream.state` returned, to go on from there.
        module_import: Modules that register your own steps, readers and Tasks. They are imported beside the pipeline.
        **options: The other arguments of `mmpre.load` or `mmpre.read`. `shard` is by default this process's rank and
            world size.

    Raises:
        StorageError: If shared memory cannot hold a few batches; and whatever `mmpre.load` raises.
    """
    if not isinstance(workers, numbers.Integral) or workers < 0:
        raise ConfigError(f"workers must be a whole number of at least 0, not {workers!r}.")
    if epochs is not None and (not isinstance(epochs, numbers.Integral) or epochs < 1):
        raise ConfigError(f"epochs must be None or a whole number of at least 1, not {epochs!r}.")
    if workers and torch.utils.data.get_worker_info() is not None:
        raise ConfigError('A worker cannot start a loader. Make it under `if __name__ == "__main__":`.')
    if options.get("shard") is None:
        options["shard"] = (get_rank(), get_world_size())
    if split is not None:
        options["split"] = split
    source = os.fspath(recipe)
    request = Request(
        "read" if _is_export(source, options) else "load",
        source,
        options,
        [module_import] if isinstance(module_import, str) else list(module_import),
        Registrations.find() if workers else Registrations(),
    )
    return Loader(request, _usable(device), int(workers), epochs and int(epochs), state)


def _is_export(source: str, options: Mapping[str, Any]) -> bool:
    # A folder of data may well have the name of its recipe.
    names_data = options.get("manifest") or options.get("cache_dir") or "MANIFEST" in str(options.get("bindings"))
    return not names_data and (storage.is_folder(source) or ("/" in source and not source.endswith(".gin")))


def _usable(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device  # This also turns "cuda" into the current GPU.
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ConfigError(f"torch cannot use the device {name!r}: {str(error).splitlines()[0]}") from error


def _start(request: Request, workers: int) -> Reader | Workers:
    if workers > 1 and request.options.get("threads") is None:
        threads = max(1, startup.default_threads() // workers)
        request = dataclasses.replace(request, options={**request.options, "threads": threads})
    if workers:
        return Workers(request, workers)
    if "tensorflow" not in sys.modules:  # It is here for us alone, so it gets none of the GPU's memory.
        startup.import_tensorflow()
        sys.modules["tensorflow"].config.set_visible_devices([], "GPU")
    return Reader(request)


class Loader:
    """Batches as dicts of tensors, with text as lists of `str`. Make one with `mmpre.torch.loader`.

    Each loop over it gives the next epoch, also after a `break`. After `load_state_dict`, or an error, it gives the
    rest of the epoch instead. An endless loader always goes on where it stopped. Batches may be kept and changed.

    Attributes:
        device: Where the tensors arrive.
        batches_per_epoch: How many batches each rank gets in one epoch. None if the stream is packed.
        class_names: The name of each label id, if the labels have names.
        skipped: How many bad rows were skipped for the batches handed over.
    """

    def __init__(
        self, request: Request, device: torch.device, workers: int, epochs: int | None, state: State | None
    ) -> None:
        self._reader = _start(request, workers)
        description = self._reader.describe(state)
        if description.batches_per_epoch is None and workers > 1:
            _log.warning("A packed stream cannot be shared among workers, so one will read it, with all the threads.")
            self._reader.close()
            self._reader = _start(request, 1)
        self.device = device
        self.batches_per_epoch = description.batches_per_epoch
        self.class_names = description.class_names
        self.skipped = 0
        self._finishes = description.finishes
        self._state = description.state
        self._length = epochs and self.batches_per_epoch and epochs * self.batches_per_epoch
        self._mid_loop = False
        self._loop: object = None
        self._owner = os.getpid()

    def __len__(self) -> int:
        """The number of batches in a whole loop, wherever the loader stands."""
        if not self._length:
            raise TypeError("An endless loader has no length. See `batches_per_epoch`.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[devices.Batch]:
        if os.getpid() != self._owner:
            raise ConfigError("A loader serves only the process that made it. Do not wrap it in another DataLoader.")
        if self._mid_loop and self._length:
            self._state = {**self._state, "position": self._state["position"] + -self._state["position"] % self._length}
        self._mid_loop, self._loop = False, object()
        return self._batches(self._loop)

    def _batches(self, loop: object) -> Iterator[devices.Batch]:
        self._require_current(loop)
        while True:
            delivered = devices.deliver(self._reader.read(self._state), self.device, self._finishes)
            try:
                with contextlib.closing(delivered):
                    for batch, progress in delivered:
                        self._state, self._mid_loop = progress.state, True
                        self.skipped += progress.skipped
                        yield batch
                        self._require_current(loop)
            except Exception:
                if loop is self._loop:
                    self._mid_loop = False
                raise
            if self._length and self._state["position"] % self._length == 0:
                return

    def _require_current(self, loop: object) -> None:
        if loop is not self._loop:
            raise ConfigError("This loop is over: its loader has since been closed, moved or iterated again.")

    def state_dict(self) -> State:
        """Returns the position after the last batch handed over, not counting prefetched ones. It is JSON-able."""
        return dict(self._state)

    def load_state_dict(self, state: State) -> None:
        """Moves to a saved state. Raises ConfigError, naming the difference, if it is of other data or settings."""
        self._loop = None
        self._state, self._mid_loop = self._reader.describe(state or {}).state, False

    def close(self) -> None:
        """Ends the workers, as dropping the loader does. It keeps its position, and starts them again if read."""
        self._loop = None
        self._reader.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
