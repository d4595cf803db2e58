"""Bicubic resampling as PyTorch does it: Keys' kernel with a = -0.75, repeated edges and no antialiasing."""

import numpy as np

_A = -0.75


def weighted_taps(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the four pixels that each of n positions draws on, which may lie outside, and their weights: [n, 4]."""
    taps = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - positions[:, None])
    return taps, np.where(x <= 1, ((_A + 2) * x - (_A + 3)) * x * x + 1, _A * (((x - 5) * x + 8) * x - 4))


def resampling_matrix(old: int, new: int, *, align_corners: bool = False) -> np.ndarray:
    """Returns float64 [new, old], which resamples an axis of `old` values to `new` when multiplied with it."""
    positions = np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
    taps, weights = weighted_taps(positions)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
