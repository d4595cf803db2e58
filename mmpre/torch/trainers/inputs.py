"""From a batch to the arguments of a model's `forward`."""

import dataclasses
import inspect
import itertools
from collections.abc import Sequence

import torch
from torch import nn

from mmpre.errors import ConfigError
from mmpre.torch import arguments
from mmpre.torch.bridge.devices import Batch

_BOOKKEEPING = ("id", "row", "valid")


@dataclasses.dataclass(frozen=True)
class Signature:
    """The features that a model takes.

    Attributes:
        names: The parameters of its `forward`, and the trainer's `label_names`.
        takes_all: Whether it gets the other features too, save `id`, `row` and `valid`.
    """

    names: frozenset[str]
    takes_all: bool

    @classmethod
    def of(cls, model: nn.Module, label_names: Sequence[str], *, remove_unused: bool) -> "Signature":
        """Reads an unwrapped model's. `remove_unused` is the trainer's `remove_unused_columns`."""
        base = getattr(model, "get_base_model", lambda: model)()  # A PEFT model hands its arguments on.
        parameters = inspect.signature(base.forward).parameters.values()
        names = {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
        return cls(frozenset({*names, *label_names}), not (remove_unused and names))


def for_model(batch: Batch, signature: Signature) -> tuple[Batch, torch.Tensor]:
    """Returns the model's arguments, and bool [n]: which of the n examples that they hold are valid.

    Every batch of a `TrainerMixin` passes through here. Features go by name. A model that names `valid` gets every
    slot. Any other gets the valid ones, unless there is none, since every rank has to run its model.
    A checkpoint's batch goes through `model_inputs`, and only its other features go by name.
    """
    if "labels" in signature.names and "labels" not in batch and "label" in batch and "label" not in signature.names:
        batch = {"labels" if key == "label" else key: value for key, value in batch.items()}  # As transformers does.
    keys = [key for key in batch if key in signature.names or (signature.takes_all and key not in _BOOKKEEPING)]
    if not set(keys) - {*_BOOKKEEPING, "label", "labels"}:
        raise ConfigError(
            f"The model takes {', '.join(sorted(signature.names))}, but the batch has {', '.join(batch)}. Features "
            "are passed by name: wrap the model in a module whose `forward` names them."
        )
    valid = batch["valid"]
    if "valid" not in signature.names and arguments.is_for_transformers(dict.fromkeys(keys)):
        own = arguments.model_inputs(batch)
        if "return_loss" in signature.names:  # CLIP and SigLIP have no labels, and give a loss only when asked.
            own["return_loss"] = True
        chosen = valid if valid.any() else torch.arange(len(valid), device=valid.device) == 0
        named = [key for key in keys if key not in own and not arguments.is_accounted_for(key, batch)]
        return own | {key: _select(batch[key], chosen) for key in named}, valid[chosen]
    if "valid" in signature.names or valid.all() or not valid.any():
        return {key: batch[key] for key in keys}, valid
    return {key: _select(batch[key], valid) for key in keys}, valid[valid]


def _select(values: torch.Tensor | list[str], valid: torch.Tensor) -> torch.Tensor | list[str]:
    return values[valid] if isinstance(values, torch.Tensor) else list(itertools.compress(values, valid.tolist()))
