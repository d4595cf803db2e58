"""Shows an image beside its caption, and puts NaFlex's patches together again."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import einops

from mmpre.core.steps import Example
from mmpre.jobs.preview import pixels, token_panels
from mmpre.jobs.preview.markup import Html, panel, still, tag
from mmpre.jobs.preview.slots import Panel, Slot

from . import naflex

_KEY = "pixel_values"
_SHOWN = (_KEY, "pixel_attention_mask", "input_ids", "attention_mask", "fixed_length")


def _shows(slot: Slot) -> Sequence[str]:
    has_patches = slot.info(_KEY).layout == naflex.LAYOUT and {_KEY, "spatial_shapes"} <= {*slot.features}
    is_pair = "caption_list" in slot.member.rows.schema.names and pixels.is_image(slot, _KEY)
    return _SHOWN if has_patches or is_pair else ()


def _render(slots: Sequence[Slot]) -> Iterator[Html]:
    slot, note = slots[0], ""
    if slot.info(_KEY).layout == naflex.LAYOUT:
        patches, (rows, columns) = slot.features[_KEY], slot.features["spatial_shapes"]
        side = math.isqrt(patches.shape[1] // 3)
        values = einops.rearrange(patches[: rows * columns], "(r c) (y x k) -> (r y) (c x) k", r=rows, y=side, x=side)
        image, note = pixels.to_levels(slot, _KEY, values), f"{rows * columns} of {len(patches)} patches"
    else:
        image = pixels.to_images(slot, _KEY)
    mask = {"attention_mask": slot.notes["caption_mask"]} if "caption_mask" in slot.notes else {}
    quotes = list(token_panels.quotes(dataclasses.replace(slot, features=slot.features | mask), "input_ids"))
    title = f"{_KEY} and input_ids" if quotes else _KEY
    yield panel(title, tag("div.beside", tag("div.still", still(image)), tag("div", quotes)), note=note)


def _notes(example: Example, _: Example) -> Example:
    """SigLIP takes no mask, so its batches do not say where a caption ends."""
    return {"caption_mask": example["attention_mask"]} if {"caption_list", "attention_mask"} <= {*example} else {}


PANELS = [Panel(_shows, _render, _notes)]
