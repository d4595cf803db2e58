"""Checks that the peer makes what mmpre makes, so that their times can be compared."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tools.bench.recipes import draws, inputs
from tools.bench.recipes.cases import BATCH_SIZE, Entrant
from tools.bench.recipes.preparing import Bench

# The most that floats may differ on average. A grey level is 0.008 to 0.017 once normalised. The two sides have
# different builds of FFmpeg and round their resizes differently; a wrong frame or a crop one pixel off is far above it.
_MEAN_ERROR = 0.02
_OFFSETS = ((-2.0, 2.0), (-0.6, 1.0), (0.4, 0.52), (1.0, 1.0))


def compare(ours: Mapping[str, np.ndarray], peers: Mapping[str, np.ndarray], *, values: bool) -> dict[str, Any]:
    """Compares each of the peer's features: its shape and dtype, and with `values` its content."""
    figures: dict[str, Any] = {}
    for key, theirs in peers.items():
        own = ours.get(key)
        form = f"{theirs.dtype}{list(theirs.shape)}"
        if own is None or (own.dtype, own.shape) != (theirs.dtype, theirs.shape):
            found = "nothing" if own is None else f"{own.dtype}{list(own.shape)}"
            figures[key] = {"form": f"{form}, but mmpre has {found}", "matches": False}
        elif values:
            error = float(np.mean([np.abs(a.astype(np.float64) - b).mean() for a, b in zip(own, theirs, strict=True)]))
            allowed = _MEAN_ERROR if own.dtype.kind == "f" else 0
            figures[key] = {"form": form, "mean_error": error, "matches": error <= allowed}
        else:
            figures[key] = {"form": form, "matches": True}
    return figures


def verify(bench: Bench, recipe: str, split: str, clips: str) -> dict[str, Any]:
    """Compares one batch. Where training draws at random, only its form is compared, and validation's values."""
    job = bench.job(Entrant(recipe, split, "mmpre", clips))
    random = split == "train" and recipe in ("av_sync", "ssv2")
    if (recipe, split) == ("av_sync", "validation"):
        rows = draws.read_rows(job)[:BATCH_SIZE]
        rows = [{**row, "offset_sec": o, "vstart_sec": v} for row, (o, v) in zip(rows, _OFFSETS, strict=True)]
        job = dataclasses.replace(job, manifest=inputs.write_rows(bench.work / "offsets.jsonl", rows))
    with bench.fork("mmpre") as ours, bench.fork("peer") as peer:
        figures = compare(ours.call("first_batch", job), peer.call("first_batch", job), values=not random)
    figures = {f"{split} {key}": value for key, value in figures.items()}
    return figures | verify(bench, recipe, "validation", clips) if random else figures
