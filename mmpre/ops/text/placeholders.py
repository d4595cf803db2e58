"""Media stand in a text as single tokens while it is tokenized, and get their full length afterwards."""

from collections.abc import Sequence

import numpy as np


def widen_placeholders(
    places: np.ndarray, widths: Sequence[int], *sequences: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Repeats the entry at each of the ascending `places` to its width, in each of `sequences`, all [T].

    Returns:
        Where each widened run starts, and the new sequences.
    """
    repeats = np.ones(len(sequences[0]), np.int64)
    repeats[places] = widths
    return (repeats.cumsum() - repeats)[places], [np.repeat(values, repeats) for values in sequences]
