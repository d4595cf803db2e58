"""`mmpre cache --media video` against the files' decoding floor, and against the peer reading the same H.264.

The floor decodes the sampled frames from the original files. The peer gets the cache's own packets, copied into MP4
files beside the original audio, so both sides decode the same bytes. It has no compact output. The method is otherwise
that of `tools/benchmark recipes`. The error is the mean difference from a batch of the files, in levels of 255.
"""

import argparse
import dataclasses
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import mmpre
from mmpre.media.opener import open_clip
from tools.bench.harness import tables
from tools.bench.harness.host import BenchmarkError
from tools.bench.harness.processes import Hosts
from tools.bench.recipes import draws, inputs, races
from tools.bench.recipes.cases import SIDES, Entrant, Job
from tools.bench.recipes.preparing import Bench, Sources

# Each case's recipe, split and set of clips.
CASES = {
    "av_sync": ("av_sync", "train", "given"),
    "ssv2_validation": ("ssv2", "validation", "ssv2"),
    "ssv2_validation_given": ("ssv2", "validation", "given"),
    "ssv2_train_given": ("ssv2", "train", "given"),
}
_DEFAULT_CASES = tuple(CASES)[:3]


class _CacheBench(Bench):
    def job(self, entrant: Entrant) -> Job:
        """The peer's job on a cache lists MP4 files with that cache's packets."""
        job = super().job(entrant)
        if entrant.side != "peer" or not job.cache_dir:
            return job
        folder = Path(f"{job.cache_dir}-mp4")
        folder.mkdir()
        rows = draws.read_rows(job)[: job.period]
        for number, (row, locator) in enumerate(zip(rows, _locators(job), strict=True)):
            row["path"] = _write_mp4(locator, row["path"], folder / f"{number}.mp4", with_audio=job.recipe == "av_sync")
        manifest = inputs.write_rows(folder / "rows.jsonl", inputs.link_many(rows, folder / "files"))
        return dataclasses.replace(job, manifest=manifest, cache_dir=None, seek_mode="approximate")


def _locators(job: Job) -> list[str]:
    from mmpre.pipeline.members import select  # It imports TensorFlow.

    (member,) = select(job.recipe, job.split).read(cache_dir=f"{job.cache_dir}-few")
    return member.rows.take(np.arange(job.period))["path"].tolist()


def _write_mp4(locator: str, original: str, out: Path, *, with_audio: bool) -> str:
    clip = open_clip(locator)
    track, blob = clip.packets.index.video.track, clip.packets.blob  # type: ignore[attr-defined]
    stream = track.settings["extradata"] + blob.read(int(track.offsets[0]))
    audio = ["-i", original, "-map", "0:v", "-map", "1:a:0"] if with_audio else []
    command = ["ffmpeg", "-v", "error", "-f", "h264", "-r", str(clip.info.fps), "-i", "-", *audio, "-c", "copy", out]
    if (done := subprocess.run(list(map(str, command)), input=stream, capture_output=True)).returncode:
        raise BenchmarkError(f"ffmpeg cannot copy the cached packets of {original}: {done.stderr.decode()}")
    return str(out)


def size_and_error(job: Job) -> str:
    """Compares the cache of the job's few distinct clips with those clips."""
    few, rows = f"{job.cache_dir}-few", draws.read_rows(job)[: job.period]
    cached = sum(path.stat().st_size for path in Path(few).rglob("*-of-*"))
    original = sum(Path(row["path"]).stat().st_size for row in rows)
    options = {"batch_size": job.period, "shuffle": False, "compact": True, "on_error": "raise", "prefetch": 0}
    videos = []
    for data in ({"cache_dir": few}, {"manifest": f"{job.cache_dir}.jsonl"}):
        with mmpre.load(job.recipe, job.split, **options, **data) as stream:
            videos.append(next(stream)["video"].astype(np.int16))
    error = np.abs(videos[0] - videos[1]).mean()
    return f"  {cached / len(rows) / 1e6:.2f} MB a clip, {cached / original:.2f} of the files' size; error {error:.1f}"


def entrants_of(recipe: str, split: str, clips: str) -> list[Entrant]:
    cached = [Entrant(recipe, split, side, clips, cache="video") for side in ("peer", "mmpre")]
    return [Entrant(recipe, split, "floor", clips), *cached, dataclasses.replace(cached[-1], compact=True)]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("tools/benchmark video_caches", description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("places", metavar="FOLDER", type=Path, nargs="+", help="clips, or single files")
    add("--av-clips", metavar="FOLDER", type=Path, nargs="+", help="other clips for av_sync")
    add("--cases", nargs="+", choices=CASES, default=_DEFAULT_CASES, help="default: all but the last")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--seconds", type=float, default=1.0, help="how long batches are taken in one turn; default: %(default)s")
    add("--clips", type=int, default=8, help="the clips in a set; default: %(default)s")
    add("--inputs", metavar="FOLDER", type=Path, help="keep the prepared inputs here, as `recipes` does")
    options = parser.parse_args(argv)
    sources = Sources(options.places, options.av_clips or options.places, options.clips)
    with tempfile.TemporaryDirectory(prefix="mmpre-benchmark-") as work, Hosts() as hosts:
        bench = _CacheBench(hosts, Path(work), (options.inputs or Path(work)).resolve(), sources)
        for side in ("floor", "peer", "mmpre"):
            hosts.start(SIDES[side])
        try:
            for recipe, split, clips in (CASES[name] for name in options.cases):
                entrants = entrants_of(recipe, split, clips)
                title = f"{recipe} {split} (files: {bench.prepared(entrants[0]).description})"
                summary = size_and_error(bench.job(entrants[-1]))
                hosts.wait()
                figures = races.race(bench, entrants, options.rounds, options.seconds)
                print(f"\n{tables.table(title, figures)}\n{summary}", flush=True)
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
