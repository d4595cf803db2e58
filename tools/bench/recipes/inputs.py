"""Finds the user's clips and images, and turns them into sets of many sizes, and manifests."""

import dataclasses
import itertools
import json
import os
import random
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from PIL import Image, JpegImagePlugin

import mmpre.media
from tools.bench.harness import floor
from tools.bench.harness.host import BenchmarkError
from tools.bench.recipes import draws
from tools.bench.recipes.cases import AV_RECIPES, Job, Row

NAMES = 4000  # More than a side gets through, so that each example is a file that it has not seen.

_CLIP_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi")
_QUESTION = "What is the most striking thing in this picture?"
_OWN_SIZES = 1500  # More than any look-up keyed by size holds.
# Suffix, height, filters and codecs. An enlarged picture is smoother than a real one and so cheaper to decode; grain
# gives it a real one's bit rate. Something-Something v2's clips are 240 high, at 12 fps, and last 2 to 6 s.
_ENCODINGS = {
    "720p": (".mp4", 720, ",noise=alls=4:allf=t", "-c:v libx264 -preset fast -crf 23 -c:a aac -ar 44100 -ac 2"),
    "240p": (".webm", 240, "", "-c:v libvpx-vp9 -crf 33 -b:v 0 -deadline good -cpu-used 4 -c:a libopus -ar 48000"),
    "ssv2": (".webm", 240, ",fps=12", "-c:v libvpx-vp9 -crf 33 -b:v 0 -deadline good -cpu-used 4 -an"),
}
SETS = ("given", *_ENCODINGS)

_T = TypeVar("_T")


class NoInputError(BenchmarkError):
    """The folders hold nothing for a case, which is then left out."""


@dataclasses.dataclass(frozen=True)
class Clip:
    path: Path
    codec: str
    height: int
    width: int
    frames: int
    fps: float
    audio_seconds: float
    regular: bool  # Whether its header alone locates every frame.

    def misfit(self, recipe: str) -> str | None:
        """Returns why the recipe cannot be measured on this clip, if so."""
        if recipe not in AV_RECIPES:
            return "it has fewer than 16 frames" if self.frames < 16 else None
        if not self.audio_seconds:
            return "it has no audio"
        seconds = self.frames / self.fps
        if min(seconds, self.audio_seconds) < draws.SHORTEST_AV_SECONDS:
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
        raise BenchmarkError(f"{path}: it has no video.")
    index = floor.read_index(str(path))
    audio_seconds = len(mmpre.media.read_audio(path)) / draws.SAMPLE_RATE if info.has_audio else 0.0
    regular = info.constant_rate and path.suffix.lower() in (".mp4", ".m4v", ".mov")
    return Clip(path, info.video_codec, info.height, info.width, info.num_frames, index.fps, audio_seconds, regular)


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


def _ffmpeg(source: Path, options: str, out: Path) -> None:
    command = ["ffmpeg", "-nostdin", "-v", "error", "-i", str(source), *options.split(), str(out)]
    if failure := subprocess.run(command, capture_output=True, text=True).stderr.strip():
        raise BenchmarkError(f"ffmpeg cannot convert {source}: {failure}")


def make_set(clips: Sequence[Clip], name: str, count: int, folder: Path) -> list[Clip]:
    """Returns `count` clips of one of SETS. The given ones are used in turn, and cut narrower each time round.

    In the set "given" they are first used as they are, and then encoded as H.264 with their own bits per pixel.
    """
    made = []
    for number, clip in zip(range(count), itertools.cycle(clips)):
        if name == "given" and number < len(clips):
            made.append(clip)
            continue
        share = 1 if number < len(clips) else 1 - 0.2 * number / count
        bit_rate = round(8 * share * clip.path.stat().st_size * clip.fps / clip.frames)
        own = (".mp4", clip.height, "", f"-c:v libx264 -b:v {bit_rate} -c:a copy")
        suffix, height, filters, codecs = _ENCODINGS.get(name, own)
        seconds = 2 + 4 * (number + 0.5) / count if name == "ssv2" else 12
        out = folder / f"{number}{suffix}"
        _ffmpeg(clip.path, f"-t {seconds} -vf crop=iw*{share},scale=-2:{height}{filters},format=yuv420p {codecs}", out)
        made.append(read_clip(out))
    return made


