"""A recipe for one split: its gin file resolved into a source and steps. `program.py` traces those."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from mmpre import storage
from mmpre.core.features import Features, openings
from mmpre.core.packers import Packer
from mmpre.core.steps import BIND, STAGES, Step, configurable
from mmpre.errors import ConfigError
from mmpre.pipeline import kept_columns
from mmpre.pipeline.bad_rows import Tolerance
from mmpre.pipeline.building import fingerprints
from mmpre.pipeline.building.config import Config
from mmpre.pipeline.building.fingerprints import Fingerprint
from mmpre.sources.derived.weights import Weighting
from mmpre.sources.derived.windows import Windows
from mmpre.sources.keep import keeping
from mmpre.sources.rows import Rows, canonical_split

Preprocessor = Callable[[tf.data.Dataset], tf.data.Dataset]


def recipe(
    source: Callable[..., Rows] | None = None,
    plan: Sequence[Preprocessor] = (),
    pack: Preprocessor | bool | None = None,
    decode: Preprocessor | Sequence[Preprocessor] | None = None,
    tensor: Sequence[Preprocessor] = (),
    batch: Sequence[Preprocessor] = (),
    outputs: Sequence[str] = (),
    pack_window: int = 256,
    max_bad_share: float = Tolerance.max_share,
    min_bad_rows: int = Tolerance.min_rows,
    recent_rows: int = Tolerance.recent_rows,
    keep: Sequence[str] = (),
    balance: str | None = None,
    weights: str | None = None,
    window_seconds: float | None = None,
    window_stride_seconds: float | None = None,
    packer: Packer | None = None,
    pack_evaluation: bool = False,
) -> dict[str, Any]:
    """What a recipe's gin file sets. A binding under `train/`, `validation/` or `test/` holds for that split only.

    Args:
        source: Reads the manifest. A cache is cut after it.
        plan: Steps that probe the file and choose what to decode.
        pack: True packs training as `pack=True` does. A pack step instead packs it endlessly, a window at a time.
        decode: The step that decodes what was planned, or one for each feature.
        tensor: Steps on decoded data.
        batch: Steps on padded batches.
        outputs: The features to keep of each example, beside `id` and `row`. One with `*` is a pattern.
        pack_window: How many examples a pack step takes at a time.
        max_bad_share: Skipping stops when more than this share of a rank's recent rows is bad...
        min_bad_rows: ...and at least this many are.
        recent_rows: How many rows count as recent.
        keep: Further columns of the manifest, for steps and batches. The macro KEEP adds to them.
        balance: A column, such as "label", whose values training samples equally often.
        weights: A column of numbers, in proportion to which training samples the rows.
        window_seconds: Turns each clip into rows of this length...
        window_stride_seconds: ...which start this far apart; by default where the last one ends.
        packer: How the rows of a token recipe are counted and merged.
        pack_evaluation: Whether `pack = True` holds for validation and test too.
    """
    return dict(locals())


_configured_recipe = configurable(recipe)


def as_names(setting: str, value: Any) -> list[str]:
    """Returns the names that a setting lists. One name may stand alone."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{setting} must list names, each in quotes, not {value!r}.")
    return list(names)


