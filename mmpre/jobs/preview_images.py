"""Shows an `image` with whatever annotates it: boxes and masks, or a referring mask and its sentences."""

import collections
from collections.abc import Iterator

import cv2
import numpy as np
from PIL import ImageColor

from mmpre.jobs import preview_pixels
from mmpre.jobs.preview_batches import Slot
from mmpre.jobs.preview_html import Html, color, figure, grid, panel, picture, picture_url, tag
from mmpre.ops import coco_masks, vocabularies

_REFERRED_COLOR = "#ff2d87"


def image_panels(slot: Slot, image: np.ndarray) -> Iterator[Html]:
    """Shows uint8 [H, W, 3] plain, and then annotated."""
    figures, beside = [figure(picture(image), "image")], []
    if "boxes" in slot.features or "masks" in slot.features:
        figures.append(figure(_objects(slot, image), " and ".join(sorted({"boxes", "masks"} & slot.features.keys()))))
        beside += _legend(slot)
    if (referred := _referred_mask(slot, image)) is not None:
        key, mask = referred
        marked = _tinted(preview_pixels.levels(image, 0.6 / 255, 0), mask, _REFERRED_COLOR)
        figures.append(figure(picture(marked), f"{key}: {np.mean(mask):.1%} of the pixels"))
    beside += _sentences(slot)
    yield panel("Image", grid([*figures, tag("div.aside", beside)], 3))


def _tinted(image: np.ndarray, mask: np.ndarray, tint: str) -> np.ndarray:
    """Returns the image with a mask of 0..1, of any size, laid over the whole of it and outlined."""
    mask = cv2.resize(mask.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    rgb, out = ImageColor.getrgb(tint), image.copy()
    inside = mask > 0
    out[inside] = image[inside] + (np.array(rgb) - image[inside]) * 0.45 * mask[inside, None].clip(0, 1)
    contours, _ = cv2.findContours((mask >= 0.5).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(out, contours, -1, rgb, 1)


def _labelled_objects(slot: Slot) -> list[tuple[int, str, str]]:
    """Returns the index, name and colour of each object that is not padding. Objects of one class share a colour."""
    features = slot.features
    if "object_valid" in features:
        valid = features["object_valid"]
    else:
        listed = features["boxes"] if "boxes" in features else features["masks"]
        valid = (listed > 0).reshape(len(listed), -1).any(axis=1)
    found, colors = [], collections.defaultdict[str, str](lambda: color(len(colors)))
    for index in np.flatnonzero(valid).tolist():
        name = slot.class_name(int(features["labels"][index])) if "labels" in features else f"object {index}"
        name += " (crowd)" if "is_crowd" in features and features["is_crowd"][index] else ""
        found.append((index, name, colors[name]))
    return found


def _objects(slot: Slot, image: np.ndarray) -> Html:
    height, width = image.shape[:2]
    unit, boxes, names = max(height, width) / 400, [], []
    for index, name, tint in _labelled_objects(slot):
        if "masks" in slot.features:
            image = _tinted(image, slot.features["masks"][index], tint)
        if "boxes" in slot.features:
            top, left, bottom, right = slot.features["boxes"][index]
            sides = {"x": left, "y": top, "width": right - left, "height": bottom - top}
            boxes.append(tag("rect", tag("title", name), stroke=tint, stroke_width=1.5 * unit, fill_opacity=0, **sides))
            place = {"x": left + 2 * unit, "y": max(top - 3 * unit, 11 * unit), "font_size": 11 * unit}
            names.append(tag("text.name", name, stroke=tint, stroke_width=3.5 * unit, **place))
    background = tag("image", href=picture_url(image), width=width, height=height)
    return tag("svg", background, boxes, names, viewBox=f"0 0 {width} {height}")


def _legend(slot: Slot) -> list[Html]:
    counts = collections.Counter((name, tint) for _, name, tint in _labelled_objects(slot))
    entries = (
        tag("li", tag("i", style=f"background:{tint}"), name, tag("b", str(count)))
        for (name, tint), count in counts.most_common()
    )
    return [tag("p", f"Objects on the canvas: {counts.total()}"), tag("ul.legend", entries)]


def _referred_mask(slot: Slot, image: np.ndarray) -> tuple[str, np.ndarray] | None:
    """Returns the mask's feature, and its values on the image's square."""
    features = slot.features
    if np.ndim(features.get("mask")) == 2:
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
