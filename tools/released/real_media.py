"""Manifests for a folder of real media, with invented annotations."""

import csv
import json
from pathlib import Path

from PIL import Image

_VIDEO_SUFFIXES = (".avi", ".mkv", ".mov", ".mp4", ".ts", ".webm")
_IMAGE_SUFFIXES = (".jpeg", ".jpg", ".png", ".webp")


def write_manifests(media: Path, inputs: Path) -> set[str]:
    """Replaces the manifests in `inputs` for which `media` has files. Returns their names."""
    paths = sorted(media.resolve().rglob("*"))
    videos = [str(path) for path in paths if path.suffix.lower() in _VIDEO_SUFFIXES]
    images = [path for path in paths if path.suffix.lower() in _IMAGE_SUFFIXES]
    written = set()
    for name in ("clips.csv", "offsets.csv") if videos else ():
        with open(inputs / name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("path", "label"), *((path, row % 3) for row, path in enumerate(videos))])
        written.add(name)
    for name, text in _image_manifests(images).items() if images else ():
        (inputs / name).write_text(text)
        written.add(name)
    return written


def _image_manifests(paths: list[Path]) -> dict[str, str]:
    conversations, referring, images, annotations = "", "", [], []
    for row, path in enumerate(paths):
        with Image.open(path) as image:
            width, height = image.size
        triangle = [[width / 4, height / 4, width * 3 / 4, height / 4, width / 2, height * 3 / 4]]
        conversations += json.dumps({"path": str(path), "caption": f"Image {row}."}) + "\n"
        referring += json.dumps({"path": str(path), "sentence": "the middle", "segmentation": triangle}) + "\n"
        images.append({"id": row, "file_name": str(path), "height": height, "width": width})
        box = [width / 4, height / 4, width / 2, height / 2]
        annotations.append({"id": row, "image_id": row, "category_id": 1, "bbox": box, "segmentation": triangle})
    instances = {"categories": [{"id": 1, "name": "middle"}], "images": images, "annotations": annotations}
    return {"conversations.jsonl": conversations, "referring.jsonl": referring, "instances.json": json.dumps(instances)}
