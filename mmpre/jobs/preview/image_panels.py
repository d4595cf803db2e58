"""Shows an `image` with whatever annotates it: boxes and masks, or a referring mask and its sentences."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ImageColor

from mmpre.jobs.preview.markup import Html, color, figure, grid, panel, picture, picture_url, tag
from mmpre.jobs.preview.samples import Slot
from mmpre.ops.image import coco_masks
from mmpre.ops.text import vocabularies

_REFERRED_COLOR = "#ff2d87"


class _Object(NamedTuple):
    number: int
    name: str
    color: str


def image_panels(slot: Slot, image: np.ndarray) -> Iterator[Html]:
    """Shows uint8 [H, W, 3] plain, and then annotated."""
    figures, beside = [figure(picture(image), "image")], []
    if shapes := _object_shapes(slot):
        objects = _labelled_objects(slot, next(iter(shapes.values())))
        figures.append(figure(_annotated(image, objects, **shapes), " and ".join(shapes)))
        beside += _legend(objects)
    if (referred := _referred_mask(slot, image)) is not None:
        key, mask = referred
        figures.append(figure(picture(_spotlit(image, mask)), f"{key}: {np.mean(mask):.1%} of the pixels"))
    beside += _sentences(slot)
    yield panel("Image", grid([*figures, tag("div.aside", beside)], 3))


def _fitted(mask: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Stretches a mask of any size over the image: float32 [H, W] in 0..1."""
    return cv2.resize(mask.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT).clip(0, 1)


def _outlined(image: np.ndarray, mask: np.ndarray, tint: str) -> np.ndarray:
    contours, _ = cv2.findContours((mask >= 0.5).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(image, contours, -1, ImageColor.getrgb(tint), 1 + max(image.shape) // 600)


def _spotlit(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Darkens all but the object. It keeps its own colours, which its sentence may name."""
    mask = _fitted(mask, image)
    return _outlined((image * (0.3 + 0.7 * mask[..., None])).astype(np.uint8, order="C"), mask, _REFERRED_COLOR)


def _tinted(image: np.ndarray, mask: np.ndarray, tint: str) -> np.ndarray:
    mask, out = _fitted(mask, image), image.copy()
    inside = mask >= 0.5
    out[inside] = image[inside] * 0.65 + np.array(ImageColor.getrgb(tint)) * 0.35
    return _outlined(out, mask, "white")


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
    background = tag("image", href=picture_url(image), width=width, height=height)
    return tag("svg", background, frames, names, viewBox=f"0 0 {width} {height}")


def _legend(objects: Sequence[_Object]) -> list[Html]:
    counts = collections.Counter((name, tint) for _, name, tint in objects)
    entries = (
        tag("li", tag("i", style=f"background:{tint}"), name, tag("b", str(count)))
        for (name, tint), count in counts.most_common()
    )
    return [tag("p", f"Objects on the canvas: {counts.total()}"), tag("ul.legend", entries)]


def _referred_mask(slot: Slot, image: np.ndarray) -> tuple[str, np.ndarray] | None:
    """Returns the mask's feature, and its values on the image's square."""
    features = slot.features
    if len(slot.shape("mask")) == 2:
        return "mask", features["mask"]
    if "mask_rle" in features and "inverse" in features:
        own = coco_masks.decode_rle(features["mask_rle"]).astype(np.float32, order="C")
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return "mask_rle", cv2.warpAffine(own, features["inverse"], image.shape[1::-1], flags=flags)
    return None


def _sentences(slot: Slot) -> Iterator[Html]:
    """Decodes `tokens`, so that a sentence that was cut shows as the model reads it."""
    settings = slot.settings("tokenize_sentences")
    if not settings or "tokens" not in slot.features:
        return
    vocabulary = vocabularies.build_vocabulary(settings["tokenizer"], image_tokens=False)
    tokens = np.atleast_2d(slot.features["tokens"])
    for row, real in zip(tokens, np.atleast_2d(slot.features.get("token_mask", tokens != 0)), strict=True):
        if real.any():
            text = vocabulary.decode(row[real][1:-1].tolist())
            yield tag("blockquote", text, tag("small", f"{real.sum()} of {len(row)} tokens"))
