"""Which rows a rank reads: from a pair, a process group, a device mesh, or the launcher."""

import math
from typing import Any

import torch.distributed as dist

from mmpre.errors import ConfigError
from mmpre.torch.bridge import accelerate_state
from mmpre.torch.training.distributed import get_rank, get_world_size

# What Accelerate, Lightning, torchtitan and torch's tutorials call a mesh's dimensions. "sp" is in neither list, as
# some kinds of sequence parallelism share a batch and others do not.
_DATA = ("dp", "ddp", "fsdp", "dp_replicate", "dp_shard", "replicate", "shard", "data", "data_parallel", "batch")
_SHARING = ("tp", "cp", "pp", "model", "tensor_parallel")


def resolve(shard: Any) -> Any:
    """Returns the (rank, ranks) that the argument `shard` stands for. `mmpre.load` checks a pair."""
    if shard is None:
        return get_rank(), get_world_size()
    if dist.is_available() and isinstance(shard, dist.ProcessGroup):
        return dist.get_rank(shard), dist.get_world_size(shard)
    if dist.is_available() and isinstance(shard, dist.DeviceMesh):
        return _of_mesh(shard)
    return shard


def _of_mesh(mesh: "dist.DeviceMesh") -> tuple[int, int]:
    names, place = mesh.mesh_dim_names or ("",) * mesh.ndim, mesh.get_coordinate()
    if place is None:
        raise ConfigError(f"Rank {get_rank()} is not in the mesh {mesh}. Pass the mesh that it belongs to.")
    is_unclear = mesh.ndim > 1 and not set(names) <= {*_DATA, *_SHARING}
    if is_unclear or (set(names) & set(_SHARING) and math.prod(mesh.shape) < get_world_size()):
        raise ConfigError(
            f"A mesh with the dimensions {names} does not say which of the {get_world_size()} ranks read different "
            'rows. Pass its data-parallel part, such as shard=mesh["dp"], or that process group.'
        )
    rank, ranks = 0, 1
    for name, index, size in zip(names, place, mesh.shape, strict=True):
        if name not in _SHARING:
            rank, ranks = rank * size + index, ranks * size
    return rank, ranks


def check_default(shard: tuple[int, int]) -> None:
    """Raises ConfigError if a shard that was taken from the launcher is not what the process group calls for."""
    if not (dist.is_available() and dist.is_initialized()):
        return
    if shard != (get_rank(), get_world_size()):
        raise ConfigError(
            f"This loader was made as rank {shard[0]} of {shard[1]}, but the process group makes this rank "
            f"{get_rank()} of {get_world_size()}. Make it once the group exists: in Lightning, in train_dataloader() "
            "or val_dataloader(). Or pass `shard`; shard=(0, 1) reads every row."
        )
    if (sharing := accelerate_state.ranks_per_batch()) > 1:
        raise ConfigError(
            f"Under tensor or context parallelism {sharing} ranks share each batch, but this loader gives each its "
            f"own. Pass shard=accelerator.torch_device_mesh, or shard=(rank // {sharing}, world_size // {sharing})."
        )
