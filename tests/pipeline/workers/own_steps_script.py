"""A user's script, with a source, a host step and a step that has a built-in's name. It needs a process of its own."""

import json
import sys
from pathlib import Path

import mmpre

RECIPE = """
recipe.source = @count_rows
recipe.decode = @add_noise
recipe.tensor = [@flip_frames]
recipe.outputs = ["value", "noise"]
"""


@mmpre.source
def count_rows(manifest):
    return [{"value": float(value)} for value in range(int(Path(manifest).read_text()))]


@mmpre.host_step("decode", outputs={"noise": ((), "float32")})
def add_noise(example, *, rng):
    if example["value"] == 3:
        raise mmpre.DataError("it is three.")
    return {"noise": rng.random()}


@mmpre.step("tensor")
def flip_frames(example):
    return {**example, "value": -example["value"]}


def plain(batch):
    return {key: value if isinstance(value, list) else value.tolist() for key, value in batch.items()}


def read(stream):
    with stream:
        seen = [[plain(batch), stream.state(), stream.skipped] for batch in stream]
        stream.seek(seen[3][1])
        found = {"whole": seen, "resumed": [plain(batch) for batch in stream], "again": plain(next(iter(stream)))}
        return found | {"for jax": [batch["noise"].tolist() for batch in stream.as_dataset_iterator()]}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "own.gin").write_text(RECIPE)
    (folder / "count.txt").write_text("6")
    options = {"manifest": folder / "count.txt", "batch_size": 2, "seed": 5}
    results = {count: read(mmpre.load(folder / "own.gin", epochs=2, workers=count, **options)) for count in (0, 2)}
    results["imported torch"] = "torch" in sys.modules
    with mmpre.torch.loader(folder / "own.gin", **options) as loader:
        results["loader"] = [plain(batch) for batch in loader]
    print(json.dumps(results))
