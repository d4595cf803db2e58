"""The score of speech recognition, as a seqio metric function."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from mmpre.errors import ConfigError

_MARKUP = re.compile(r"<\|[^|]*\|>")


def word_error_rate(targets: Sequence[str], predictions: Sequence[str]) -> dict[str, float]:
    """Returns `wer` and `cer`: the edits of words and of characters, in percent of all the targets' own.

    Case, punctuation and tokens such as `<|en|>` do not count. An empty target is not scored; with no other, it is NaN.

    Args:
        targets: What was said.
        predictions: What the model wrote, for each.
    """
    if isinstance(targets, str) or len(targets) != len(predictions):
        raise ConfigError("word_error_rate takes two lists of text, with one prediction for each target.")
    pairs = [(said, _words(text)) for said, text in zip(map(_words, targets), predictions, strict=True) if said]
    return {"wer": _rate(pairs), "cer": _rate([(" ".join(said), " ".join(written)) for said, written in pairs])}


def _words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", _MARKUP.sub(" ", text)).casefold().replace("\u2019", "").replace("'", "")
    return "".join(" " if unicodedata.category(each).startswith("P") else each for each in text).split()


def _rate(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> float:
    total = sum(len(said) for said, _ in pairs)
    return 100 * sum(_edits(*pair) for pair in pairs) / total if total else float("nan")


def _edits(said: Sequence[str], written: Sequence[str]) -> int:
    """Returns the Levenshtein distance."""
    others, places = np.array(list(written), str), np.arange(len(written) + 1)
    costs = places
    for count, token in enumerate(said, 1):
        costs = np.concatenate([[count], np.minimum(costs[1:] + 1, costs[:-1] + (others != token))])
        costs = np.minimum.accumulate(costs - places) + places  # Insertions.
    return int(costs[-1])
