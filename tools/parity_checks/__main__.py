"""The peer's side of `tools/parity`: writes each case's rows and transformers' features, and has mmpre compared."""

import argparse
import importlib
import json
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tools import parity_checks
from tools.parity_checks import Case


def write(case: Case, folder: Path) -> None:
    folder.mkdir()
    (folder / "case.json").write_text(json.dumps({"name": case.name, "recipe": case.recipe, "bindings": case.bindings}))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in case.rows))
    for number, row in enumerate(case.rows):
        features = {key: np.asarray(value) for key, value in case.expected(row).items()}
        np.savez(folder / f"{number}.npz", allow_pickle=False, **features)


def main() -> int:
    parser = argparse.ArgumentParser("tools/parity", description=parity_checks.__doc__.partition("\n")[0])
    parser.add_argument("media", type=Path, help="a folder of real files, in images/, coco/, video/ and audio/")
    parser.add_argument("--only", default="", help="MODULE, or MODULE:WORD for its cases with that word in their name")
    parser.add_argument("--weights", action="store_true", help="download real models, and compare their results")
    parser.add_argument("--python", required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    media, (family, _, word) = options.media.resolve(), options.only.partition(":")
    names = [each.name for each in pkgutil.iter_modules(parity_checks.__path__) if each.name.startswith(family)]
    names = [
        name for name in names if name not in ("__main__", "ours") and name.endswith("_weights") == options.weights
    ]
    ours = [options.python, "-m", "tools.parity_checks.ours"]
    if options.weights:
        return subprocess.call([*ours, "weights", str(media), *names])
    with tempfile.TemporaryDirectory() as scratch:
        folders: list[Path] = []
        for name in names:
            Path(scratch, name).mkdir()
            module = importlib.import_module(f"tools.parity_checks.{name}")
            for case in module.cases(Path(scratch, name), media) if hasattr(module, "cases") else ():
                if word in case.name:
                    folders.append(Path(scratch, str(len(folders))))
                    write(case, folders[-1])
        return subprocess.call([*ours, "cases", *map(str, folders)])


sys.exit(main())
