"""Finds the user's clips and images, and turns them into manifests, caches and further sets in a work folder."""

import dataclasses
import itertools
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import mmpre.media
from tools.bench import draws, floor
from tools.bench.cases import BenchmarkError, Job, Row

NAMES = 4000  # More than a rival gets through, so that each example is a file that it has not seen.

_CLIP_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_QUESTION = "What is the most striking thing in this picture?"
_ENCODINGS = {
    "720p": (".mp4", 720, "-c:v libx264 -preset fast -crf 23 -c:a aac -ar 44100 -ac 2"),
    "240p": (".webm", 240, "-c:v libvpx-vp9 -crf 33 -b:v 0 -deadline good -cpu-used 4 -c:a libopus -ar 48000"),
}
SETS = ("given", *_ENCODINGS)

_T = TypeVar("_T")


class NoInputError(BenchmarkError):
    """The folders hold nothing for a case, which is then left out."""


@dataclasses.dataclass(frozen=True)
class Clip:
    path: Path
    frames: int
    fps: float
    sound_seconds: float
    regular: bool  # Whether its header alone locates every frame.

    def misfit(self, recipe: str) -> str | None:
        """Returns why the recipe cannot be measured on this clip, if so."""
        if recipe == "ssv2":
            return "it has fewer than 16 frames" if self.frames < 16 else None
        if not self.sound_seconds:
            return "it has no sound"
        seconds = self.frames / self.fps
        if min(seconds, self.sound_seconds) < draws.SHORTEST_AV_SECONDS:
            return f"it is shorter than {draws.SHORTEST_AV_SECONDS} s"
        return None


def _files(places: Iterable[Path], suffixes: Sequence[str]) -> list[Path]:
    found = (file for place in places for file in (place.rglob("*") if place.is_dir() else [place]))
    return sorted({file.resolve() for file in found if file.suffix.lower() in suffixes and file.is_file()})


def _spread(items: Sequence[_T], count: int) -> list[_T]:
    """Returns all the items, starting with about `count` evenly spaced ones."""
    step = max(1, len(items) // count)
    return [item for first in range(step) for item in items[first::step]]


def read_clip(path: Path) -> Clip:
    info = mmpre.media.probe(path)
    if not info.has_video:
        raise BenchmarkError(f"{path}: it has no picture.")
    index = floor.read_index(str(path))
    sound_seconds = len(mmpre.media.read_audio(path)) / draws.SAMPLE_RATE if info.has_audio else 0.0
    regular = info.constant_rate and path.suffix.lower() in (".mp4", ".m4v", ".mov")
    return Clip(path, info.num_frames, index.fps, sound_seconds, regular)


def find_clips(places: Sequence[Path], recipe: str, count: int, note: Callable[[str], None]) -> list[Clip]:
    """Returns up to `count` clips that suit the recipe, and notes those that it passes over."""
    clips: list[Clip] = []
    for path in _spread(_files(places, _CLIP_SUFFIXES), count):
        try:
            clip = read_clip(path)
        except (mmpre.MediaError, BenchmarkError) as error:
            note(f"Left out of {recipe}: {error}")
            continue
        if misfit := clip.misfit(recipe):
            note(f"Left out of {recipe}: {path}: {misfit}.")
            continue
        clips.append(clip)
        if len(clips) == count:
            break
    if not clips:
        raise NoInputError(f"found no clip that suits {recipe}.")
    return clips


def transcode(clip: Clip, name: str, out: Path) -> Clip:
    """Encodes a clip's first 12 s as one of the further sets, whose name is its short side."""
    suffix, side, codecs = _ENCODINGS[name]
    # An enlarged picture is smoother than a real one and so cheaper to decode. Grain gives it a real one's bit rate.
    grain = ",noise=alls=4:allf=t" if name == "720p" else ""
    scale = f"scale={side}:{side}:force_original_aspect_ratio=increase:force_divisible_by=2{grain},format=yuv420p"
    path = out.with_suffix(suffix)
    command = ["ffmpeg", "-nostdin", "-v", "error", "-i", str(clip.path), "-t", "12", "-vf", scale, *codecs.split()]
    if failure := subprocess.run([*command, str(path)], capture_output=True, text=True).stderr.strip():
        raise BenchmarkError(f"ffmpeg cannot make the {name} set of {clip.path}: {failure}")
    return read_clip(path)


def find_objects(places: Sequence[Path], count: int) -> list[Row]:
    """Returns rows for up to `count` images of a COCO instances file, each with its largest outlined object."""
    images = {path.name: path for path in _files(places, (".jpg", ".jpeg", ".png"))}
    for file in _files(places, (".json",)):
        try:
            coco = json.loads(file.read_bytes())
            names = {category["id"]: category["name"] for category in coco["categories"]}
            outlined = [each for each in coco["annotations"] if isinstance(each["segmentation"], list)]
            largest = {each["image_id"]: each for each in sorted(outlined, key=lambda each: each.get("area", 0))}
            rows = [
                {"path": str(path), "segmentation": each["segmentation"], "name": names[each["category_id"]]}
                for image in coco["images"]
                if (path := images.get(Path(image["file_name"]).name)) and (each := largest.get(image["id"]))
            ]
        except (ValueError, LookupError, TypeError):  # Some other JSON file.
            continue
        if rows:
            return _spread(rows, count)[:count]
    raise NoInputError("found no COCO instances file with its images.")


def image_row(recipe: str, found: Row) -> Row:
    """Makes up the recipe's text for a row of `find_objects`."""
    if recipe == "molmo":
        return {"path": found["path"], "question": _QUESTION, "answer": f"A large {found['name']}, in plain view."}
    return {"path": found["path"], "sentence": f"the big {found['name']}", "segmentation": found["segmentation"]}


def write_rows(path: Path, rows: Iterable[Row]) -> str:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return str(path)


def link_many(rows: Sequence[Row], folder: Path, count: int = NAMES) -> list[Row]:
    """Returns `count` rows that take the given ones in turn, each under a file name of its own in a new `folder`."""
    folder.mkdir()
    linked: list[Row] = []
    for number, row in zip(range(count), itertools.cycle(rows)):
        path = folder / f"{number:05}{Path(row['path']).suffix}"
        if number < len(rows):
            shutil.copyfile(row["path"], path)
        else:
            os.link(linked[number % len(rows)]["path"], path)
        linked.append({**row, "path": str(path)})
    return linked


def write_huge_manifest(job: Job, path: Path, count: int) -> str:
    """Writes a CSV of `count` rows with distinct paths, which lead to the job's files through linked folders."""
    files = [Path(row["path"]) for row in draws.read_rows(job)]
    with path.open("w", encoding="utf-8") as lines:
        lines.write("path,label\n")
        for first in range(0, count, len(files)):
            folder = path.with_name(f"{path.stem}_{first}")
            folder.symlink_to(files[0].parent)
            lines.writelines(f"{folder.name}/{file.name},0\n" for file in files[: count - first])
    return str(path)
