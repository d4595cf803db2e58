"""`mmpre.torch.loader`."""

import contextlib
import itertools
import numbers
import os
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch

from mmpre import startup, storage
from mmpre.checkpoints import hub
from mmpre.errors import ConfigError
from mmpre.pipeline.workers.pool import Pool, check_workers
from mmpre.pipeline.workers.stream_reader import Reader, State
from mmpre.pipeline.workers.stream_request import Registrations, Request, reusable
from mmpre.torch.bridge import accelerate_state, devices, shards

_ONE_PROCESS = (
    "A loader serves only the process that made it. Do not wrap it in another DataLoader. In Lightning, make it in "
    "train_dataloader()."
)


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
            world size. It may also be the data-parallel process group, or a device mesh.

    Raises:
        StorageError: If shared memory cannot hold a few batches; and whatever `mmpre.load` raises.
    """
    workers = check_workers(workers)
    if epochs is not None and (not isinstance(epochs, numbers.Integral) or epochs < 1):
        raise ConfigError(f"epochs must be None or a whole number of at least 1, not {epochs!r}.")
    if workers and torch.utils.data.get_worker_info() is not None:
        raise ConfigError("A DataLoader's worker cannot start a loader. Iterate the loader itself, with `workers`.")
    is_default_shard = options.get("shard") is None
    options = reusable(options) | {"shard": shards.resolve(options.get("shard")), "epochs": None}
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
    device = _usable(device)
    reader = Pool(request, workers) if workers else _read_here(request)
    return Loader(reader, device, epochs and int(epochs), state, options["shard"], is_default_shard=is_default_shard)


def _is_export(source: str, options: Mapping[str, Any]) -> bool:
    if source.startswith("hf:") and not source.startswith("hf://"):  # A checkpoint's recipe, rather than a URL.
        return False
    # A folder of data may well have the name of its recipe.
    given = [options.get(name) for name in ("manifest", "cache_dir")]
    if any(value is not None for value in given) or "MANIFEST" in str(options.get("bindings")):
        return False
    is_recipe = source.endswith(".gin") or hub.is_checkpoint(source)
    return storage.is_folder(source) or ("/" in source and not is_recipe)


def _usable(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device  # This also turns "cuda" into the current GPU.
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ConfigError(f"torch cannot use the device {name!r}: {str(error).splitlines()[0]}") from error


def _read_here(request: Request) -> Reader:
    if "tensorflow" not in sys.modules:  # It is here for us alone, so it gets none of the GPU's memory.
        startup.import_tensorflow()
        sys.modules["tensorflow"].config.set_visible_devices([], "GPU")
    return Reader(request.open())


class Loader:
    """Batches as dicts of tensors, with text as lists of `str`. Make one with `mmpre.torch.loader`.

    Each loop over it gives the next epoch, also after a `break`. After `load_state_dict`, or an error, it gives the
    rest of the epoch instead. An endless loader always goes on where it stopped. Batches may be kept and changed.

    Attributes:
        device: Where the tensors arrive.
        shard: (rank, number of ranks) among the ranks that read different rows.
        batch_size: Rows in each of this rank's batches.
        batches_per_epoch: How many batches each rank gets in one epoch. None if the stream has a pack step.
        class_names: The name of each label id, if the labels have names.
        skipped: How many bad rows were skipped for the batches handed over.
    """

    batch_sampler = None  # Lightning expects one wherever there is a `sampler`.

    def __init__(
        self,
        reader: Reader | Pool,
        device: torch.device,
        epochs: int | None,
        state: State | None,
        shard: tuple[int, int],
        *,
        is_default_shard: bool,
    ) -> None:
        self._reader = reader
        description = reader.describe(state)
        self.device = device
        self.shard = (int(shard[0]), int(shard[1]))
        self.batch_size: int = description.state["global_batch_size"] // self.shard[1]
        self.batches_per_epoch = description.batches_per_epoch
        self.class_names = description.class_names
        self.skipped = 0
        self._is_default_shard = is_default_shard
        self._finishes = description.finishes
        self._state = description.state
        self._epochs = epochs
        self._has_loaded = state is not None
        self._resumed = state is not None  # It stands where a saved state put it.
        self._nothing_left = False  # That state is from the very end of the epoch that `set_epoch` named.
        self._mid_loop = False
        self._loop: object = None
        self._owner = os.getpid()

    @property
    def _length(self) -> int | None:
        return self._epochs and self.batches_per_epoch and self._epochs * self.batches_per_epoch

    def __len__(self) -> int:
        """The number of batches in a whole loop, wherever the loader stands."""
        if not self._length:
            raise TypeError("An endless loader has no length. See `batches_per_epoch`.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[devices.Batch]:
        if os.getpid() != self._owner:
            raise ConfigError(_ONE_PROCESS)
        self._check_shard()
        if self._mid_loop and self._length:
            self._move_to(self._state["position"] + -self._state["position"] % self._length)
        self._mid_loop, self._loop = False, object()
        return self._batches(self._loop)

    def _batches(self, loop: object) -> Iterator[devices.Batch]:
        self._require_current(loop)
        if self.shard[1] > 1:
            accelerate_state.refuse_second_sharding()
        if self._nothing_left:
            self._nothing_left = False
            return
        count = self._length and self._length - self._state["position"] % self._length
        try:
            items = itertools.islice(self._reader.read(self._state), count)
            delivered = devices.deliver(items, self.device, self._finishes)
            with contextlib.closing(delivered), accelerate_state.active_loop(self._last_batch_rows()) as status:
                for batch, progress in delivered:
                    self._state, self._mid_loop, self._resumed = progress.state, True, False
                    self.skipped += progress.skipped
                    if self._length and self.batches_per_epoch:
                        status.end_of_dataloader = self._state["position"] % self.batches_per_epoch == 0
                    yield batch
                    self._require_current(loop)
                    self._check_shard()
        except Exception:
            if loop is self._loop:
                self._mid_loop = False
            raise

    def _last_batch_rows(self) -> int:
        """Returns the rows in an epoch's last global batch, or 0 if it has no padding."""
        state = self._state
        return 0 if state["drop_remainder"] else state["rows"] % state["global_batch_size"]

    def _check_shard(self) -> None:
        if self._is_default_shard:
            shards.check_default(self.shard)

    def _require_current(self, loop: object) -> None:
        if loop is not self._loop:
            raise ConfigError("This loop is over: its loader has since been closed, moved or iterated again.")

    def _move_to(self, position: int) -> None:
        self._state, self._resumed = {**self._state, "position": position}, False

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop the one of this number, from 0. An endless loader takes no notice.

        If a state from within that epoch has just been loaded, the loop gives what is left of it, which may be nothing.
        """
        if not isinstance(epoch, numbers.Integral) or epoch < 0:
            raise ConfigError(f"The epoch must be a whole number of at least 0, not {epoch!r}.")
        if not self._length:
            return
        start, stop = int(epoch) * self._length, (int(epoch) + 1) * self._length
        if not (self._resumed and start <= self._state["position"] <= stop):
            self._move_to(start)
        self._nothing_left = self._state["position"] == stop
        if self._mid_loop:  # A loop that has yet to begin stays valid: Lightning makes it before it sets the epoch.
            self._mid_loop, self._loop = False, None

    @property
    def sampler(self) -> Any:
        """What Lightning tells the epoch. Once a state is loaded it takes no notice, as Lightning may then miscount."""
        return types.SimpleNamespace(set_epoch=lambda epoch: None if self._has_loaded else self.set_epoch(epoch))

    def state_dict(self) -> State:
        """Returns the position after the last batch handed over, not counting prefetched ones. It is JSON-able."""
        return dict(self._state)

    def load_state_dict(self, state: State) -> None:
        """Moves to a saved state. Raises ConfigError, naming the difference, if it is of other data or settings."""
        self._loop = None
        self._check_shard()
        description = self._reader.describe(state or {})
        # A packed run goes on with the counts that it began with, and so with that length.
        self._state, self.batches_per_epoch = description.state, description.batches_per_epoch
        self._has_loaded = self._resumed = True
        self._nothing_left = self._mid_loop = False

    def close(self) -> None:
        """Ends the workers, as dropping the loader does. It keeps its position, and starts them again if read."""
        self._loop = None
        self._reader.close()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Trainers that take it for a dataset or a DataLoader end up here. Each error has the type that Python would raise.

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError(
            "A loader gives whole batches and cannot be indexed. Iterate it, or pass it to mmpre.torch.Trainer in "
            "place of transformers.Trainer; for another trainer, add mmpre.torch.TrainerMixin to its bases."
        )

    @property
    def dataset(self) -> NoReturn:
        raise AttributeError(
            "A loader has no `dataset`, and needs no skip_first_batches: it resumes from its state at once. Call "
            "accelerator.register_for_checkpointing(loader), or use mmpre.torch.Trainer."
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError(_ONE_PROCESS)
