"""The seqio metric of Tasks whose score is the model's own, such as a log-likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def mean_score(targets: Sequence[Any], scores: Any) -> dict[str, float]:
    """Returns the mean of what `score_fn` gives each example."""
    return {"mean_score": float(np.mean(np.asarray(scores, np.float64)))}
