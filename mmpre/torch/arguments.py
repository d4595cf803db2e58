"""From a batch to the arguments of a transformers model."""

from collections.abc import Mapping
from typing import Any

import torch

from mmpre.core.features import IGNORED_LABEL
from mmpre.errors import ConfigError
from mmpre.torch import chat_arguments
from mmpre.torch.bridge.devices import as_tensor

# These tell `model_inputs` how to trim, and are for no model: the samples of a checkpoint that takes no mask, and that
# the text keeps its padding, as SigLIP reads its last token whatever that is.
_MARKERS = ("input_values_mask", "fixed_length")

# What a model reads. A batch has at least one of them.
_INPUTS = ("input_ids", "input_values", "input_features", "pixel_values", "pixel_values_videos")
# These have one entry for each of `input_ids`.
_PER_TOKEN = ("input_ids", "attention_mask", "labels", "token_type_ids", "mm_token_type_ids")
_ARGUMENTS = {*_INPUTS, *_PER_TOKEN, "pixel_attention_mask", "spatial_shapes", "bool_masked_pos"}


def is_for_transformers(batch: Mapping[str, Any]) -> bool:
    """Says whether a batch's features have the names that transformers uses."""
    return any(key in batch for key in _INPUTS)


def is_accounted_for(key: str, batch: Mapping[str, Any]) -> bool:
    """Says whether a feature is one that `model_inputs` either gives or leaves out on purpose."""
    is_of_chat = chat_arguments.is_chat(batch) and (key in chat_arguments.FEATURES or key.startswith("packed_"))
    return is_of_chat or key in _MARKERS


def model_inputs(batch: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the keyword arguments of a transformers model, for a batch of a checkpoint's recipe.

    It leaves out `id`, `row`, `valid`, `member` and kept columns, the slots that are not valid, and the padding that
    all the remaining slots have. A model needs some input, so a batch without any valid slot keeps its first, with
    every label ignored. Its loss has no meaning.

    The packed slots of a chat recipe become one sequence, in which no row sees another. A batch made with `INFERENCE`
    gives the arguments of `generate`.

    Args:
        batch: From `mmpre.torch.loader`, or the NumPy batch of `mmpre.load`. It is not changed.
    """
    if not is_for_transformers(batch):
        raise ConfigError(
            f"The batch has {', '.join(batch)}, but none of {', '.join(_INPUTS)}. `model_inputs` is for the recipes "
            "of checkpoints, hf:NAME."
        )
    if chat_arguments.is_chat(batch):
        return chat_arguments.chat_inputs(
            {key: _as_tensor(batch[key]) for key in chat_arguments.FEATURES if key in batch}
        )
    wanted = (*_ARGUMENTS, "input_values_mask")
    inputs = {key: _as_tensor(value) for key, value in batch.items() if key in wanted}
    if "valid" in batch:
        inputs = _valid_slots(inputs, torch.as_tensor(batch["valid"]))
    if "input_ids" in inputs and "fixed_length" not in batch:
        _trim(inputs, _PER_TOKEN, inputs.get("attention_mask"))
    if "input_values" in inputs:
        mask = inputs.pop("input_values_mask", inputs.get("attention_mask"))
        _trim(inputs, ("input_values", "attention_mask"), mask)
    if "input_ids" not in inputs and "labels" in inputs and not inputs["labels"].is_floating_point():
        _trim(inputs, ("labels",), inputs["labels"] != IGNORED_LABEL)
    return inputs


def _as_tensor(value: Any) -> torch.Tensor:
    tensor = value if isinstance(value, torch.Tensor) else as_tensor(value)
    return tensor.long() if tensor.dtype == torch.int32 else tensor


def _valid_slots(inputs: dict[str, torch.Tensor], valid: torch.Tensor) -> dict[str, torch.Tensor]:
    if valid.all():
        return inputs
    if valid.any():
        return {key: value[valid] for key, value in inputs.items()}
    first = {key: value[:1] for key, value in inputs.items()}
    for key, value in first.items():
        if key.endswith("_mask") or key == "spatial_shapes":  # Models divide by what these count.
            first[key] = torch.ones_like(value)
        elif key == "labels" and not value.is_floating_point():
            first[key] = torch.full_like(value, IGNORED_LABEL)
    return first


def _trim(inputs: dict[str, torch.Tensor], keys: tuple[str, ...], mask: torch.Tensor | None) -> None:
    """Cuts the columns before the first and after the last in which `mask`, [B, L], has anything."""
    if mask is None or mask.ndim != 2:
        return
    used = mask.any(0).nonzero()[:, 0].tolist() or [0]
    for key in keys:
        if key in inputs and inputs[key].shape[:2] == mask.shape:
            inputs[key] = inputs[key][:, used[0] : used[-1] + 1].contiguous()
