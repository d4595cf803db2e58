"""Videos to patch tokens and back, and the targets of masked modelling.

Tokens run over time, row and column (fastest). Within a token, values run over frame, row, column and channel.
"""

from collections.abc import Sequence
from typing import Any

import einops
import numpy as np
import tensorflow as tf

from mmpre.core import buffers
from mmpre.core.kernels import kernel
from mmpre.errors import ConfigError
from mmpre.ops.image.geometry import height_and_width

Patch = int | Sequence[int]

_EPSILON = 1e-6
_CHUNK_VALUES = 96 * 1024  # Standardising reads its values five times, so it works on as many as stay in the cache.


def token_grid(shape: Sequence[int], *, tubelet: int, patch: Patch) -> tuple[int, int, int]:
    """Returns the tokens along time, height and width of a clip of shape (T, H, W), which must divide evenly."""
    sides = (tubelet, *height_and_width(patch, "patch"))
    if min(sides) < 1 or any(length % side for length, side in zip(shape, sides, strict=True)):
        raise ConfigError(
            f"{shape[0]} frames of {shape[1]}x{shape[2]} pixels do not divide into tubelets of {tubelet} frames and "
            f"patches of {sides[1]}x{sides[2]} pixels. Change the frame count, crop size, tubelet or patch."
        )
    return shape[0] // sides[0], shape[1] // sides[1], shape[2] // sides[2]


def patchify(video: Any, *, tubelet: int, patch: Patch) -> tf.Tensor:
    """Cuts [B, C, T, H, W] into tokens [B, L, tubelet * p * q * C] of the same dtype. `patch` is p, or (p, q)."""
    video = tf.convert_to_tensor(video)
    token_grid(video.shape[2:], tubelet=tubelet, patch=patch)
    p, q = height_and_width(patch, "patch")
    return einops.rearrange(video, "b c (t u) (h p) (w q) -> b (t h w) (u p q c)", u=tubelet, p=p, q=q)


def unpatchify(tokens: Any, *, grid: Sequence[int], patch: Patch, tubelet: int = 1, mask: Any = None) -> tf.Tensor:
    """Inverts `patchify`.

    Args:
        tokens: [B, L, tubelet * p * q * C], any dtype.
        grid: Tokens along (time, height, width), or along (height, width) of an image.
        patch: p, or (p, q).
        tubelet: Frames per token; 1 for an image.
        mask: [B, L] bool. With it, `tokens` holds only the hidden (true) tokens in order, perhaps followed by padding,
            and visible patches become 0.

    Returns:
        [B, C, T, H, W], or [B, C, H, W] for an image's grid.
    """
    if len(grid) != 3 and (len(grid), tubelet) != (2, 1):
        raise ConfigError(f"The grid is (time, height, width), or (height, width) with tubelet 1; got {tuple(grid)}.")
    tokens = tf.convert_to_tensor(tokens)
    if mask is not None:
        hidden = tf.cast(tf.cast(mask, tf.bool), tf.int32)
        zero_first = tf.pad(tokens, [[0, 0], [1, 0], [0, 0]])
        tokens = tf.gather(zero_first, tf.cumsum(hidden, axis=1) * hidden, batch_dims=1)
    t, h, w = (1, *grid)[-3:]
    p, q = height_and_width(patch, "patch")
    pattern = "b (t h w) (u p q c) -> b c (t u) (h p) (w q)"
    video = einops.rearrange(tokens, pattern, t=t, h=h, w=w, u=tubelet, p=p, q=q)
    return video if len(grid) == 3 else video[:, :, 0]


def patch_targets(frames: Any, mask: Any, *, length: int, tubelet: int, patch: Patch, standardize: bool) -> tf.Tensor:
    """Returns the pixels of the hidden tokens, in order.

    Args:
        frames: [T, H, W, C], not normalised: uint8, or floats in [0, 1].
        mask: [L] bool, true where a token is hidden.
        length: Rows to return, at least as many as there are hidden tokens. The rest are zeros.
        tubelet: Frames per token.
        patch: p, or (p, q).
        standardize: Turn each channel of each token into (x - mean) / (std + 1e-6), where std has the divisor n - 1.

    Returns:
        float32 [length, tubelet * p * q * C]; in [0, 1] unless standardised.
    """
    frames = tf.convert_to_tensor(frames)
    token_grid(frames.shape[:3], tubelet=tubelet, patch=patch)
    p, q = height_and_width(patch, "patch")
    if standardize and tubelet * p * q == 1:
        raise ConfigError("A token of one pixel has no deviation to standardise by. Use a larger patch.")
    returns = tf.TensorSpec([length, tubelet * p * q * frames.shape[3]], tf.float32)
    return _patch_targets(frames, mask, np.array([length, tubelet, p, q]), standardize, returns=returns)


@kernel("patch_targets")
def _patch_targets(frames: np.ndarray, mask: np.ndarray, sizes: np.ndarray, standardize: bool) -> np.ndarray:
    length, tubelet, p, q = sizes.tolist()
    t, h, w = token_grid(frames.shape[:3], tubelet=tubelet, patch=(p, q))
    channels = frames.shape[3]
    white = 255 if frames.dtype == np.uint8 else 1
    cells = frames.reshape(t, tubelet, h, p, w, q * channels).transpose(0, 2, 4, 1, 3, 5)
    hidden = np.nonzero(mask.reshape(t, h, w))
    count = len(hidden[0])
    if count > length:
        raise ConfigError(f"The mask hides {count} tokens, but there is room for only {length} targets.")
    targets = buffers.empty((length, tubelet * p, q * channels), np.float32)
    targets[count:] = 0
    step = max(1, _CHUNK_VALUES // (tubelet * p * q * channels))
    for start in range(0, count, step):
        span = slice(start, min(start + step, count))
        chunk = targets[span]
        chunk[...] = cells[tuple(index[span] for index in hidden)].reshape(chunk.shape)
        if standardize:
            _standardize(chunk, channels, _EPSILON * white)
        else:
            chunk /= white
    return targets.reshape(length, tubelet * p * q * channels)


def _standardize(tokens: np.ndarray, channels: int, epsilon: float) -> None:
    """Standardises float32 [n, rows, columns * channels] in place. Whole rows keep NumPy's inner loops long."""
    count, rows, width = tokens.shape
    columns = width // channels

    def per_channel(column_sums: np.ndarray) -> np.ndarray:
        return np.tile(np.einsum("nqc->nc", column_sums.reshape(count, columns, channels)), columns)[:, None]

    tokens -= per_channel(np.einsum("nij->nj", tokens)) / (rows * columns)
    variance = per_channel(np.einsum("nij,nij->nj", tokens, tokens)) / (rows * columns - 1)
    tokens *= 1 / (np.sqrt(variance) + epsilon)
