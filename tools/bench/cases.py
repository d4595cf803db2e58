"""What is measured: workloads, the rivals that run them, and the cases that a user picks from."""

import dataclasses
from collections.abc import Iterable
from typing import Any

BATCH_SIZE = 4

Row = dict[str, Any]


class BenchmarkError(Exception):
    """The benchmark, or one of its cases, cannot run."""


@dataclasses.dataclass(frozen=True)
class Job:
    """What a rival's process is told. Its manifest is JSON Lines with absolute paths, which all sides read in order."""

    recipe: str
    split: str
    manifest: str
    tokenizer: str = ""
    seek_mode: str = "exact"  # torchcodec's.
    cache_dir: str | None = None
    compact: bool = False

    def load_options(self) -> dict[str, Any]:
        """Returns the options of `mmpre.load`. A bad row stops it, since skipping one would pass for speed."""
        data = {"cache_dir": self.cache_dir} if self.cache_dir else {"manifest": self.manifest}
        bindings = [f"TOKENIZER = {self.tokenizer!r}"] if self.tokenizer else []
        settings = {"batch_size": BATCH_SIZE, "shuffle": False, "on_error": "raise", "compact": self.compact}
        return {**data, **settings, "bindings": bindings}


@dataclasses.dataclass(frozen=True)
class Rival:
    """One way to make one workload's batches. `side` is "floor", "peer", "mmpre" or "bridge"."""

    recipe: str
    split: str
    side: str
    all_cores: bool = False
    compact: bool = False
    cache: str | None = None

    @property
    def workload(self) -> str:
        return f"{self.recipe} {self.split}"

    @property
    def name(self) -> str:
        marks = {"compact": self.compact, f"{self.cache} cache": self.cache, "all cores": self.all_cores}
        return ", ".join([self.side, *(mark for mark, applies in marks.items() if applies)])

    def baselines(self) -> dict[str, "Rival"]:
        """Returns the rivals that this one is compared with, if they run, by the name of the ratio."""
        found = {
            "cpu_over_floor": Rival(self.recipe, self.split, "floor", self.all_cores),
            "speed_over_peer": Rival(self.recipe, self.split, "peer", self.all_cores),
            "speed_over_one_core": dataclasses.replace(self, all_cores=False),
        }
        if self.side == "floor":
            del found["speed_over_peer"]
        if self.side == "bridge":
            found["speed_over_stream"] = dataclasses.replace(self, side="mmpre")
        if self.split == "test":
            found["cpu_over_validation"] = dataclasses.replace(self, split="validation")
        return {ratio: other for ratio, other in found.items() if other != self}


def _on_files(recipe: str, split: str) -> list[Rival]:
    one_core = [Rival(recipe, split, side) for side in ("floor", "peer", "mmpre")]
    return [*one_core, *(Rival(recipe, split, side, all_cores=True) for side in ("peer", "mmpre"))]


def _from_caches(recipe: str, split: str) -> list[Rival]:
    caches = [Rival(recipe, split, "mmpre", cache=media) for media in ("original", "frames")]
    return [Rival(recipe, split, "floor"), Rival(recipe, split, "peer"), *caches]


_AV = ("av_sync", "train")

# Each case's rivals. The first names the group in whose rounds they run.
RACES = {
    "av_sync": [*_on_files(*_AV), Rival(*_AV, "mmpre", compact=True)],
    "av_sync_cache": [*_from_caches(*_AV), Rival(*_AV, "mmpre", compact=True, cache="frames")],
    "bridge": [Rival(*_AV, side, all_cores=True) for side in ("mmpre", "bridge")],
    "scaling": [Rival(*_AV, "mmpre"), Rival(*_AV, "mmpre", all_cores=True)],
    "ssv2_validation": _on_files("ssv2", "validation"),
    "ssv2_validation_cache": _from_caches("ssv2", "validation"),
    "ssv2_train": _on_files("ssv2", "train"),
    "ssv2_train_cache": _from_caches("ssv2", "train"),
    "ssv2_test": [*_on_files("ssv2", "test")[:3], Rival("ssv2", "validation", "mmpre")],
    "ssv2_test_cache": _from_caches("ssv2", "test"),
    "molmo": _on_files("molmo", "train"),
    "refcoco": _on_files("refcoco", "train"),
}
CASES = (*RACES, "gil", "memory", "start")


def group_rivals(cases: Iterable[str]) -> dict[str, list[Rival]]:
    """Returns the cases' rivals by workload. One that several cases of a workload share runs once."""
    groups: dict[str, dict[Rival, None]] = {}
    for case in cases:
        if rivals := RACES.get(case):
            groups.setdefault(rivals[0].workload, {}).update(dict.fromkeys(rivals))
    return {workload: sorted(rivals, key=lambda rival: rival.all_cores) for workload, rivals in groups.items()}
