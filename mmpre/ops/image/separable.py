"""Resampling one axis at a time by a matrix of weights, for filters that `resizing` lacks or runs too slowly.

A filter gives its taps: the source pixels that each of n results draws on, and their weights, both [n, taps].
"""

import numpy as np

_KEYS_A = -0.75


class Weights:
    """A filter as a sparse float32 matrix. It adds a result's taps in their order, so results do not vary by a bit.

    Args:
        pixels: The taps' pixels.
        values: Their weights.
        side: The source's length.
        border: Whether taps outside the source read a further row, which the caller puts last. If not, they weigh 0.

    Attributes:
        sources: The part of the source that the taps reach.
        length: The number of results.
    """

    def __init__(self, pixels: np.ndarray, values: np.ndarray, side: int, *, border: bool = False) -> None:
        import scipy.sparse

        used = np.flatnonzero(values)
        starts = used.searchsorted(np.arange(0, values.size + 1, values.shape[1])).astype(np.int32)
        pixels = pixels.take(used).astype(np.int32)
        first, last = (min(max(int(end), 0), side - 1) for end in (pixels.min(initial=side), pixels.max(initial=0)))
        self.sources, self.length = slice(first, max(first, last) + 1), len(values)
        count = self.sources.stop - first
        pixels -= first
        if border:
            pixels[(pixels < 0) | (pixels >= count)] = count
        entries = values.take(used).astype(np.float32, copy=False), pixels, starts
        self._matrix = scipy.sparse.csr_array(entries, (self.length, count + border))

    def apply(self, source: np.ndarray) -> np.ndarray:
        """Resamples axis 0 of C-contiguous float32 `image[sources]`, without the GIL. It is fast for long rows."""
        return (self._matrix @ source.reshape(len(source), -1)).reshape(-1, *source.shape[1:])


def triangle_taps(old: int, new: int, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """TensorFlow's antialiased bilinear filter from `old` to `new` pixels, in float32, for `count` from `first` on."""
    step = 1 / (np.float32(new) / np.float32(old))
    radius = max(step, np.float32(1))
    centres = (np.arange(first, first + count, dtype=np.float32) + 0.5) * step
    # NumPy is only fast with the long axis last, so the taps come first until the end.
    pixels = np.ceil(centres - radius - 0.5) + np.arange(2 * int(np.ceil(radius)) + 1, dtype=np.float32)[:, None]
    values = np.maximum(1 - np.abs((pixels + 0.5 - centres) * (1 / radius)), 0) * ((pixels >= 0) & (pixels < old))
    values = np.ascontiguousarray(values.T)
    return pixels.T, values / values.sum(axis=1, keepdims=True)


def cubic_taps(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """PyTorch's and OpenCV's bicubic filter, Keys' without antialiasing, at n positions. Taps may lie outside."""
    pixels = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    x, a = np.abs(pixels - positions[:, None]), _KEYS_A
    return pixels, np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


def cubic_matrix(old: int, new: int, *, align_corners: bool = False) -> np.ndarray:
    """Returns float64 [new, old], which resizes an axis as PyTorch's bicubic does, repeating the edges."""
    positions = np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
    pixels, values = cubic_taps(positions)
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], pixels.clip(0, old - 1)), values)
    return matrix
