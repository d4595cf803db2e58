"""Chooses which examples share a sequence, under a budget of tokens and one of crops. Plain Python, for kernels."""

from collections.abc import Sequence

Sizes = Sequence[Sequence[int]]


def choose_bins(sizes: Sizes, *, max_tokens: int, max_crops: int, max_examples: int) -> list[list[int]]:
    """Returns each bin's example numbers. Every example is in exactly one bin.

    A sequence holds only a few images, and then neither of two known methods always wins: best fit does better on mixed
    lengths, and filling one bin at a time on nearly equal ones. Both are cheap, so both are tried.

    Args:
        sizes: Each example's (tokens, crops), which fit an empty bin.
        max_tokens: The tokens in a bin.
        max_crops: The crops in a bin.
        max_examples: The most examples in a bin.
    """
    longest_first = sorted(range(len(sizes)), key=lambda example: -sizes[example][0])
    bins = min(
        (method(longest_first, sizes, max_tokens, max_crops, max_examples) for method in (_best_fit, _fill_each)),
        key=len,
    )
    # By their first examples' places in the shuffled window, so that the stream does not run from long to short.
    return sorted(bins)


def _best_fit(order: list[int], sizes: Sizes, max_tokens: int, max_crops: int, max_examples: int) -> list[list[int]]:
    """Puts each example into the fullest bin that takes it."""
    bins: list[list[int]] = []
    free: list[tuple[int, int]] = []
    for example in order:
        tokens, crops = sizes[example]
        fitting = [
            n for n, left in enumerate(free) if tokens <= left[0] and crops <= left[1] and len(bins[n]) < max_examples
        ]
        best = min(fitting, key=free.__getitem__, default=len(bins))
        if not fitting:
            bins.append([])
            free.append((max_tokens, max_crops))
        bins[best].append(example)
        free[best] = free[best][0] - tokens, free[best][1] - crops
    return bins


def _fill_each(order: list[int], sizes: Sizes, max_tokens: int, max_crops: int, max_examples: int) -> list[list[int]]:
    """Starts each bin from the longest example left, and completes it with those that fill it best."""
    bins = []
    while order:
        first, *others = order
        tokens, crops = sizes[first]
        chosen = _fullest_subset([sizes[other] for other in others], max_tokens - tokens, max_crops - crops)[
            : max_examples - 1
        ]
        bins.append([first, *(others[index] for index in chosen)])
        order = [other for index, other in enumerate(others) if index not in chosen]
    return bins


def _fullest_subset(sizes: Sizes, max_tokens: int, max_crops: int) -> list[int]:
    """Returns the ascending indices of the sizes with the most tokens within both budgets, early ones preferred."""
    # Bit t of sums[c] says that some subset of the examples so far has t tokens and at most c crops.
    sums, within_limit = [1] * (max_crops + 1), (2 << max_tokens) - 1
    history = []
    for index, (tokens, crops) in enumerate(sizes):
        if sums[max_crops] >> max_tokens:
            break
        if tokens <= max_tokens and crops <= max_crops:
            history.append((index, sums))
            sums = sums[:crops] + [
                (sums[c] | sums[c - crops] << tokens) & within_limit for c in range(crops, max_crops + 1)
            ]
    chosen, total = [], sums[max_crops].bit_length() - 1
    for index, before in reversed(history):
        if not before[max_crops] >> total & 1:
            chosen.append(index)
            total, max_crops = total - sizes[index][0], max_crops - sizes[index][1]
    return chosen[::-1]
