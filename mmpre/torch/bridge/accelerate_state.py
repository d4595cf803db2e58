"""What a loader learns from Accelerate and tells it, since `prepare` passes a loader by. Nothing here imports it."""

import contextlib
import dataclasses
import inspect
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from mmpre.errors import ConfigError


@dataclasses.dataclass(eq=False)
class LoopStatus:
    """What `gather_for_metrics` and `accumulate` read from the active data loader, under their names for it."""

    remainder: int
    end_of_dataloader: bool = False


def _state_module() -> Any:
    """Returns `accelerate.state` if the process has made an Accelerator, else None."""
    module = sys.modules.get("accelerate.state")
    return module if module and module.is_initialized() else None


@contextlib.contextmanager
def active_loop(last_batch_rows: int) -> Iterator[LoopStatus]:
    """Shows a loop to Accelerate as its active data loader, so that it trims the last batch's padding."""
    status, module = LoopStatus(last_batch_rows), _state_module()
    if module is None:
        yield status
        return
    gradients = module.GradientState()
    gradients.dataloader_references += [status]
    try:
        yield status
    finally:
        if gradients.initialized:
            gradients.dataloader_references = [each for each in gradients.dataloader_references if each is not status]


def ranks_per_batch() -> int:
    """Returns how many ranks Accelerate's tensor and context parallelism give one batch."""
    module = _state_module()
    config = module and getattr(module.AcceleratorState(), "parallelism_config", None)
    return config.tp_size * config.cp_size if config else 1


def refuse_second_sharding() -> None:
    """Raises ConfigError if the caller is read by a DataLoader that Accelerate has prepared.

    Such a DataLoader keeps one rank's share of what it reads. Only the call stack shows it, as any IterableDataset of
    the user's may lie between.
    """
    callers = traceback.walk_stack(inspect.currentframe())
    if any(frame.f_globals.get("__name__") == "accelerate.data_loader" for frame, _ in callers):
        raise ConfigError(
            "This loader reads one rank's rows, and Accelerate would split them among the ranks again, losing the "
            "rest. Do not wrap it in a dataset or a DataLoader: iterate it, or pass it to mmpre.torch.Trainer."
        )
