"""mmpre's side of `tools/parity`."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np

import mmpre
from mmpre import startup

startup.import_tensorflow()

from mmpre.jobs.check.parity import Difference, difference  # noqa: E402
from mmpre.pipeline.members import select  # noqa: E402


def compare(folder: Path) -> bool:
    """Prints the worst row of each of a case's features, and returns whether all are within their tolerances."""
    case = json.loads((folder / "case.json").read_text())
    recipe, bindings = case["recipe"], case["bindings"]
    features = select(recipe, "validation", bindings=bindings).recipes[""].features
    found: dict[str, list[tuple[Difference, str]]] = {}
    rows = 0
    for batch in mmpre.load(recipe, "validation", manifest=folder / "rows.jsonl", batch_size=1, bindings=bindings):
        rows += 1
        with np.load(folder / f"{batch['row'][0]}.npz") as expected:
            for key, theirs in expected.items():
                each = difference(key, batch[key][0] if key in batch else None, theirs, features.get(key))
                found.setdefault(key, []).append((each, batch["id"][0]))
    ok = bool(found) and rows == len(list(folder.glob("*.npz"))) and all(x.ok for own in found.values() for x, _ in own)
    print(f"{'ok  ' if ok else 'FAIL'} {case['name']}, {rows} rows")
    for key, own in found.items():
        worst, name = max(own, key=lambda pair: (not pair[0].ok, pair[0].mean or 0, pair[0].largest))
        size = f"largest {max(each.largest for each, _ in own):.3g}"
        size += "" if worst.mean is None else f" levels, worst mean {worst.mean:.3f}"
        print(f"       {key}: {worst.note or size}{'' if worst.ok else f' in {name}'}", flush=True)
    return ok


def main(mode: str, *arguments: str) -> int:
    if mode == "weights":
        modules = (importlib.import_module(f"tools.parity_checks.{name}") for name in arguments[1:])
        results = [module.check(Path(arguments[0])) for module in modules]
    else:
        results = [compare(Path(folder)) for folder in arguments]
    print(f"{sum(results)} of {len(results)} agree with transformers.")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