def describe(clips: Sequence[Clip]) -> str:
    """Returns the codecs and the range of sizes and lengths, to print beside the figures."""

    def span(values: Iterable[float]) -> str:
        ordered = sorted(map(round, values))
        return "-".join(map(str, dict.fromkeys([ordered[0], ordered[-1]])))

    size = f"{span(clip.width for clip in clips)} x {span(clip.height for clip in clips)}"
    codecs = "/".join(sorted({clip.codec.upper() for clip in clips}))
    return f"{codecs}, {size}, {span(clip.frames for clip in clips)} frames"


def write_frames(clip: Clip, folder: Path) -> Path:
    """Writes a clip as a folder of JPEG frames, named as `ssv2_frames` expects."""
    folder.mkdir()
    _ffmpeg(clip.path, "-q:v 2", folder / "img_%05d.jpg")
    return folder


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
                {"path": str(path), "name": names[each["category_id"]]}
                | {key: each[key] for key in ("bbox", "segmentation")}
                for image in coco["images"]
                if (path := images.get(Path(image["file_name"]).name)) and (each := largest.get(image["id"]))
            ]
        except (ValueError, LookupError, TypeError):  # Some other JSON file.
            continue
        if rows:
            return _spread(rows, count)[:count]
    raise NoInputError("found no COCO instances file with its images.")


def vary_sizes(found: Sequence[Row], folder: Path, count: int = _OWN_SIZES) -> list[Row]:
    """Returns 2 * `count` rows of `find_objects`, with `height` and `width`. Every other has a size of its own.

    Those lose up to a fifth at the right and the bottom, which moves no outline. They keep their JPEG's quality.
    """
    rows, generator = [], random.Random(0)
    for number, row in enumerate(link_many(found, folder, count)):
        with Image.open(row["path"]) as image:
            width, height = (round(side * generator.uniform(0.8, 1)) for side in image.size)
            quality: Row = {"quality": 90}
            if isinstance(image, JpegImagePlugin.JpegImageFile):
                quality = {"qtables": image.quantization, "subsampling": JpegImagePlugin.get_sampling(image)}
            path = folder / f"cut{number:05}.jpg"
            image.crop((0, 0, width, height)).convert("RGB").save(path, **quality)
            rows.append({**row, "height": image.height, "width": image.width})
            rows.append({**row, "path": str(path), "height": height, "width": width})
    return rows


def write_image_manifests(rows: Sequence[Row], folder: Path) -> dict[str, str]:
    """Makes up each image recipe's text for rows of `vary_sizes`, and returns its manifest."""

    def write(name: str, cells: Callable[[Row], Row]) -> str:
        return write_rows(folder / f"{name}.jsonl", ({"path": row["path"], **cells(row)} for row in rows))

    coco = {
        "categories": [{"id": 1, "name": "object"}],
        "images": [
            {"id": number, "file_name": row["path"], "height": row["height"], "width": row["width"]}
            for number, row in enumerate(rows)
        ],
        "annotations": [
            {"id": number, "image_id": number, "category_id": 1, **{key: row[key] for key in ("bbox", "segmentation")}}
            for number, row in enumerate(rows)
        ],
    }
    (folder / "instances.json").write_text(json.dumps(coco))
    referring = write("refs", lambda row: {"sentence": f"the big {row['name']}", "segmentation": row["segmentation"]})
    return {
        "molmo": write("chats", lambda row: {"question": _QUESTION, "answer": f"A large {row['name']} in plain view."}),
        "refcoco": referring,
        "refcocog": referring,
        "image_boxes": str(folder / "instances.json"),
        "image_classification": write("classes", lambda row: {"label": row["name"]}),
    }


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
        if os.path.isdir(row["path"]):
            path.symlink_to(row["path"])
        elif number < len(rows):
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
