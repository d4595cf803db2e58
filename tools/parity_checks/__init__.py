"""Holds mmpre's recipes for checkpoints against transformers' own processors, on real files.

transformers runs in the peer's environment, with torchvision and its own decoders. mmpre runs in a second process, in
the project's environment, and its evaluation examples are compared there as `mmpre check --parity` compares them.

Each module of this package that has `cases(folder, media)` yields `Case`s. `folder` is for the checkpoints and files
that it makes, and `media` holds the real ones. It may not import mmpre.

A module whose name ends in `_weights` instead has `check(media)`, which runs real models in the project's environment,
prints what it finds, and returns whether all was well.
"""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Case:
    """One checkpoint on some rows.

    Attributes:
        name: For the report, and for `--only`.
        recipe: "hf:NAME" or "hf:FOLDER".
        rows: The manifest, as JSON objects with absolute paths.
        expected: Returns transformers' features for a row, laid out as one slot. Padding at the end may be left out.
        bindings: For mmpre.
    """

    name: str
    recipe: str
    rows: Sequence[Mapping[str, Any]]
    expected: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    bindings: Sequence[str] = ()


def write_checkpoint(folder: Path, **files: Mapping[str, Any]) -> Path:
    """Writes each keyword's object as the JSON file of that name, and returns the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in files.items():
        (folder / f"{name}.json").write_text(json.dumps(values))
    return folder
