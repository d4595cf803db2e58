"""Shows an `image` with its referring mask and its sentences."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from mmpre.jobs.preview import pixels, token_panels
from mmpre.jobs.preview.markup import Html, figure, grid, panel, still, tag
from mmpre.jobs.preview.pixels import fitted, outlined
from mmpre.jobs.preview.slots import Panel, Slot
from mmpre.ops.image import coco_masks

_REFERRED_COLOR = "#ff2d87"


def _shows(slot: Slot) -> set[str]:
    has_mask = len(slot.shape("mask")) == 2 or {"mask_rle", "inverse"} <= slot.features.keys()
    return {"image", "mask", "mask_rle", "inverse", "tokens"} if has_mask and pixels.is_image(slot, "image") else set()


def _render(slots: Sequence[Slot]) -> Iterator[Html]:
    slot = slots[0]
    image = pixels.to_images(slot, "image")
    key, mask = _referred_mask(slot, image)
    marked = figure(still(_spotlit(image, mask)), f"{key}: {np.mean(mask):.1%} of the pixels")
    yield panel(
        "Image", grid([figure(still(image), "image"), marked, tag("div.aside", token_panels.quotes(slot, "tokens"))], 3)
    )


def _spotlit(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Darkens all but the object. It keeps its own colours, which its sentence may name."""
    mask = fitted(mask, image)
    return outlined((image * (0.3 + 0.7 * mask[..., None])).astype(np.uint8, order="C"), mask, _REFERRED_COLOR)


def _referred_mask(slot: Slot, image: np.ndarray) -> tuple[str, np.ndarray]:
    """Returns the mask's feature, and its values on the image's square."""
    if len(slot.shape("mask")) == 2:
        return "mask", slot.features["mask"]
    own = coco_masks.decode_rle(slot.features["mask_rle"]).astype(np.float32, order="C")
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return "mask_rle", cv2.warpAffine(own, slot.features["inverse"], image.shape[1::-1], flags=flags)


PANELS = [Panel(_shows, _render)]
