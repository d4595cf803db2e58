"""What the metrics share: how they read tensors and a batch's `valid`, and how they hand several scores to clu."""

from typing import Any

import clu.metrics
import clu.values
import numpy as np

from mmpre.errors import ConfigError


class NamedScores(clu.metrics.Metric):
    """A metric whose `compute` returns a dict of floats."""

    def compute_value(self) -> dict[str, clu.values.Scalar]:
        return {name: clu.values.Scalar(score) for name, score in self.compute().items()}


def on_host(values: Any, dtype: Any = None) -> np.ndarray:
    """Returns what `np.asarray` does, also for a PyTorch tensor on a device, with a gradient or in bfloat16."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    return np.asarray(values, dtype)


def valid_slots(valid: Any, count: int) -> np.ndarray:
    """Returns bool [count]: `valid`, or all true for None."""
    slots = np.ones(count, bool) if valid is None else on_host(valid, bool)
    if slots.shape != (count,):
        raise ConfigError(f"`valid` has shape {slots.shape}, but there are logits for {count} slots.")
    return slots
