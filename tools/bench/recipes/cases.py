"""What is measured: workloads, the entrants that run them, and the cases that a user picks from."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

BATCH_SIZE = 4

AV_RECIPES = ("av_sync", "av_syncability", "av_pretrain")
IMAGE_RECIPES = ("molmo", "refcoco", "refcocog", "image_boxes", "image_classification")
SIDES = {
    "floor": "tools.bench.recipes.decoding",
    "peer": "tools.bench.peer.loading",
    "mmpre": "tools.bench.recipes.ours",
    "checkout": "tools.bench.recipes.ours",
    "bridge": "tools.bench.recipes.bridge",
}

Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """What a process is told. Its manifest is JSON Lines with absolute paths, which all sides read in order."""

    recipe: str
    split: str
    manifest: str
    tokenizer: str = ""
    seek_mode: str = "exact"  # torchcodec's.
    period: int = 1  # So many rows in a row hold each clip once.
    cache_dir: str | None = None
    compact: bool = False

    def load_options(self) -> dict[str, Any]:
        """Returns the options of `mmpre.load`. A bad row stops it, since skipping one would pass for speed."""
        data = {"cache_dir": self.cache_dir} if self.cache_dir else {"manifest": self.manifest}
        bindings = [f"TOKENIZER = {self.tokenizer!r}"] if self.tokenizer else []
        settings = {"batch_size": BATCH_SIZE, "shuffle": False, "on_error": "raise", "compact": self.compact}
        return {**data, **settings, "bindings": bindings}


@dataclasses.dataclass(frozen=True)
class Entrant:
    """One way to make one workload's batches. `side` is one of SIDES, and `clips` one of `inputs.SETS`."""

    recipe: str
    split: str
    side: str
    clips: str = "given"
    all_cores: bool = False
    compact: bool = False
    cache: str | None = None

    @property
    def workload(self) -> str:
        return f"{self.recipe} {self.split}" + ("" if self.clips == "given" else f", {self.clips} clips")

    @property
    def name(self) -> str:
        marks = {"compact": self.compact, f"{self.cache} cache": self.cache, "all cores": self.all_cores}
        return ", ".join([self.side, *(mark for mark, applies in marks.items() if applies)])

    def baselines(self) -> dict[str, "Entrant"]:
        """Returns the entrants that this one is compared with, if they run, by the name of the ratio."""
        found = {
            "cpu_over_floor": dataclasses.replace(self, side="floor", compact=False, cache=None),
            "speed_over_one_core": dataclasses.replace(self, all_cores=False),
        }
        if self.side in ("mmpre", "bridge"):
            # An `original` cache holds the files' own bytes, which the peer reads from the files.
            cache = None if self.cache == "original" else self.cache
            found["speed_over_peer"] = dataclasses.replace(self, side="peer", cache=cache)
            found["speed_over_checkout"] = dataclasses.replace(self, side="checkout")
            found["speed_over_stream"] = dataclasses.replace(self, side="mmpre")
        return {ratio: other for ratio, other in found.items() if other != self}


def _on_files(recipe: str, split: str, clips: str = "given") -> list[Entrant]:
    return [Entrant(recipe, split, side, clips) for side in ("floor", "peer", "mmpre", "checkout")]


def _on_all_cores(recipe: str, split: str, clips: str = "given") -> list[Entrant]:
    return [Entrant(recipe, split, side, clips, all_cores=True) for side in ("peer", "mmpre")]


def _from_caches(recipe: str, split: str, clips: str = "given") -> list[Entrant]:
    caches = [Entrant(recipe, split, "mmpre", clips, cache=media) for media in ("original", "frames")]
    return [*_on_files(recipe, split, clips)[:2], *caches]


def _scaling(recipe: str) -> list[Entrant]:
    return [Entrant(recipe, "train", "mmpre", all_cores=all_cores) for all_cores in (False, True)]


def _against(recipe: str) -> list[Entrant]:
    return [Entrant(recipe, "train", side) for side in ("mmpre", "checkout")]


_AV = ("av_sync", "train")
_ONLY_AGAINST = ("av_pretrain", "cwm", "kinetics", "ssv2_frames", "videomae")
_RELEASED = ("av_sync", "ssv2", "molmo", "refcoco", "image_boxes", *_ONLY_AGAINST)

# Each case's entrants. Those of the side "checkout" run only with --against.
_DEFAULT_RACES = {
    "av_sync": [*_on_files(*_AV), Entrant(*_AV, "mmpre", compact=True)],
    "ssv2_validation": _on_files("ssv2", "validation", "ssv2"),
    "ssv2_train": [*_on_files("ssv2", "train", "ssv2"), *_on_all_cores("ssv2", "train", "ssv2")],
    "ssv2_test": _on_files("ssv2", "test", "ssv2"),
    "ssv2_validation_given": _on_files("ssv2", "validation")[:3],
    "ssv2_train_given": _on_files("ssv2", "train")[:3],
    "molmo": [*_on_files("molmo", "train"), *_on_all_cores("molmo", "train")],
    "refcoco": [*_on_files("refcoco", "train"), *_on_all_cores("refcoco", "train")],
    "image_boxes": [*_against("image_boxes"), *_scaling("image_boxes")],
    "image_classification": _scaling("image_classification"),
    **{recipe: _against(recipe) for recipe in _ONLY_AGAINST},
}
RACES = {
    **_DEFAULT_RACES,
    "checkout": [entrant for recipe in _RELEASED for entrant in _against(recipe)],
    # These differ from a recipe above only in their settings.
    **{recipe: _against(recipe) for recipe in ("av_syncability", "kinetics_dense", "refcocog")},
    "scaling": [*_on_files(*_AV)[1:3], *_on_all_cores(*_AV)],
    "bridge": [Entrant(*_AV, side, all_cores=True) for side in ("mmpre", "bridge")],
    "av_sync_cache": [*_from_caches(*_AV), Entrant(*_AV, "mmpre", compact=True, cache="frames")],
    **{f"ssv2_{split}_cache": _from_caches("ssv2", split, "ssv2") for split in ("validation", "train", "test")},
}
DEFAULT_CASES = tuple(_DEFAULT_RACES)
CASES = (*RACES, "gil", "memory", "start")


def group_entrants(cases: Iterable[str], sets: Sequence[str] = (), *, against: bool) -> dict[str, list[Entrant]]:
    """Returns the cases' entrants by workload. One that several cases share runs once. `sets` replace their clips."""
    groups: dict[str, dict[Entrant, None]] = {}
    for entrant in (entrant for case in cases for entrant in RACES.get(case, ())):
        if against or entrant.side != "checkout":
            for clips in (entrant.recipe not in IMAGE_RECIPES and sets) or [entrant.clips]:
                moved = dataclasses.replace(entrant, clips=clips)
                groups.setdefault(moved.workload, {})[moved] = None
    return {workload: sorted(group, key=lambda entrant: entrant.all_cores) for workload, group in groups.items()}
