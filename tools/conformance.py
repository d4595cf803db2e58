"""Runs a folder of reference cases through mmpre's own operations.

    python tools/conformance.py FOLDER [--only TEXT]

FOLDER holds `cases.json` and the `.npz` files that it names. `tools/reference/<family>.py` maps each of a family's
operations onto the product and compares; the arithmetic is all the product's.
"""

import argparse
import collections
import importlib
import json
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from mmpre.startup import import_tensorflow
from tools import reference
from tools.reference import Case, Skipped


def read_cases(folder: Path) -> list[Case]:
    """Returns the cases of a reference folder."""
    document = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    return [Case(fields, folder) for fields in document["cases"]]


def find_family(folder: Path, cases: list[Case]) -> ModuleType:
    """Returns the module of the family that the folder is named after, or else the one that knows most of its cases."""
    import_tensorflow()
    names = [module.name for module in pkgutil.iter_modules(reference.__path__) if not module.name.startswith("_")]
    names = [folder.resolve().name] if folder.resolve().name in names else names
    families = [importlib.import_module(f"{reference.__name__}.{name}") for name in names]
    return max(families, key=lambda family: sum(case.operation in family.OPERATIONS for case in cases))


def run(folder: Path, only: str = "") -> Iterator[tuple[str, str, str]]:
    """Yields each case's name, its outcome ("passed", "failed" or "skipped") and the reason."""
    cases = read_cases(folder)
    operations: dict[str, Any] = find_family(folder, cases).OPERATIONS
    for case in cases:
        if only not in case.name:
            continue
        if case.operation not in operations:
            yield case.name, "failed", f"unknown operation {case.operation!r}"
            continue
        try:
            operations[case.operation](case)
        except Skipped as reason:
            yield case.name, "skipped", str(reason)
        except Exception as error:
            yield case.name, "failed", f"{type(error).__name__}: {error}"
        else:
            yield case.name, "passed", ""


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="run only the cases whose name holds this text")
    options = parser.parse_args(arguments)
    if not (options.folder / "cases.json").is_file():
        parser.error(f"{options.folder} holds no cases.json")
    counts: collections.Counter[str] = collections.Counter()
    for name, outcome, reason in run(options.folder, options.only):
        counts[outcome] += 1
        if outcome != "passed":
            print(f"{outcome.upper()} {name}: {reason}")
    if counts["skipped"]:
        print(f"Skipped: {counts['skipped']}")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] or not counts["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
