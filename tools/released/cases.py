"""The streams that are compared with a release.

Their inputs are synthetic: scrolling textures and changing tones, so that a shift in space or time changes the values.
"""

import dataclasses
import importlib
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import mmpre

SAMPLES = Path(__file__).resolve().parents[2] / "tests/formats/released"
SEED = 3
BATCH_SIZE = 2
BATCHES = 3  # An epoch has two, so the last shows the next epoch's order and seeds.

_SPLITS = ("train", "validation", "test")
_SMALL_AV = ("SHORT_SIDE = 40", "CROP_SIZE = 32", "SEGMENT_FRAMES = 8", "NUM_SEGMENTS = 3")
_SMALL_CLIPS = ("SHORT_SIDE = 32", "CROP_SIZE = 32", "FRAMES = 4")
_SMALL_MOLMO: tuple[str, ...] = ("SEQUENCE_LENGTH = 256", "crop_layout.crop_size = 48", "crop_layout.patch_size = 4")
_SMALL_MOLMO += ("crop_layout.margins = (2, 2)", "crop_layout.max_crops = 4")

# For each recipe: its manifest, the splits that may be compact, and the bindings that shrink it.
_RECIPES: dict[str, tuple[str, tuple[str, ...], tuple[str, ...]]] = {
    "av_sync": ("offsets.csv", _SPLITS, _SMALL_AV),
    "av_syncability": ("clips.csv", _SPLITS, _SMALL_AV),
    "av_pretrain": ("clips.csv", _SPLITS, _SMALL_AV),
    "ssv2": ("clips.csv", _SPLITS[1:], _SMALL_CLIPS),
    "ssv2_frames": ("frames.csv", _SPLITS[1:], _SMALL_CLIPS),
    "kinetics": ("clips.csv", _SPLITS[1:], _SMALL_CLIPS),
    "kinetics_dense": ("clips.csv", _SPLITS[1:], _SMALL_CLIPS),
    "videomae": ("clips.csv", _SPLITS, ("CROP_SIZE = 64", "FRAMES = 4")),
    "cwm": ("clips.csv", _SPLITS, ("CROP_SIZE = 32",)),
    "molmo": ("conversations.jsonl", (), _SMALL_MOLMO),
    "image_boxes": ("instances.json", (), ("IMAGE_SIZE = 64", "MAX_OBJECTS = 4")),
    "refcoco": ("referring.jsonl", _SPLITS, ("IMAGE_SIZE = 48",)),
    "refcocog": ("referring.jsonl", _SPLITS, ("IMAGE_SIZE = 48",)),
}
_STORED_RECIPES = ("av_sync", "ssv2", "videomae", "molmo", "image_boxes", "refcoco")
_COMMANDS = {
    "export": ("export",),
    "cache_original": ("cache", "--media", "original"),
    "cache_frames": ("cache", "--media", "frames"),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """One stream.

    Attributes:
        variant: What sets it apart from the plain stream of its recipe and split.
        manifest: A file among the inputs, or one for each member of a mixture.
    """

    recipe: str
    split: str
    manifest: str | dict[str, str]
    variant: str = ""
    bindings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.recipe, self.split, self.variant)))

    @property
    def is_stored(self) -> bool:
        return self.variant in _COMMANDS

    def write(self, inputs: Path, out: Path) -> None:
        """Writes this case's export or cache, as `python -m mmpre` does but without a new process."""
        command, *flags = _COMMANDS[self.variant]
        flags += ["--manifest", str(inputs / str(self.manifest)), "--split", self.split, "--seed", str(SEED)]
        flags += ["--out", str(out), "--overwrite", *(f"--gin={binding}" for binding in self._bindings(inputs))]
        if command == "export" and self.split in _RECIPES[self.recipe][1]:
            flags.append("--compact")
        with mock.patch.object(sys, "argv", ["mmpre", command, self.recipe, *flags]):
            try:
                runpy.run_module("mmpre", run_name="__main__")
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(f"`mmpre {command}` failed for {self.name}.") from stop

    def open(self, inputs: Path, stored: Path | None = None, **options: Any) -> Any:
        """Returns the stream. `stored` is where `write` wrote; `options` go to `mmpre.load` or `mmpre.read`."""
        options |= {"batch_size": BATCH_SIZE, "epochs": None if self.variant == "packed" else 2}
        if self.variant == "export":
            return mmpre.read(stored, **options)
        if self.variant == "user_step":
            importlib.import_module("tools.released.user_steps")
        if self.is_stored:
            options["cache_dir"] = stored
        elif isinstance(self.manifest, dict):
            options["manifest"] = {member: inputs / name for member, name in self.manifest.items()}
        else:
            options["manifest"] = inputs / self.manifest
        options |= {"seed": SEED, "compact": self.variant == "compact", "bindings": self._bindings(inputs)}
        return mmpre.load(self.recipe, self.split, **options)

    def _bindings(self, inputs: Path) -> list[str]:
        clip = f"clip-{inputs / 'merges.txt'}"
        tokenizer = {"molmo": str(inputs / "tokenizer.json"), "refcoco": clip, "refcocog": clip}.get(self.recipe)
        return [*self.bindings, f"TOKENIZER = {tokenizer!r}"] if tokenizer else [*self.bindings]


def cases(*, small: bool) -> Iterator[Case]:
    """Yields every case: at the recipes' default settings, or shrunk and without exports and caches."""
    for case in _cases():
        if not small:
            yield case
        elif not case.is_stored:
            yield dataclasses.replace(case, bindings=(*_RECIPES[case.recipe][2], *case.bindings))


def _cases() -> Iterator[Case]:
    for recipe, (manifest, compact_splits, _) in _RECIPES.items():
        yield from (Case(recipe, split, manifest) for split in _SPLITS)
        yield from (Case(recipe, split, manifest, "compact") for split in compact_splits)
        if recipe in _STORED_RECIPES:
            yield from (Case(recipe, "train", manifest, variant) for variant in _COMMANDS)
    yield Case("molmo", "train", "conversations.jsonl", "packed", ("recipe.pack = @pack_sequences",))
    members = {"files": "clips.csv", "more": "clips.csv"}
    mixing = ("mixture.rates = {'files': 1, 'more': 2}", "more/flip_repeats.probability = 1.0")
    yield Case("kinetics", "train", members, "mixture", mixing)
    yield Case("ssv2", "train", "clips.tar", "tar")
    steps = "recipe.tensor = [@stretch_frames, @darken_at_random, @mask_patches, @finish_video]"
    yield Case("cwm", "train", "clips.csv", "user_step", (steps,))
