"""The recipes that have a name, found without TensorFlow."""

from pathlib import Path

import mmpre.recipes

FOLDER = Path(mmpre.recipes.__file__).parent


def built_in() -> dict[str, Path]:
    """Returns each built-in recipe's gin file, by name."""
    return {path.stem: path for path in sorted(FOLDER.glob("*.gin"))}


def summary(path: Path) -> str:
    """Returns the comment that a recipe's file starts with."""
    first = path.read_text(encoding="utf-8-sig").partition("\n")[0]
    return first.removeprefix("#").strip() if first.startswith("#") else ""
