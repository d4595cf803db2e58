"""A loader as the data loader of a transformers `Trainer`."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from mmpre.torch.bridge.devices import Batch
from mmpre.torch.bridge.loaders import Loader
from mmpre.torch.trainers import inputs


class WithoutRows(dict[str, Any]):
    """A model's arguments in which no slot is valid. The trainer keeps the type when it moves them to the device."""


class ModelBatches:
    """Yields the model's arguments for each batch.

    Attributes:
        loader: Where they come from.
    """

    def __init__(self, loader: Loader, signature: inputs.Signature) -> None:
        self.loader = loader
        self._signature = signature
        self._valid = torch.zeros(0, dtype=torch.bool)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.loader:
            arguments, self._valid = inputs.for_model(batch, self._signature)
            yield arguments if self._valid.any() else WithoutRows(arguments)

    def set_epoch(self, epoch: int) -> None:
        """As `Loader.set_epoch`."""
        self.loader.set_epoch(epoch)

    def gather_valid(self, results: Any, *, accelerator: Any, loss_repeats: int) -> Any:
        """Joins every rank's results for the latest batch, with one entry for each valid row. All ranks call it.

        Args:
            results: Tensors with one entry for each example, perhaps nested.
            accelerator: The trainer's.
            loss_repeats: The length to which the trainer repeats a batch's loss, whatever the batch's size.
        """
        settings = {"accelerator": accelerator, "loss_repeats": loss_repeats}
        if isinstance(results, Mapping):
            return {key: self.gather_valid(value, **settings) for key, value in results.items()}
        if isinstance(results, list | tuple):
            return tuple(self.gather_valid(each, **settings) for each in results)
        if not isinstance(results, torch.Tensor):
            return results
        valid = self._valid.to(results.device)
        if results.shape[:1] == valid.shape:
            results = results[valid]
        elif results.shape == (loss_repeats,):
            results = results[:1].repeat(int(valid.sum()))
        results = torch.atleast_1d(results)
        if accelerator.process_index % (accelerator.num_processes // self.loader.shard[1]):
            results = results[:0]  # The first of the ranks that share a batch speaks for all.
        counts = accelerator.gather(torch.tensor([len(results)], device=results.device)).tolist()
        padded = results.new_zeros((max(1, *counts), *results.shape[1:]))
        padded[: len(results)] = results
        parts = accelerator.gather(padded).split(len(padded))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])
