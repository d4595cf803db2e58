"""One run's shared state: its settings, hosts, and the jobs that it prepares when they are first needed."""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.bench import draws, inputs
from tools.bench.cases import Job, Rival, Row
from tools.bench.processes import Hosts

_SHARD_ROWS = 16
_IMAGES = 64


@dataclasses.dataclass
class Bench:
    """The jobs of one set of clips, which is one of `inputs.SETS`. `work` is an empty folder."""

    hosts: Hosts
    work: Path
    places: Sequence[Path]
    av_places: Sequence[Path]
    set_name: str
    most_clips: int
    notes: list[str] = dataclasses.field(default_factory=list)
    _recipes: dict[str, Job] = dataclasses.field(default_factory=dict)
    sources: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            print(text, file=sys.stderr)

    def job(self, rival: Rival) -> Job:
        """Returns a rival's job, first writing its files, manifest or cache if need be."""
        if rival.recipe not in self._recipes:
            self._recipes[rival.recipe] = self._prepare(rival.recipe)
        job = dataclasses.replace(self._recipes[rival.recipe], split=rival.split, compact=rival.compact)
        return dataclasses.replace(job, cache_dir=self._cache(job, rival.cache)) if rival.cache else job

    def _prepare(self, recipe: str) -> Job:
        rows: list[Row]
        tokenizer, regular = "", False
        if recipe in ("molmo", "refcoco"):
            rows = [inputs.image_row(recipe, found) for found in inputs.find_objects(self.places, _IMAGES)]
            self.sources[recipe] = [row["path"] for row in rows]
            tokenizer = self._tokenizer
        else:
            places = self.av_places if recipe == "av_sync" else self.places
            clips = inputs.find_clips(places, recipe, self.most_clips, self.note)
            self.sources[recipe] = [str(clip.path) for clip in clips]
            if self.set_name != "given":
                outs = (self.work / f"{recipe}_{number}" for number in range(len(clips)))
                clips = [inputs.transcode(clip, self.set_name, out) for clip, out in zip(clips, outs, strict=True)]
            rows = [{"path": str(clip.path), "label": number % 174} for number, clip in enumerate(clips)]
            regular = all(clip.regular for clip in clips)
        manifest = inputs.write_rows(self.work / f"{recipe}.jsonl", inputs.link_many(rows, self.work / recipe))
        return Job(recipe, "train", manifest, tokenizer, "approximate" if regular else "exact")

    @functools.cached_property
    def _tokenizer(self) -> str:
        with self.hosts.fork("mmpre", all_cores=False) as process:
            return process.call("write_byte_tokenizer", str(self.work / "bytes.json"))

    def _cache(self, job: Job, media: str) -> str:
        out = self.work / f"{job.recipe}_{job.split}_{media}"
        if not out.exists():
            rows = draws.read_rows(job)[: len(self.sources[job.recipe])]
            job = dataclasses.replace(job, manifest=inputs.write_rows(out.with_suffix(".jsonl"), rows))
            with self.hosts.fork("mmpre", all_cores=True) as process:
                process.call("write_cache", job, media, str(out), inputs.NAMES, _SHARD_ROWS)
        return str(out)
