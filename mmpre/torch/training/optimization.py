"""Schedules, weight-decay groups and the mixed-precision step."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from mmpre.errors import ConfigError


def cosine_schedule(
    base: float,
    final: float,
    *,
    epochs: int,
    steps_per_epoch: int,
    warmup_epochs: float = 0,
    warmup_steps: int | None = None,
    start: float = 0.0,
) -> np.ndarray:
    """Returns float64 [epochs * steps_per_epoch]: a line from `start` to `base`, then half a cosine towards `final`.

    The warm-up includes both its ends. `warmup_steps`, if positive, takes the place of `warmup_epochs`.
    """
    steps = epochs * steps_per_epoch
    warmup = warmup_steps if warmup_steps and warmup_steps > 0 else int(warmup_epochs * steps_per_epoch)
    if not 0 <= warmup <= steps:
        raise ConfigError(f"A warm-up of {warmup} steps does not fit a schedule of {steps} steps.")
    angles = np.linspace(0, np.pi, steps - warmup, endpoint=False)
    return np.concatenate([np.linspace(start, base, warmup), final + (base - final) * (1 + np.cos(angles)) / 2])


def weight_decay_groups(model: nn.Module, weight_decay: float, **options: Any) -> list[dict[str, Any]]:
    """Splits the trainable parameters into two groups for an optimizer: those that decay, and those that do not.

    The weights of linear, convolution, attention and recurrent layers decay. Biases, normalisation layers, embeddings
    and loose parameters such as position tables do not. `options`, such as `lr`, go into both groups.
    """
    exempt = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)  # Their weights can have two axes too.
    decaying = {
        parameter
        for module in model.modules()
        if not isinstance(module, exempt)
        for name, parameter in module.named_parameters(recurse=False)
        if "weight" in name and parameter.ndim > 1
    }
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [
        {**options, "params": [each for each in trainable if each in decaying], "weight_decay": weight_decay},
        {**options, "params": [each for each in trainable if each not in decaying], "weight_decay": 0.0},
    ]


def count_parameters(model: nn.Module) -> tuple[int, str]:
    """Returns the number of trainable values, and that number as text such as "86.6M"."""
    count = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    for unit, size in (("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= size:
            return count, f"{count / size:.1f}{unit}"
    return count, str(count)


def grad_norm(parameters: torch.Tensor | Iterable[torch.Tensor], order: float = 2.0) -> torch.Tensor:
    """Returns the norm of all the parameters' gradients together, or 0 if there are none."""
    parameters = [parameters] if isinstance(parameters, torch.Tensor) else parameters
    return nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None], order)


class MixedPrecision:
    """Runs the forward pass in a narrow dtype, and takes optimizer steps with the loss scaling that it needs.

    Args:
        device: Where the model is.
        dtype: torch.float16, whose loss is scaled; torch.bfloat16; or torch.float32, which turns it all off.
    """

    def __init__(self, device: str | torch.device, dtype: torch.dtype = torch.float16) -> None:
        self._device_type = torch.device(device).type
        self._dtype = dtype
        self._scaler = torch.amp.GradScaler(self._device_type, enabled=dtype == torch.float16)

    def autocast(self) -> torch.autocast:
        """Returns the context for the forward pass and the loss."""
        return torch.autocast(self._device_type, self._dtype, enabled=self._dtype != torch.float32)

    def step(
        self, loss: torch.Tensor, optimizer: torch.optim.Optimizer, *, clip: float | None = None, update: bool = True
    ) -> torch.Tensor | None:
        """Backpropagates, clips the gradients' norm to `clip`, steps the optimizer and clears the gradients.

        Returns the true norm before clipping. If a scaled gradient overflowed, the norm is not finite and the weights
        stay as they are. With `update=False` it only accumulates gradients, and returns None.
        """
        self._scaler.scale(loss).backward()
        if not update:
            return None
        self._scaler.unscale_(optimizer)
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        norm = grad_norm(parameters)
        if clip is not None:
            nn.utils.clip_grads_with_norm_(parameters, clip, norm)
        self._scaler.step(optimizer)
        self._scaler.update()
        optimizer.zero_grad()
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Returns the state of the loss scale."""
        return self._scaler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restores the loss scale, if the saved run had one."""
        if state:
            self._scaler.load_state_dict(state)
