"""`mmpre check --parity`: compares a checkpoint's recipe with the installed transformers, on a few of the rows."""

import collections
import dataclasses
import importlib.metadata
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from mmpre.checkpoints import hub, processors
from mmpre.checkpoints.checkpoint import Checkpoint
from mmpre.core.features import IGNORED_LABEL, FeatureInfo
from mmpre.errors import ConfigError, DataError, Error
from mmpre.jobs.requests import Request
from mmpre.pipeline import feed
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.order import Slots

_ROWS = 8
_MAX_MEAN_LEVELS = 1.0
_MAX_FLOAT_DIFFERENCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Difference:
    """How far one feature of one row is from the processor's.

    Attributes:
        largest: The largest absolute difference; for pixels, in levels of 255. It is infinite if the shapes differ.
        mean: The mean one, for pixels, which are judged by it.
        ok: Whether it is within the tolerance.
        note: What is wrong, if the values cannot be compared.
        line: The row's line in the manifest.
    """

    largest: float
    mean: float | None
    ok: bool
    note: str = ""
    line: int = 0


@dataclasses.dataclass(frozen=True)
class Parity:
    """The worst row of each feature, among `rows` rows."""

    rows: int
    features: dict[str, Difference]

    @property
    def ok(self) -> bool:
        return all(each.ok for each in self.features.values())

    def as_json(self) -> dict[str, Any]:
        features = {
            key: dataclasses.asdict(each) | {"largest": each.largest if math.isfinite(each.largest) else None}
            for key, each in self.features.items()
        }
        version = importlib.metadata.version("transformers")
        return {"ok": self.ok, "transformers": version, "rows": self.rows, "features": features}

    def as_text(self) -> Iterator[str]:
        rows = f"{self.rows} row{'s' * (self.rows != 1)}"
        yield f"Parity with transformers {self.as_json()['transformers']}, on {rows}, as in evaluation:"
        for key, each in self.features.items():
            levels = "" if each.mean is None else f" levels of 255, mean {each.mean:.3g}"
            verdict = "ok" if each.ok else f"DIFFERS on line {each.line}"
            yield f"  {key:<22}{each.note or f'largest difference {each.largest:.3g}{levels}'}: {verdict}"
        if not self.ok:
            yield "The batches are not what this processor makes. Look for a binding of yours that changes them."


def checkpoint_of(request: Request) -> Checkpoint:
    """Returns the checkpoint that a recipe was made from."""
    name = Config((), [request.config]).macro(processors.MACRO)
    if not hub.is_checkpoint(name):
        raise ConfigError(f"--parity needs a checkpoint to compare with, and {request.task} has none. Use hf:NAME.")
    return Checkpoint(name)


def compare(request: Request, checkpoint: Checkpoint, bad_lines: Collection[int] = ()) -> Parity:
    """Runs the evaluation steps and the installed processor on good rows from all over the split."""
    rows = request.member.rows
    recipe = Recipe.resolve(Config((), [request.config]), "test" if request.split == "test" else "validation")
    recipe = dataclasses.replace(recipe, outputs=(*recipe.outputs, "*_frames", "*_plan"))  # Which frames it took.
    good = np.flatnonzero(~np.isin(rows.lines, list(bad_lines)))
    chosen = good[np.linspace(0, len(good) - 1, min(_ROWS, len(good))).astype(int)]
    found = collections.defaultdict(list)
    examples = [each for each in _examples(feed.Member(rows, recipe), chosen, request.seed) if not each["error"]]
    if not examples:
        raise DataError("--parity has no good row to compare. Run the check with --deep, and fix what it lists.")
    importlib.import_module("transformers")  # It makes the log handler that `quiet` holds back.
    try:
        with hub.quiet():
            reference = processors.processor_for(checkpoint).reference(checkpoint)
            for example in examples:
                number, files = int(example["row"]), collections.defaultdict(list)
                for column, path in rows.files(number):
                    files[column].append(path)
                row = processors.ParityRow(rows.cells(number), dict(files), example, recipe.config.macro)
                for key, theirs in reference(row).items():
                    each = difference(key, example.get(key), np.asarray(theirs), recipe.features.get(key))
                    found[key].append(dataclasses.replace(each, line=int(rows.lines[number])))
    except Error:
        raise
    except (ImportError, ValueError, OSError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ConfigError(
            f"The installed transformers cannot run the processor of {checkpoint.name}: {cause}"
        ) from error
    if not found:
        raise DataError("--parity chose no row that the processor can take. Run it on a manifest of ordinary rows.")
    compared = {each.line for own in found.values() for each in own}
    return Parity(len(compared), {key: max(each, key=_badness) for key, each in found.items()})


def difference(key: str, ours: np.ndarray | None, theirs: np.ndarray, info: FeatureInfo | None) -> Difference:
    """Compares one feature. Ours may go on beyond theirs, with nothing but padding."""
    if ours is None:
        return Difference(math.inf, None, False, "the recipe does not give it")
    ours = np.asarray(ours)
    shapes = Difference(math.inf, None, False, f"shape {list(ours.shape)}, but the processor's is {list(theirs.shape)}")
    if ours.ndim != theirs.ndim or any(np.less(ours.shape, theirs.shape)):
        return shapes
    shared = tuple(map(slice, theirs.shape))
    if ours.shape != theirs.shape:
        beyond = np.ones(ours.shape, bool)
        beyond[shared] = False
        padding = 0 if key.endswith("_mask") else IGNORED_LABEL if key == "labels" else ours.flat[-1]
        if info is None or info.modality not in ("image", "video"):
            if (ours[beyond] != padding).any():
                return shapes
        elif ours.any(where=beyond) and len(np.unique(ours[beyond])) > 3:
            return shapes  # Padding is zeros, or else has a value for each channel.
    gaps = np.abs(ours[shared].astype(np.float64) - theirs) if theirs.size else np.zeros(1)
    if info is not None and info.modality in ("image", "video"):
        levels = gaps * 255 * float(np.mean(1 if info.std is None else info.std))
        return Difference(float(levels.max()), float(levels.mean()), bool(levels.mean() <= _MAX_MEAN_LEVELS))
    allowed = _MAX_FLOAT_DIFFERENCE if theirs.dtype.kind == "f" else 0
    return Difference(float(gaps.max()), None, bool(gaps.max() <= allowed))


def _badness(each: Difference) -> tuple[bool, float]:
    return not each.ok, each.largest


def _examples(member: feed.Member, numbers: np.ndarray, seed: int) -> Iterator[dict[str, Any]]:
    def columns(places: range) -> feed.Columns:
        slots = np.arange(places.start, places.stop)
        return member.columns(Slots(slots, 0 * slots, numbers[slots], 0 * slots), seed)

    examples = member.program(feed.by_chunks(columns, range(len(numbers)), 1), 1)
    return member.program.finish(examples, 1).as_numpy_iterator()
