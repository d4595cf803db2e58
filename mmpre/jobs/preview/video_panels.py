"""Shows images and clips, with their repeats, views and soft targets."""

from collections.abc import Iterator, Sequence

import einops
import numpy as np

from mmpre.jobs.preview import pixels
from mmpre.jobs.preview.markup import Html, figure, grid, panel, player, still, tag
from mmpre.jobs.preview.slots import Slot

FLIP_BOOK_FPS = 6  # Sampled frames are far apart, and have no rate of their own.
_MAX_FRAMES = 16
_MAX_CLASSES = 4


def clip_panels(slots: Sequence[Slot], key: str) -> Iterator[Html]:
    """Shows an image, or [..., T] frames, in each of an example's slots."""
    for number, slot in enumerate(slots, 1):
        video = pixels.to_images(slot, key)
        title = key if len(slots) == 1 else f"{key}, repeat {number} of {len(slots)}"
        if video.ndim == 3:
            yield panel(title, tag("div.still", still(video)))
            continue
        clips = video.reshape(-1, *video.shape[-4:])
        numbers = slot.notes.get(f"{key}_frames", np.zeros(0))
        views = numbers.reshape(-1, clips.shape[1]) if numbers.shape[-1:] == clips.shape[1:2] else []
        if len(clips) == 1:
            frames = _frames(clips[0], frame_captions(views[0] if len(views) else None, clips.shape[1]), columns=8)
            yield panel(
                title, tag("div.beside", player(clips[0], FLIP_BOOK_FPS), tag("div", frames, _soft_target(slot)))
            )
        else:
            yield _views(slot, key, title, clips, views)


def frame_captions(numbers: np.ndarray | None, count: int) -> list[str]:
    return [str(index) for index in range(count)] if numbers is None else [f"frame {number}" for number in numbers]


def chosen_frames(count: int) -> np.ndarray:
    """Returns which frames to show as stills: all, or some evenly spread."""
    return np.linspace(0, count - 1, min(count, _MAX_FRAMES)).round().astype(int)


def _frames(clip: np.ndarray, captions: Sequence[str], *, columns: int) -> Html:
    return grid((figure(still(clip[index], 224), captions[index]) for index in chosen_frames(len(clip))), columns)


def _views(slot: Slot, key: str, title: str, clips: np.ndarray, views: Sequence[np.ndarray] | np.ndarray) -> Html:
    """Shows [N, T, H, W, 3] side by side in one player, and then a strip for each."""
    crops = slot.info(key).details.get("crops", 0)
    rows = []
    for number, clip in enumerate(clips):
        name = f"view {number // crops + 1}, crop {number % crops + 1}" if crops else f"clip {number + 1}"
        numbers = views[number * len(views) // len(clips)] if len(views) else []
        span = tag("small", f"frames {numbers[0]} to {numbers[-1]}") if len(numbers) else None
        strip = grid(
            (still(clip[index], 112) for index in chosen_frames(len(clip))), max(8, len(chosen_frames(len(clip))))
        )
        rows.append(tag("div.strip", tag("span", name, span), strip))
    columns = max(count for count in range(1, 7) if len(clips) % count == 0)
    wall = einops.rearrange(clips, "(y x) t h w c -> t (y h) (x w) c", x=columns)
    shown = tag("div.wall", player(wall, FLIP_BOOK_FPS), style=f"max-width:{columns * 224}px")
    return panel(title, shown, rows, _soft_target(slot), note=f"{len(clips)} clips of {clips.shape[1]} frames")


def _soft_target(slot: Slot) -> Html | None:
    target = np.asarray(slot.features.get("target", 0))
    if target.ndim != 1 or target.dtype.kind != "f" or not slot.has_classes:
        return None
    order = np.argsort(-target, kind="stable")
    shown = [int(label) for label in order[:_MAX_CLASSES] if target[label] > target.min()]
    bars = [
        tag("span.share", f"{slot.class_name(label)} ", tag("b", f"{share:.3f}"), style=f"--share:{share:.0%}")
        for label, share in zip(shown, target[shown], strict=True)
    ]
    rest = target[order[len(shown) :]]
    others = f"{len(rest)} more with {rest.sum():.3f} in all" if len(rest) else None
    return tag("p.target", tag("code", "target"), bars, others)
