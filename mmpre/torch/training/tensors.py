"""Twins of the operations that run on a model's outputs. They keep the device and pass gradients."""

from collections.abc import Sequence

import einops
import torch
from torch.nn import functional

from mmpre.errors import ConfigError, check_choice


def unpatchify(
    tokens: torch.Tensor,
    *,
    grid: Sequence[int],
    patch: int | Sequence[int],
    tubelet: int = 1,
    mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """Puts tokens back together as images or video, in the same dtype.

    Args:
        tokens: [B, L, tubelet * p * q * C]. Tokens run over time, row and column; their values over frame, row, column
            and channel.
        grid: Tokens along (height, width) for an image, or along (time, height, width) for a video.
        patch: p, or (p, q).
        tubelet: Frames in a token.
        mask: [B, all tokens] bool. If given, `tokens` holds only the true ones, in order and perhaps followed by
            padding; the others become 0.

    Returns:
        [B, C, H, W] for an image, [B, C, T, H, W] for a video.
    """
    p, q = (patch, patch) if isinstance(patch, int) else patch
    if len(grid) != 3 and (len(grid) != 2 or tubelet != 1):
        raise ConfigError(f"grid must be (time, height, width), or (height, width) with tubelet 1, not {grid}.")
    t, h, w = (1, *grid)[-3:]
    if mask is not None:
        mask = mask.to(tokens.device, torch.bool)
        if len(mask) != len(tokens) or (mask.sum(1) > tokens.shape[1]).any():
            raise ConfigError(f"The mask must hide at most {tokens.shape[1]} tokens in each of {len(tokens)} examples.")
        # Place 0 is a blank token, for the visible patches.
        tokens = functional.pad(tokens, (0, 0, 1, 0)).take_along_dim((mask.cumsum(1) * mask)[..., None], dim=1)
    if tokens.ndim != 3 or tokens.shape[1] != t * h * w or tokens.shape[2] % (tubelet * p * q):
        raise ConfigError(
            f"Tokens of shape {list(tokens.shape)} do not fill a grid {grid} of {tubelet}x{p}x{q} patches."
        )
    video = einops.rearrange(tokens, "b (t h w) (u p q c) -> b c (t u) (h p) (w q)", h=h, w=w, u=tubelet, p=p, q=q)
    return video if len(grid) == 3 else video[:, :, 0]


def unnormalize(
    pixels: torch.Tensor,
    *,
    layout: str,
    mean: float | Sequence[float] = (0.485, 0.456, 0.406),
    std: float | Sequence[float] = (0.229, 0.224, 0.225),
) -> torch.Tensor:
    """Returns `pixels * std + mean`, by default with ImageNet's constants.

    `layout` has a letter for each axis and a C for the channels, such as "BCTHW" or "HWC".
    """
    if not pixels.is_floating_point():
        raise ConfigError(f"Normalised pixels are floats, not {pixels.dtype}.")
    if len(layout) != pixels.ndim or layout.upper().count("C") != 1:
        raise ConfigError(f"Layout {layout!r} must have one C, and a letter for each axis of {list(pixels.shape)}.")
    shape = [-1 if axis == "C" else 1 for axis in layout.upper()]
    return pixels * pixels.new_tensor(std).reshape(shape) + pixels.new_tensor(mean).reshape(shape)


def sample_embedding(embedding: torch.Tensor, positions: torch.Tensor, *, mode: str = "bilinear") -> torch.Tensor:
    """Looks [B, H, W, C] up at [B, P, 2] (row, column) positions in -1..1, and returns [B, P, C].

    `mode` is "bilinear" or "nearest". -1 and 1 are the outer edges of the grid, and taps beyond them read 0.
    """
    check_choice("mode", mode, ("bilinear", "nearest"))
    if not (positions.abs() <= 1).all():
        raise ConfigError("Positions must lie in -1..1.")
    # Narrow floats cannot address a large grid.
    dtype = torch.promote_types(embedding.dtype, torch.float32)
    points = positions.to(embedding.device, dtype).flip(-1)[:, None]
    found = functional.grid_sample(embedding.to(dtype).permute(0, 3, 1, 2), points, mode, align_corners=False)
    return found[:, :, 0].transpose(1, 2).to(embedding.dtype)


def interpolate_pos_encoding(table: torch.Tensor, *, old_grid: Sequence[int], grid: Sequence[int]) -> torch.Tensor:
    """Resamples a position table [B, F * h * w, C] from one (h, w) grid to another, bicubically, frame by frame."""
    h, w = old_grid
    if table.ndim != 3 or table.shape[1] % (h * w):
        raise ConfigError(f"A table of shape {list(table.shape)} does not hold whole frames of {h}x{w} positions.")
    if tuple(grid) == (h, w):
        return table
    frames = einops.rearrange(table, "b (f h w) c -> (b f) c h w", h=h, w=w)
    frames = functional.interpolate(frames, tuple(grid), mode="bicubic", align_corners=False)
    return einops.rearrange(frames, "(b f) c h w -> b (f h w) c", b=len(table))
