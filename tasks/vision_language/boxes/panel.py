"""Shows an `image` with its boxes and masks."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import ImageColor

from mmpre.jobs.preview import pixels
from mmpre.jobs.preview.markup import Html, color, figure, grid, image_url, panel, still, tag
from mmpre.jobs.preview.pixels import fitted, outlined
from mmpre.jobs.preview.slots import Slot


class _Object(NamedTuple):
    number: int
    name: str
    color: str


def shows(slot: Slot) -> set[str]:
    return (
        {"image", "boxes", "masks", "image_info"} if _object_shapes(slot) and pixels.is_image(slot, "image") else set()
    )


def render(slots: Sequence[Slot]) -> Iterator[Html]:
    """Shows the image plain, and then annotated."""
    image, shapes = pixels.to_images(slots[0], "image"), _object_shapes(slots[0])
    objects = _labelled_objects(slots[0], next(iter(shapes.values())))
    annotated = figure(_annotated(image, objects, **shapes), " and ".join(shapes))
    yield panel("Image", grid([figure(still(image), "image"), annotated, tag("div.aside", _legend(objects))], 3))


def _tinted(image: np.ndarray, mask: np.ndarray, tint: str) -> np.ndarray:
    mask, out = fitted(mask, image), image.copy()
    inside = mask >= 0.5
    out[inside] = image[inside] * 0.65 + np.array(ImageColor.getrgb(tint)) * 0.35
    return outlined(out, mask, "white")


def _object_shapes(slot: Slot) -> dict[str, np.ndarray]:
    """Returns those of `boxes` [N, 4] and `masks` [N, h, w] that are there."""
    fits = {"boxes": slot.shape("boxes")[1:] == (4,), "masks": len(slot.shape("masks")) == 3}
    return {key: slot.features[key] for key in fits if fits[key]}


def _labelled_objects(slot: Slot, shapes: np.ndarray) -> list[_Object]:
    """Returns the objects that are not padding. Those of one class share a colour."""
    features = slot.features
    valid = features.get("object_valid", (shapes > 0).reshape(len(shapes), -1).any(axis=1))
    found, colors = [], dict[str, str]()
    for index in np.flatnonzero(valid).tolist():
        name = slot.class_name(int(features["labels"][index])) if "labels" in features else f"object {index}"
        name += " (crowd)" if "is_crowd" in features and features["is_crowd"][index] else ""
        found.append(_Object(index, name, colors.setdefault(name, color(len(colors)))))
    return found


def _annotated(
    image: np.ndarray, objects: Sequence[_Object], boxes: np.ndarray | None = None, masks: np.ndarray | None = None
) -> Html:
    height, width = image.shape[:2]
    unit, frames, names = max(height, width) / 400, [], []
    for index, name, tint in objects:
        if masks is not None:
            image = _tinted(image, masks[index], tint)
        if boxes is not None:
            top, left, bottom, right = boxes[index]
            sides = {"x": left, "y": top, "width": right - left, "height": bottom - top}
            frames.append(
                tag("rect", tag("title", name), stroke=tint, stroke_width=1.5 * unit, fill_opacity=0, **sides)
            )
            place = {"x": left + 2 * unit, "y": max(top - 3 * unit, 11 * unit), "font_size": 11 * unit}
            if right - left > 5 * unit * len(name):  # Small boxes would vanish under their names.
                names.append(tag("text.name", name, stroke=tint, stroke_width=3.5 * unit, **place))
    background = tag("image", href=image_url(image), width=width, height=height)
    return tag("svg", background, frames, names, viewBox=f"0 0 {width} {height}")


def _legend(objects: Sequence[_Object]) -> list[Html]:
    counts = collections.Counter((name, tint) for _, name, tint in objects)
    entries = (
        tag("li", tag("i", style=f"background:{tint}"), name, tag("b", str(count)))
        for (name, tint), count in counts.most_common()
    )
    return [tag("p", f"Objects on the canvas: {counts.total()}"), tag("ul.legend", entries)]
