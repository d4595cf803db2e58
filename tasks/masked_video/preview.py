"""Shows the patches that masked modelling hides."""

from collections.abc import Iterator, Sequence

import einops
import numpy as np

from mmpre.jobs.preview import pixels, video_panels
from mmpre.jobs.preview.markup import Html, figure, grid, panel, player, still, tag
from mmpre.jobs.preview.slots import Panel, Slot
from mmpre.ops.image.geometry import height_and_width

from . import patches

_HIDDEN_COLOR = (43, 47, 58)


def _shows(slot: Slot) -> set[str]:
    is_masked = slot.info("mask").modality == "patch_mask" and "mask" in slot.features
    return {"video", "mask", "targets"} if is_masked and pixels.frame_axes(slot, "video") == 1 else set()


def _render(slots: Sequence[Slot]) -> Iterator[Html]:
    """Shows the clip, what is left visible of it, and the targets in their places."""
    slot = slots[0]
    settings, video = slot.info("mask").details, pixels.to_images(slot, "video")
    mask, tubelet, patch = slot.features["mask"], settings["tubelet"], height_and_width(settings["patch"])
    if mask.size * tubelet * patch[0] * patch[1] != video[..., 0].size:
        yield from video_panels.clip_panels([slot], "video")  # A later step has resized one of them.
        return
    tokens = patches.token_grid(video.shape[:3], tubelet=tubelet, patch=patch)
    hidden = einops.repeat(mask.reshape(tokens), "t h w -> (t u) (h p) (w q) 1", u=tubelet, p=patch[0], q=patch[1])
    blank = np.array(_HIDDEN_COLOR, np.uint8)
    rows = {"video": video, "visible": np.where(hidden, blank, video)}
    if "targets" in slot.features:
        placed = patches.unpatchify(
            slot.features["targets"][None], grid=tokens, patch=patch, tubelet=tubelet, mask=mask[None]
        )
        scale, shift = (0.2, 0.5) if settings["standardize"] else (1, 0)
        targets = pixels.levels(np.moveaxis(placed.numpy()[0], 0, -1), scale, shift)
        rows["standardised targets" if settings["standardize"] else "targets"] = np.where(hidden, targets, blank)
    chosen = video_panels.chosen_frames(len(video))[:: tubelet if len(video) > 8 else 1]
    numbers = slot.notes.get("video_frames", np.zeros(0))
    captions = video_panels.frame_captions(numbers if numbers.shape == video.shape[:1] else None, len(video))
    columns = max(5, len(chosen) + 1)
    strips = [
        tag(
            "div.strip",
            tag("span", name),
            grid(
                [
                    figure(player(clip, video_panels.FLIP_BOOK_FPS), "playing"),
                    *(figure(still(clip[index], 224), captions[index]) for index in chosen),
                ],
                columns,
            ),
        )
        for name, clip in rows.items()
    ]
    note = f"{mask.sum():,} of {mask.size:,} tokens hidden, each {tubelet} x {patch[0]} x {patch[1]} pixels"
    yield panel(f"{settings['kind']} mask", strips, note=note)


PANELS = [Panel(_shows, _render)]