def pack_bindings(pack: Any) -> list[str]:
    """Returns the gin statements that the argument `pack` stands for."""
    if pack not in (True, False, None):
        raise ConfigError(f"pack must be True or False, not {pack!r}.")
    return ["recipe.pack = True", "recipe.pack_evaluation = True"] if pack else []


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """The steps of one split, with every gin value resolved.

    Attributes:
        config: The configuration that it was built from.
        split: "train", "validation" or "test".
        source: Reads the manifest.
        steps: For each stage, its `Step`s and any other seqio preprocessors, in order.
        outputs: The features of an example.
        keep: The further columns that reach the steps and the batches.
        pack_window: How many examples are packed at a time, or 0 if the split has no pack step.
        tolerance: When skipping bad rows gives up.
        weighting: How its rows are sampled, which is by weight only in training.
        windows: What its clips are cut into.
        sequence_length: seqio's, if it is read through seqio.
        stored_fingerprint: That of the recipe which made the examples, if this one only reads them from an export.
        compact: Whether its pixels are to stay uint8, even where that means rounding them.
        packer: Counts and merges its rows, if it is a token recipe.
        packs: Whether its rows are counted and then packed.
    """

    config: Config
    split: str
    source: Any
    steps: Mapping[str, tuple[Any, ...]]
    outputs: tuple[str, ...]
    keep: tuple[str, ...]
    pack_window: int
    tolerance: Tolerance
    weighting: Weighting = dataclasses.field(default_factory=Weighting)
    windows: Windows | None = None
    sequence_length: Mapping[str, Any] | None = None
    stored_fingerprint: Fingerprint | None = None
    compact: bool = False
    packer: Packer | None = None
    packs: bool = False

    @classmethod
    def resolve(cls, config: Config, split: str, *, batch_only: bool = False) -> "Recipe":
        """Returns a split's recipe; with `batch_only` just its batch steps, which an export leaves to its reader."""
        split = canonical_split(split)
        config.specialize(split)
        if batch_only:
            config.keep_only("mmpre.recipe", "batch")
        with config.active():
            values = _configured_recipe()
            for required in () if batch_only else ("source", "decode", "outputs"):
                if not values[required]:
                    raise ConfigError(f"The recipe does not set recipe.{required}. Set it, or include a recipe.")
            source = values["source"]
            if not batch_only and not callable(source):
                raise ConfigError(f"recipe.source is {source!r}. Write a reference, such as @read_clips.")
            if getattr(source, "mmpre_stage", None) == "source":
                source = source(BIND)
            packs = values["pack"] is True and (split == "train" or bool(values["pack_evaluation"]))
            steps = _bind_steps(values if split == "train" and not packs else {**values, "pack": None}, split)
        outputs = tuple(as_names("recipe.outputs", values["outputs"]))
        keep = sorted({*as_names("recipe.keep", values["keep"]), *as_names("keep", config.macro("KEEP") or ())})
        kept_columns.check_names(keep)
        window = values["pack_window"]
        if not isinstance(window, int) or window < 1:
            raise ConfigError(
                f"recipe.pack_window must be a whole number of at least 1, not {window!r}. "
                "To turn packing off, set recipe.pack = None."
            )
        tolerance = Tolerance(values["max_bad_share"], values["min_bad_rows"], values["recent_rows"])
        resolved = cls(config, split, source, steps, outputs, tuple(keep), window if steps["pack"] else 0, tolerance)
        weighting = Weighting(values["balance"], values["weights"]) if split == "train" else Weighting()
        resolved = dataclasses.replace(resolved, weighting=weighting, windows=_windows(values))
        resolved = dataclasses.replace(resolved, packer=values["packer"], packs=packs)
        if packs or values["packer"] is not None:
            resolved.required_packer()
        return resolved

    def required_packer(self) -> Packer:
        """Returns its packer. Raises ConfigError if it has none."""
        if self.packer is None:
            raise ConfigError(
                "Only a recipe that makes token sequences, such as molmo or a chat checkpoint's, can be packed, and "
                "this one sets no recipe.packer. Leave out `pack`."
            )
        if not isinstance(self.packer, Packer):
            raise ConfigError(f"recipe.packer is {self.packer!r}. Write a call that returns one, as @NAME().")
        return self.packer

    def sized(self, sequence_length: Mapping[str, Any] | None) -> "Recipe":
        """Returns the recipe with seqio's `sequence_length`, for the steps that name it."""
        steps = {
            stage: tuple(step.sized(sequence_length) if isinstance(step, Step) else step for step in own)
            for stage, own in self.steps.items()
        }
        return dataclasses.replace(self, steps=steps, sequence_length=sequence_length)

    @functools.cached_property
    def features(self) -> Features:
        """What the steps say of the features that they make."""
        features: Features = {}
        for step in (step for steps in self.steps.values() for step in steps if isinstance(step, Step)):
            features = step.described(features)
        return features

    @property
    def columns(self) -> dict[str, str]:
        """The further columns that the rows must have, each with what its files hold, or "" if it names none."""
        opened = {info.column: "image" for info in self.features.values() if info.column}
        opened |= {name: "video" if each.template else "audio" for name, each in openings(self.features).items()}
        plain = dict.fromkeys([*self.keep, *self.weighting.columns], "")
        return plain | {name: kind for name, kind in opened.items() if name != "path"}

    def read_rows(self, manifest: Any, *, root: Any = None, labels: Any = None) -> Rows:
        """Reads this split's rows. Their root is absolute, so they hold in any working folder, and on a worker."""
        is_resolved = isinstance(self.source, functools.partial)
        with contextlib.nullcontext() if is_resolved else self.config.active(), keeping(self.columns):
            rows = self.source(manifest, split=self.split, root=root, labels=labels)
        kept_columns.check_rows(self.keep, rows, self.outputs)
        rows = dataclasses.replace(rows, root=storage.absolute(rows.root))
        if self.split == "train":
            self.weighting.check(rows)
        if self.windows:
            opening = openings(self.features).get("path")
            rows = self.windows.cut(rows, opening.template if opening else "")
        return rows

    def fingerprint(self) -> Fingerprint:
        """Returns what decides its values. Take it from a `Program`, which has called every configurable."""
        others: dict[str, Any] = {"recipe.outputs": self.outputs}
        optional: dict[str, Any] = {"recipe.pack_window": self.pack_window, "recipe.keep": self.keep}
        optional |= {"recipe.balance": self.weighting.balance, "recipe.weights": self.weighting.weights}
        optional |= {"recipe.packer": self.packer if self.packs else None}
        others |= {name: value for name, value in optional.items() if value}
        return self.stored_fingerprint or fingerprints.of_steps(self.steps, self.config, others)


def _windows(values: Mapping[str, Any]) -> Windows | None:
    seconds, stride = values["window_seconds"], values["window_stride_seconds"]
    if seconds is None and stride is not None:
        raise ConfigError("recipe.window_stride_seconds is set without recipe.window_seconds. Set that too.")
    return None if seconds is None else Windows(seconds, seconds if stride is None else stride)


def _flattened(listed: Any) -> list[Any]:
    """A macro in a list of steps may stand for several."""
    return [step for entry in listed for step in _flattened(entry)] if isinstance(listed, list | tuple) else [listed]


def _bind_steps(values: Mapping[str, Any], split: str) -> dict[str, tuple[Any, ...]]:
    steps: dict[str, list[Any]] = {stage: [] for stage in STAGES}
    seen: collections.Counter[str] = collections.Counter()
    for stage in STAGES:
        for entry in filter(None, _flattened(values[stage])):
            if not callable(entry):
                raise ConfigError(f"recipe.{stage} holds {entry!r}. List steps as references, such as @name.")
            own_stage = getattr(entry, "mmpre_stage", None)
            if own_stage is None:
                steps[stage].append(entry)
                continue
            if own_stage != stage:
                raise ConfigError(
                    f"{entry.__name__} is a {own_stage} step, but stands in recipe.{stage}. "
                    f"Move it to recipe.{own_stage}."
                )
            bound = entry(BIND)
            if bound.runs_on(split):
                steps[stage].append(dataclasses.replace(bound, occurrence=seen[bound.name]))
                seen[bound.name] += 1
    return {stage: tuple(own) for stage, own in steps.items()}
