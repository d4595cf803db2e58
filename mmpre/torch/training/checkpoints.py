"""Atomic checkpoints from which a run continues exactly, data included."""

import logging
import os
import pickle
import random
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from mmpre import storage
from mmpre.errors import ConfigError, DataError, StorageError
from mmpre.torch.training.distributed import gather_objects, get_rank, get_world_size, is_main_process

_VERSION = 1
_NAME = re.compile(r"checkpoint-(0|[1-9][0-9]*)\.pth")
_log = logging.getLogger(__name__)


class Checkpoints:
    """Saves a run to `folder/checkpoint-<number>.pth`, and resumes it from the highest number.

    Rank 0 writes one file. It holds rank 0's state of each part under the part's name, and every rank's loader state
    and random generators. All ranks must be able to read the folder, and must call `save` and `resume` together.

    Args:
        folder: A local folder, or one in a bucket.
        loader: The training loader.
        keep: How many of the latest checkpoints to keep. None keeps all.
        parts: Whatever has `state_dict` and `load_state_dict`, such as `model=`, `optimizer=` and `ema=`. None is
            passed over. A model is saved without its DistributedDataParallel wrapper.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, loader: Any = None, keep: int | None = None, **parts: Any
    ) -> None:
        if keep is not None and keep < 1:
            raise ConfigError(f"keep must be at least 1, or None to keep every checkpoint, not {keep}.")
        if "mmpre" in parts:
            raise ConfigError("A checkpoint keeps its own data under 'mmpre'. Give that part another name.")
        self._folder = storage.absolute(folder)
        self._loader = loader
        self._keep = keep
        self._parts = {name: _unwrapped(part) for name, part in parts.items() if part is not None}

    def save(self, number: int) -> str:
        """Writes checkpoint `number`, an epoch or a step, and returns its path. A kill leaves it whole or absent."""
        if not _NAME.fullmatch(f"checkpoint-{number}.pth"):
            raise ConfigError(f"A checkpoint's number must be a whole number from 0, not {number!r}.")
        loader = None if self._loader is None else self._loader.state_dict()
        ranks = gather_objects({"loader": loader, "random": _random_state(self._gpu())})
        failure = None
        if is_main_process():
            contents = {name: part.state_dict() for name, part in self._parts.items()}
            try:
                with storage.write_atomic(self._path(number)) as file:
                    torch.save({**contents, "mmpre": {"version": _VERSION, "ranks": ranks}}, file)
                if self._keep is not None:
                    for old in [each for each in self._numbers() if each <= number][: -self._keep]:
                        storage.remove(self._path(old))
            except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError.
                failure = f"Cannot save {self._path(number)}: {error}"
        # No rank goes on before the file is there, and none is left waiting if it is not.
        if failure := gather_objects(failure)[0]:
            raise StorageError(failure)
        return self._path(number)

    def resume(self) -> int | None:
        """Restores the latest checkpoint and returns its number, or returns None if there is none.

        On another number of ranks the loader continues from the same position, and the random generators stay as
        they are.
        """
        numbers = gather_objects(self._numbers() if is_main_process() else None)[0]
        if not numbers:
            return None
        path = self._path(numbers[-1])
        contents = _read(path)
        ranks = contents["mmpre"]["ranks"]
        same_ranks = len(ranks) == get_world_size()
        own = ranks[get_rank() if same_ranks else 0]
        absent = [name for name in self._parts if name not in contents]
        absent += ["loader"] if self._loader is not None and own["loader"] is None else []
        if absent:
            raise ConfigError(f"{path} was saved without {', '.join(absent)}. Resume without, or use a new folder.")
        if self._loader is not None:
            self._loader.load_state_dict(own["loader"])
        for name, part in self._parts.items():
            part.load_state_dict(contents[name])
        if same_ranks:
            _restore_random_state(own["random"], self._gpu())
        _log.info("Resumed from %s", path)
        return numbers[-1]

    def _gpu(self) -> torch.device:
        """Returns the GPU whose generator the run draws from: the model's, which need not be the current one."""
        models = (part for part in self._parts.values() if isinstance(part, nn.Module))
        places = (parameter.device for model in models for parameter in model.parameters())
        return next((place for place in places if place.type == "cuda"), torch.device("cuda"))

    def _path(self, number: int) -> str:
        return storage.join(self._folder, f"checkpoint-{number}.pth")

    def _numbers(self) -> list[int]:
        names = storage.list_folder(self._folder) if storage.exists(self._folder) else []
        return sorted(int(match[1]) for name in names if (match := _NAME.fullmatch(name)))


def load_weights(model: nn.Module, weights: Mapping[str, Any], *, prefix: str = "") -> tuple[list[str], list[str]]:
    """Loads the weights whose names, less `prefix`, the model has. Logs and returns the missing and unused names."""
    chosen = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
    missing, unexpected = _unwrapped(model).load_state_dict(chosen, strict=False)
    unused = [prefix + name for name in unexpected] + [name for name in weights if not name.startswith(prefix)]
    if missing:
        _log.warning("Weights that were not loaded: %s", ", ".join(missing))
    if unused:
        _log.warning("Saved weights that were not used: %s", ", ".join(unused))
    return missing, unused


def _unwrapped(part: Any) -> Any:
    """Strips torch.compile's and DistributedDataParallel's wrappers, which would rename every weight."""
    if isinstance(part, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(part.module)
    return _unwrapped(part._orig_mod) if hasattr(part, "_orig_mod") else part


def _read(path: str) -> dict[str, Any]:
    # Nothing in the file is run. NumPy's numbers are let in because a schedule puts them into the optimizer's state.
    numbers: list[Any] = [np.float64().__reduce__()[0], np.dtype]
    numbers += [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "bool")]
    with storage.open_file(path) as file, torch.serialization.safe_globals(numbers):
        try:
            contents = torch.load(file, map_location="cpu", weights_only=True)
        except StorageError:
            raise
        except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
            raise DataError(f"{path} cannot be read. Remove it to resume from the one before. {error}") from error
    if not isinstance(contents, dict) or contents.get("mmpre", {}).get("version") != _VERSION:
        raise DataError(f"{path} is not a checkpoint of this version of mmpre. `load_weights` can take its weights.")
    return contents


def _random_state(gpu: torch.device) -> dict[str, Any]:
    numpy_state: Any = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": tuple(part.tolist() if isinstance(part, np.ndarray) else part for part in numpy_state),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(gpu) if torch.cuda.is_initialized() else None,
    }


def _restore_random_state(state: Mapping[str, Any], gpu: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"], gpu)
