"""A recipe that needs no media, for tests of the pipeline itself. An example shows its row and its random draws."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import mmpre
from mmpre.core import seeds

RECIPE = """
recipe.source = @read_clips
recipe.plan = [@toy_draw]
recipe.decode = @toy_decode
recipe.outputs = ["draw", "large"]
"""


@mmpre.step("plan")
def toy_draw(example, *, seed, scale=1.0, key="draw"):
    return {**example, key: seeds.uniform(seed) * scale}


@mmpre.step("decode")
def toy_decode(example):
    example = mmpre.reject(
        example, tf.strings.regex_full_match(example["id"], "bad.*"), "it is row {}.", example["row"]
    )
    return {**example, "large": tf.fill([20_000], tf.cast(example["row"], tf.int32) + 1)}


@mmpre.host_step("tensor", outputs={"draw": None})
def toy_shake(example, *, rng, most=1.0):
    return {"draw": example["draw"] + rng.uniform(0, most)}


def write_recipe(folder: Path, extra: str = "") -> Path:
    path = folder / "toy.gin"
    path.write_text(RECIPE + extra)
    return path


def write_manifest(folder: Path, rows: int, *, bad=(), name="toy.csv") -> Path:
    path = folder / name
    path.write_text("path\n" + "".join(f"{'bad' if row in bad else 'good'}{row}.mp4\n" for row in range(rows)))
    return path


def load(folder: Path, rows: int, split="train", *, bad=(), **options):
    return mmpre.load(write_recipe(folder), split, manifest=write_manifest(folder, rows, bad=bad), **options)


def valid_examples(batches):
    """Returns (row, draw) of each valid slot, in order."""
    return [
        (int(row), float(draw))
        for batch in batches
        for row, draw in zip(batch["row"][batch["valid"]], batch["draw"][batch["valid"]], strict=True)
    ]


def joined(streams):
    """Yields the global batches that the ranks' streams make together."""
    for batches in zip(*streams, strict=True):
        yield {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
