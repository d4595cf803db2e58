"""Shows clips: their repeats and views with soft targets, and the patches that masked modelling hides."""

from collections.abc import Iterator, Sequence

import einops
import numpy as np

from mmpre.jobs.preview import images
from mmpre.jobs.preview.markup import Html, figure, grid, panel, picture, player, tag
from mmpre.jobs.preview.samples import Slot
from mmpre.ops.image.geometry import height_and_width
from mmpre.tasks.masked_video import patches

_FLIP_BOOK_FPS = 6  # Sampled frames are far apart, and have no rate of their own.
_MOST_FRAMES = 16
_MOST_CLASSES = 4
_HIDDEN_COLOR = (43, 47, 58)


def clip_panels(slots: Sequence[Slot], key: str) -> Iterator[Html]:
    """Shows a feature of [..., T] frames, in each of an example's slots."""
    for number, slot in enumerate(slots, 1):
        if (video := images.pictures(slot, key)) is None:
            continue
        title = key if len(slots) == 1 else f"{key}, repeat {number} of {len(slots)}"
        if video.ndim == 3:
            yield panel(title, tag("div.still", picture(video)))
            continue
        clips = video.reshape(-1, *video.shape[-4:])
        numbers = slot.notes.get("frames", np.zeros(0)) if key == "video" else np.zeros(0)
        views = numbers.reshape(-1, clips.shape[1]) if numbers.shape[-1:] == clips.shape[1:2] else []
        if len(clips) == 1:
            frames = _frames(clips[0], _captions(views[0] if len(views) else None, clips.shape[1]), columns=8)
            yield panel(
                title, tag("div.beside", player(clips[0], _FLIP_BOOK_FPS), tag("div", frames, _soft_target(slot)))
            )
        else:
            yield _views(slot, title, clips, views)


def _captions(numbers: np.ndarray | None, count: int) -> list[str]:
    return [str(index) for index in range(count)] if numbers is None else [f"frame {number}" for number in numbers]


def _chosen(count: int) -> np.ndarray:
    """Returns which frames to show as stills: all, or some evenly spread."""
    return np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int)


def _frames(clip: np.ndarray, captions: Sequence[str], *, columns: int) -> Html:
    return grid((figure(picture(clip[index], 224), captions[index]) for index in _chosen(len(clip))), columns)


def _views(slot: Slot, title: str, clips: np.ndarray, views: Sequence[np.ndarray] | np.ndarray) -> Html:
    """Shows [N, T, H, W, 3] side by side in one player, and then a strip for each."""
    crops = slot.settings("cut_test_crops").get("crops", 0)
    rows = []
    for number, clip in enumerate(clips):
        name = f"view {number // crops + 1}, crop {number % crops + 1}" if crops else f"clip {number + 1}"
        numbers = views[number * len(views) // len(clips)] if len(views) else []
        span = tag("small", f"frames {numbers[0]} to {numbers[-1]}") if len(numbers) else None
        strip = grid((picture(clip[index], 112) for index in _chosen(len(clip))), max(8, len(_chosen(len(clip)))))
        rows.append(tag("div.strip", tag("span", name, span), strip))
    columns = max(count for count in range(1, 7) if len(clips) % count == 0)
    wall = einops.rearrange(clips, "(y x) t h w c -> t (y h) (x w) c", x=columns)
    shown = tag("div.wall", player(wall, _FLIP_BOOK_FPS), style=f"max-width:{columns * 224}px")
    return panel(title, shown, rows, _soft_target(slot), note=f"{len(clips)} clips of {clips.shape[1]} frames")


def _soft_target(slot: Slot) -> Html | None:
    target = np.asarray(slot.features.get("target", 0))
    if target.ndim != 1 or target.dtype.kind != "f":
        return None
    order = np.argsort(-target, kind="stable")
    shown = [int(label) for label in order[:_MOST_CLASSES] if target[label] > target.min()]
    bars = [
        tag("span.share", f"{slot.class_name(label)} ", tag("b", f"{share:.3f}"), style=f"--share:{share:.0%}")
        for label, share in zip(shown, target[shown], strict=True)
    ]
    rest = target[order[len(shown) :]]
    others = f"{len(rest)} more with {rest.sum():.3f} in all" if len(rest) else None
    return tag("p.target", tag("code", "target"), bars, others)


def is_masked(slot: Slot) -> bool:
    """Says whether the example is one clip with a mask over its patches."""
    return bool(slot.settings("mask_patches")) and "mask" in slot.features and len(slot.shape("video")) == 4


def masked_panels(slot: Slot) -> Iterator[Html]:
    """Shows the clip, what is left visible of it, and the targets in their places."""
    settings, video = slot.settings("mask_patches"), images.pictures(slot, "video")
    mask, tubelet, patch = slot.features["mask"], settings["tubelet"], height_and_width(settings["patch"])
    if video is None or mask.size * tubelet * patch[0] * patch[1] != video[..., 0].size:
        yield from clip_panels([slot], "video")  # A later step has resized one of them.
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
        targets = images.levels(np.moveaxis(placed.numpy()[0], 0, -1), scale, shift)
        rows["standardised targets" if settings["standardize"] else "targets"] = np.where(hidden, targets, blank)
    chosen = _chosen(len(video))[:: tubelet if len(video) > 8 else 1]
    numbers = slot.notes.get("frames", np.zeros(0))
    captions = _captions(numbers if numbers.shape == video.shape[:1] else None, len(video))
    columns = max(5, len(chosen) + 1)
    strips = [
        tag(
            "div.strip",
            tag("span", name),
            grid(
                [
                    figure(player(clip, _FLIP_BOOK_FPS), "playing"),
                    *(figure(picture(clip[index], 224), captions[index]) for index in chosen),
                ],
                columns,
            ),
        )
        for name, clip in rows.items()
    ]
    note = f"{mask.sum():,} of {mask.size:,} tokens hidden, each {tubelet} x {patch[0]} x {patch[1]} pixels"
    yield panel(f"{settings['kind']} mask", strips, note=note)
