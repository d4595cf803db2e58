"""Joining the process group, and what ranks share: seeds and tensors. Everything also works in a lone process."""

import os
import random
import secrets
import socket
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from mmpre.errors import ConfigError


def _joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def _srun_tasks() -> int:
    """Returns how many tasks srun started, if this is one of them and no other launcher has given it a rank; else 0."""
    if os.environ.get("RANK") or not os.environ.get("SLURM_PROCID"):
        return 0
    # A batch script is task 0 of the job's SLURM_NTASKS too, although it runs alone.
    in_job = None if os.environ.get("ENVIRONMENT") == "BATCH" else os.environ.get("SLURM_NTASKS")
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS") or in_job or 0)
    return tasks if tasks > 1 else 0


def get_rank() -> int:
    """Returns this process's rank: the process group's, else torchrun's `RANK`, else srun's `SLURM_PROCID`, else 0."""
    if _joined():
        return dist.get_rank()
    return int(os.environ["SLURM_PROCID"] if _srun_tasks() else os.environ.get("RANK") or 0)


def get_world_size() -> int:
    """Returns the number of ranks: the process group's, else torchrun's `WORLD_SIZE`, else srun's tasks, else 1."""
    return dist.get_world_size() if _joined() else _srun_tasks() or int(os.environ.get("WORLD_SIZE") or 1)


def _own_gpu() -> int:
    if not _srun_tasks():
        return int(os.environ.get("LOCAL_RANK") or 0)
    # With --gpus-per-task=1, a task sees only its own.
    return 0 if torch.cuda.device_count() == 1 else int(os.environ.get("SLURM_LOCALID") or 0)


def is_main_process() -> bool:
    """Returns whether this is rank 0."""
    return get_rank() == 0


def init_distributed(device: str | torch.device | None = None) -> torch.device:
    """Joins the ranks of torchrun or srun, or makes a group of one on a free local port. Returns this rank's device.

    Args:
        device: By default CUDA if there is a GPU, else the CPU. "cuda" means GPU number `LOCAL_RANK`, or
            `SLURM_LOCALID`. The backend is torch's usual one for the device: NCCL on CUDA, gloo on the CPU. A group
            that exists already is kept.
    """
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda":
        index = _own_gpu() if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise ConfigError(
                f"This rank needs GPU {index}, but torch sees {torch.cuda.device_count()} GPUs. Start at most one rank "
                'for each GPU, or use the device "cpu".'
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    if not _joined():
        if _srun_tasks() and not (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
            raise ConfigError(
                f"srun started {_srun_tasks()} tasks, which need an address to meet at. Before srun, run: export "
                'MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1) MASTER_PORT=29500'
            )
        store = None if get_world_size() > 1 else _private_store()
        dist.init_process_group(
            dist.get_default_backend_for_device(device),
            store=store,
            rank=get_rank(),
            world_size=get_world_size(),
            device_id=device if device.type == "cuda" else None,
        )
    return device


def _private_store() -> "dist.Store":
    # Handing over the open socket leaves no moment in which another program could take the port.
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    return dist.TCPStore(host, port, world_size=1, is_master=True, master_listen_fd=listener.detach())


def _has_peers() -> bool:
    if get_world_size() > 1 and not _joined():
        raise ConfigError(f"There are {get_world_size()} ranks, but no process group. Call init_distributed().")
    return get_world_size() > 1


def gather(tensor: torch.Tensor) -> torch.Tensor:
    """Joins every rank's tensor along axis 0, in rank order, without a gradient. All must have one shape.

    The result is on the tensor's own device, even if the backend cannot carry it from there, as NCCL from the CPU.
    """
    tensor = torch.atleast_1d(tensor.detach()).contiguous()
    if not _has_peers():
        return tensor.clone()
    served = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]  # Such as "cuda:nccl".
    sent = tensor if tensor.device.type in served else tensor.to(served[0])
    parts = [torch.empty_like(sent) for _ in range(get_world_size())]
    dist.all_gather(parts, sent)
    return torch.cat(parts).to(tensor.device)


def gather_objects(value: Any) -> list[Any]:
    """Returns every rank's picklable value, in rank order."""
    values = [value] * get_world_size()
    if _has_peers():
        dist.all_gather_object(values, value)
    return values


def shared_seed(seed: int | None = None) -> int:
    """Returns `seed`, or if that is None a number below 2**31 that rank 0 samples for all ranks."""
    return gather_objects(secrets.randbelow(2**31))[0] if seed is None else seed


def seed_everything(seed: int, *, deterministic: bool = False) -> None:
    """Seeds Python, NumPy and torch on every device. `deterministic` also keeps cuDNN to repeatable algorithms."""
    torch.manual_seed(seed)
    seed_worker()
    if deterministic:
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False


def worker_seed(worker: int, *, workers: int, rank: int, seed: int) -> int:
    """Returns a seed that no other worker of any rank gets, for a DataLoader of your own."""
    return workers * rank + worker + seed


def seed_worker(worker: int = 0) -> None:
    """Seeds Python and NumPy with torch's seed modulo 2**32. It fits a DataLoader's `worker_init_fn`."""
    del worker  # The DataLoader has already folded it into torch's seed.
    seed = torch.initial_seed() % 2**32
    random.seed(seed)
    np.random.seed(seed)
