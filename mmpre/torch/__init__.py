"""The PyTorch bridge, and helpers for training. Importing it imports neither TensorFlow nor transformers."""

import importlib.util
from typing import Any

if importlib.util.find_spec("torch") is None:
    raise ModuleNotFoundError("mmpre.torch needs PyTorch. Run: pip install torch", name="torch")

from mmpre.errors import WorkerError
from mmpre.torch.arguments import model_inputs
from mmpre.torch.bridge.loaders import Loader, loader
from mmpre.torch.trainers.mixin import TrainerMixin
from mmpre.torch.training.checkpoints import Checkpoints, load_weights
from mmpre.torch.training.distributed import (
    gather,
    get_rank,
    get_world_size,
    init_distributed,
    is_main_process,
    seed_everything,
    seed_worker,
    shared_seed,
    worker_seed,
)
from mmpre.torch.training.logs import main_process_logging
from mmpre.torch.training.meters import Meter, Meters
from mmpre.torch.training.optimization import (
    MixedPrecision,
    cosine_schedule,
    count_parameters,
    grad_norm,
    weight_decay_groups,
)
from mmpre.torch.training.tensors import interpolate_pos_encoding, sample_embedding, unnormalize, unpatchify

__all__ = [
    "Checkpoints",
    "Loader",
    "Meter",
    "Meters",
    "MixedPrecision",
    "Trainer",
    "TrainerMixin",
    "WorkerError",
    "cosine_schedule",
    "count_parameters",
    "gather",
    "get_rank",
    "get_world_size",
    "grad_norm",
    "init_distributed",
    "interpolate_pos_encoding",
    "is_main_process",
    "load_weights",
    "loader",
    "main_process_logging",
    "model_inputs",
    "sample_embedding",
    "seed_everything",
    "seed_worker",
    "shared_seed",
    "unnormalize",
    "unpatchify",
    "weight_decay_groups",
    "worker_seed",
]


def __getattr__(name: str) -> Any:
    if name != "Trainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from mmpre.torch.trainers.transformers_trainer import Trainer

    return Trainer
