"""From a batch of a chat recipe to the arguments of its model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from mmpre.core.features import IGNORED_LABEL

_PER_TOKEN = ("input_ids", "attention_mask", "labels", "mm_token_type_ids")
# For each value of `mm_token_type_ids`, the features of Qwen's patches.
_PATCHES = {1: ("pixel_values", "image_grid_thw"), 2: ("pixel_values_videos", "video_grid_thw")}
# All that `chat_inputs` reads.
FEATURES = (
    *(*_PER_TOKEN, *_PATCHES[1], *_PATCHES[2], "second_per_grid_ts", "tile_mask", "position_ids"),
    *("sequence_ids", "for_generation", "dummy_input_ids", "dummy_grid_thw", "valid"),
)

Tensors = dict[str, torch.Tensor]


def is_chat(batch: Mapping[str, Any]) -> bool:
    return "input_ids" in batch and ("tile_mask" in batch or "image_grid_thw" in batch)


def chat_inputs(batch: Tensors) -> dict[str, Any]:
    """Returns the arguments for the valid slots. The rows of packed slots all become one sequence."""
    slots = batch["valid"].nonzero()[:, 0].tolist() if "valid" in batch else list(range(len(batch["input_ids"])))
    is_packed = "sequence_ids" in batch
    inputs = _tokens(batch, slots, is_packed)
    inputs |= _tiles(batch, slots, is_packed) if "tile_mask" in batch else _patches(batch, slots)
    if "dummy_input_ids" in batch and "for_generation" not in batch:
        _add_dummies(inputs, batch)
    if "for_generation" in batch:
        inputs.pop("labels", None)
    if "tile_mask" in batch and "pixel_values" in inputs:
        tiles = inputs["pixel_values"]
        is_real = torch.ones(tiles.shape[:2], dtype=torch.int64, device=tiles.device)
        if not is_packed and len(tiles) > 1:
            is_real[...] = batch["tile_mask"][slots, : tiles.shape[1]]
        inputs["pixel_attention_mask"] = is_real[..., None, None].expand(-1, -1, *tiles.shape[-2:])
    arguments: dict[str, Any] = _as_packed(inputs) if is_packed else dict(inputs)
    if "labels" in inputs and (inputs["labels"] == IGNORED_LABEL).all():
        arguments["num_items_in_batch"] = 1  # The loss is then 0, where a mean over no tokens would be NaN.
    return arguments


def _tokens(batch: Tensors, slots: list[int], is_packed: bool) -> Tensors:
    # Unless rows are packed, the model works out their positions itself.
    keys = [key for key in (*_PER_TOKEN, *["position_ids"] * is_packed) if key in batch]
    if not slots:  # Two tokens, since the loss shifts them by one.
        tokens = {key: torch.zeros_like(batch[key][:1, ..., :2]) for key in keys}
        for key, value in (("attention_mask", 1), ("labels", IGNORED_LABEL)):
            tokens[key] += value
        return tokens
    tokens = {key: batch[key][slots] for key in keys}
    is_real = tokens["attention_mask"] != 0
    if is_packed:
        return {key: values.movedim(-1, 1)[is_real].movedim(0, -1)[None] for key, values in tokens.items()}
    used = is_real.any(0).nonzero()[:, 0].tolist()
    return {key: values[:, used[0] : used[-1] + 1].contiguous() for key, values in tokens.items()}


def _joined(values: torch.Tensor, slots: Sequence[int], counts: Sequence[int]) -> torch.Tensor:
    parts = [values[slot, :count] for slot, count in zip(slots, counts, strict=True) if count]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _tiles(batch: Tensors, slots: list[int], is_packed: bool) -> Tensors:
    tiles, counts = batch["pixel_values"], batch["tile_mask"][slots].sum(1).tolist()
    if not any(counts):
        return {}
    if is_packed:
        return {"pixel_values": _joined(tiles, slots, counts)[None]}
    tiles = tiles[:, : max(counts)]  # The model knows a padding tile by its zeros.
    return {"pixel_values": (tiles if len(slots) == len(tiles) else tiles[slots]).contiguous()}


def _patches(batch: Tensors, slots: list[int]) -> Tensors:
    inputs: Tensors = {}
    for pixels, grid in _PATCHES.values():
        grids = batch[grid][slots]
        sizes = grids.prod(-1)
        if any(counts := sizes.sum(1).tolist()):
            inputs |= {pixels: _joined(batch[pixels], slots, counts), grid: grids[sizes > 0]}
            if grid == "video_grid_thw" and "second_per_grid_ts" in batch:
                inputs["second_per_grid_ts"] = batch["second_per_grid_ts"][slots][sizes > 0]
    return inputs


def _add_dummies(inputs: Tensors, batch: Tensors) -> None:
    """Gives each call of the vision tower that would be skipped the smallest input, at the first slot's end."""
    ids = batch["dummy_input_ids"][0]
    if "tile_mask" in batch:
        if "pixel_values" not in inputs:
            inputs["pixel_values"] = torch.ones_like(batch["pixel_values"][:1, :1])
            _append(inputs, ids, 0)
        return
    for kind, (pixels, grid) in _PATCHES.items():
        if pixels not in inputs:
            inputs[grid] = batch["dummy_grid_thw"][:1]
            inputs[pixels] = torch.zeros_like(batch[pixels][0, : int(inputs[grid].prod())])
            _append(inputs, ids[kind - 1 : kind], kind)


def _append(inputs: Tensors, ids: torch.Tensor, kind: int) -> None:
    values: dict[str, Any] = {"input_ids": ids, "attention_mask": 1, "mm_token_type_ids": kind}
    values["position_ids"] = torch.arange(len(ids), device=ids.device)
    for key in (key for key in (*_PER_TOKEN, "position_ids") if key in inputs):
        columns = inputs[key].new_full((*inputs[key].shape[:-1], len(ids)), IGNORED_LABEL if key == "labels" else 0)
        if key in values:
            columns[0] = values[key]
        inputs[key] = torch.cat([inputs[key], columns], -1)


def _as_packed(inputs: Tensors) -> dict[str, Any]:
    """transformers keeps rows apart where their positions restart, but only without a mask and without a cache."""
    positions = inputs["position_ids"]
    if positions.ndim == 3:
        positions = positions.transpose(0, 1)
    in_text = positions.reshape(-1, positions.shape[-1])[0]
    starts = (in_text == 0).nonzero()[:, 0]
    edges = torch.cat([starts, starts.new_tensor([len(in_text)])]).int()
    longest = int(edges.diff().max())
    return {key: value for key, value in inputs.items() if key != "attention_mask"} | {
        "position_ids": positions.contiguous(),
        "use_cache": False,
        "cu_seq_lens_q": edges,
        "cu_seq_lens_k": edges,
        "max_length_q": longest,
        "max_length_k": longest,
    }
