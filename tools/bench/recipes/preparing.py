"""One run's shared state: its settings, hosts, and the inputs that it prepares when they are first needed."""

import dataclasses
import functools
import hashlib
import json
import shutil
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import TOP, Hosts, Process
from tools.bench.recipes import draws, inputs
from tools.bench.recipes.cases import AV_RECIPES, IMAGE_RECIPES, SIDES, Entrant, Job

CACHE_WRITER = "tools.bench.recipes.caching"

_SHARD_ROWS = 16
_IMAGES = 64


class Sources(NamedTuple):
    """Where the user's files are, and how many clips make a set."""

    places: Sequence[Path]
    av_places: Sequence[Path]
    clips: int


class Prepared(NamedTuple):
    """One kind of input. `manifests` is by recipe, with "" for any other; the rest is as in `Job`."""

    description: str
    manifests: dict[str, str]
    tokenizer: str = ""
    seek_mode: str = "exact"
    period: int = 1


@dataclasses.dataclass
class Bench:
    """Makes jobs and their processes. `work` is an empty folder; `kept` may hold the inputs of an earlier run."""

    hosts: Hosts
    work: Path
    kept: Path
    sources: Sources
    against: Path | None = None
    notes: list[str] = dataclasses.field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            print(text, file=sys.stderr)

    def checkout_of(self, side: str) -> Path:
        return self.against.resolve() if self.against and side == "checkout" else TOP

    def fork(self, side: str, all_cores: bool = False) -> AbstractContextManager[Process]:
        return self.hosts.fork(SIDES[side], all_cores, self.checkout_of(side))

    def wait_for_imports(self) -> None:
        """Also makes sure that the other checkout's environment imports that checkout's mmpre."""
        self.hosts.wait()
        if self.against:
            with self.fork("checkout") as process:
                if not (found := Path(process.call("location")).resolve()).is_relative_to(self.against.resolve()):
                    raise BenchmarkError(f"{self.against}/.venv imports {found}. Run tools/setup in that checkout.")

    def job(self, entrant: Entrant) -> Job:
        """Returns an entrant's job, first writing its files, manifest or cache if need be."""
        _, manifests, tokenizer, seek_mode, period = self.prepared(entrant)
        manifest = manifests.get(entrant.recipe) or manifests[""]
        tokenizer = tokenizer if entrant.recipe.startswith(("molmo", "refcoco")) else ""
        job = Job(entrant.recipe, entrant.split, manifest, tokenizer, seek_mode, period, compact=entrant.compact)
        return dataclasses.replace(job, cache_dir=self._cache(job, entrant)) if entrant.cache else job

    def prepared(self, entrant: Entrant) -> Prepared:
        if entrant.recipe in IMAGE_RECIPES:
            name, make = "images", self._prepare_images
        elif entrant.recipe == "ssv2_frames":
            name, make = "frames", self._prepare_frames
        else:
            name = f"{'av' if entrant.recipe in AV_RECIPES else 'clips'}-{entrant.clips}"
            make = functools.partial(self._prepare_clips, entrant.recipe, entrant.clips)
        places, av_places, clips = self.sources
        origin = repr([[path.resolve() for path in each] for each in (places, av_places)] + [clips])
        folder = self.kept / f"{name}-{hashlib.sha256(origin.encode()).hexdigest()[:8]}"
        record = folder / "prepared.json"
        if not record.exists():
            shutil.rmtree(folder, ignore_errors=True)  # What an interrupted run left.
            folder.mkdir(parents=True)
            record.write_text(json.dumps(make(folder)))
        return Prepared(*json.loads(record.read_text()))

    def _prepare_images(self, folder: Path) -> Prepared:
        from mmpre.ops.text.vocabularies import write_byte_tokenizer  # It imports TensorFlow.

        rows = inputs.vary_sizes(inputs.find_objects(self.sources.places, _IMAGES), folder / "files")
        description = f"JPEG, {len({(row['height'], row['width']) for row in rows}):,} sizes"
        tokenizer = write_byte_tokenizer(str(folder / "bytes.json"))
        return Prepared(description, inputs.write_image_manifests(rows, folder), tokenizer)

    def _make_set(self, recipe: str, name: str, folder: Path) -> list[inputs.Clip]:
        places, av_places, count = self.sources
        found = inputs.find_clips(av_places if recipe in AV_RECIPES else places, recipe, count, self.note)
        return inputs.make_set(found, name, count, folder)

    def _prepare_clips(self, recipe: str, name: str, folder: Path) -> Prepared:
        clips = self._make_set(recipe, name, folder)
        seek_mode = "approximate" if all(clip.regular for clip in clips) else "exact"
        manifests = _link([clip.path for clip in clips], folder)
        return Prepared(inputs.describe(clips), manifests, seek_mode=seek_mode, period=len(clips))

    def _prepare_frames(self, folder: Path) -> Prepared:
        clips = self._make_set("ssv2", "ssv2", folder)
        manifests = _link([inputs.write_frames(clip, clip.path.with_suffix("")) for clip in clips], folder)
        return Prepared("JPEG frames", manifests, period=len(clips))

    def _cache(self, job: Job, entrant: Entrant) -> str:
        out = self.work / f"{job.recipe}_{job.split}_{entrant.clips}_{entrant.cache}"
        if not out.exists():
            rows = draws.read_rows(job)[: job.period]
            job = dataclasses.replace(job, manifest=inputs.write_rows(out.with_suffix(".jsonl"), rows))
            with self.hosts.fork(CACHE_WRITER, all_cores=True) as process:
                process.call("write_cache", job, entrant.cache, str(out), inputs.NAMES, _SHARD_ROWS)
        return str(out)


def _link(paths: Sequence[Path], folder: Path) -> dict[str, str]:
    rows = [{"path": str(path), "label": 173 - number % 174} for number, path in enumerate(paths)]
    return {"": inputs.write_rows(folder / "rows.jsonl", inputs.link_many(rows, folder / "files"))}
