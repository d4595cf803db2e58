"""From a stream's NumPy batches to finished tensors on the trainer's device."""

import concurrent.futures
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from mmpre.core.finishing import Finish
from mmpre.torch.bridge.device_finishing import finish_batch

Batch = dict[str, Any]
_T = TypeVar("_T")
_U = TypeVar("_U")


def deliver(
    batches: Iterable[tuple[Batch, _T]], device: torch.device, finishes: Sequence[Finish]
) -> Generator[tuple[Batch, _T], None, None]:
    """Yields each NumPy batch as tensors on `device`, beside whatever came with it. On the CPU nothing is copied.

    Strings become lists of `str`, and signed integers int64. A compact batch is finished on the device.
    """
    # These steer loops on the host, so they never go to the device.
    steering = [key for finish in finishes for name, key in finish.inputs.items() if name != "index"]

    def split(batch: Batch, tag: _T) -> tuple[Batch, tuple[Batch, _T]]:
        tensors = _to_tensors({key: array for key, array in batch.items() if key not in steering})
        return tensors, ({key: batch[key].copy() for key in ("valid", *steering)}, tag)

    hosted = itertools.starmap(split, batches)
    if device.type == "cuda":
        moved = _copy_to_cuda(hosted, device)
    else:
        moved = ((_map_tensors(batch, lambda tensor: _move(tensor, device)), tag) for batch, tag in hosted)
    tables = [as_tensor(finish.table.copy()).to(device) for finish in finishes]
    for batch, (on_host, tag) in moved:
        for finish, table in zip(finishes, tables, strict=True):
            inputs = {name: on_host[key] if key in on_host else batch.pop(key) for name, key in finish.inputs.items()}
            batch[finish.key] = finish_batch(batch[finish.key], finish, table, inputs)
            if not on_host["valid"].any():
                batch[finish.key].zero_()
        yield batch, tag


def _to_tensors(batch: Mapping[str, np.ndarray]) -> Batch:
    converted: Batch = {}
    for key, array in batch.items():
        if array.dtype.kind in "OSU":
            converted[key] = array.tolist()
        elif array.dtype.kind == "i":
            converted[key] = torch.from_dlpack(array).long()
        else:
            converted[key] = as_tensor(array)
    return converted


def as_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":  # NumPy's DLPack lacks it.
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)


def _map_tensors(batch: Batch, function: Callable[[torch.Tensor], torch.Tensor]) -> Batch:
    return {key: function(value) if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def _move(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    narrow = device.type == "mps" and tensor.dtype == torch.float64  # Apple's GPUs have no float64.
    return (tensor.float() if narrow else tensor).to(device)


def _copy_to_cuda(batches: Iterable[tuple[Batch, _T]], device: torch.device) -> Iterator[tuple[Batch, _T]]:
    """Pins each batch on a thread and copies it on a side stream, while the trainer works on the one before."""
    side = torch.cuda.Stream(device)

    def upload(item: tuple[Batch, _T]) -> tuple[Batch, _T, Any]:
        batch, tag = item
        # Pinning copies at once, so the source is free on return. torch's pinned allocator records an event after each
        # asynchronous copy, and does not hand that buffer out again before the event has passed.
        with torch.cuda.device(side.device), torch.cuda.stream(side):
            batch = _map_tensors(batch, lambda tensor: tensor.pin_memory().to(side.device, non_blocking=True))
            return batch, tag, side.record_event()

    for batch, tag, copied in _one_ahead(upload, batches):
        current = torch.cuda.current_stream(side.device)
        current.wait_event(copied)  # Not the whole side stream, which is busy with the next batch.
        for value in batch.values():
            if isinstance(value, torch.Tensor):
                value.record_stream(current)  # Or a later copy could take its memory while kernels still read it.
        yield batch, tag


def _one_ahead(function: Callable[[_T], _U], items: Iterable[_T]) -> Iterator[_U]:
    """Maps on a thread, which works on the next item while the caller has this one. Errors keep their place in line."""
    with concurrent.futures.ThreadPoolExecutor(1, "mmpre-copy") as thread:
        started = (thread.submit(function, item) for item in items)
        current = next(started, None)
        while current is not None:
            try:
                following = next(started, None)
            except Exception:
                yield current.result()
                raise
            yield current.result()
            current = following
