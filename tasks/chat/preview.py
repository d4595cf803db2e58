"""Shows a chat: its images and frames with their times, and its text, coloured by loss."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mmpre.core.features import IGNORED_LABEL
from mmpre.core.steps import Example
from mmpre.jobs.preview import pixels, token_panels
from mmpre.jobs.preview.markup import Html, figure, grid, panel, still, tag
from mmpre.jobs.preview.slots import Panel, Slot

from .models import ChatModel, Visual
from .planner import decode_media, media_token_ids

_SHOWN = (
    *("input_ids", "attention_mask", "labels", "position_ids", "mm_token_type_ids", "sequence_ids", "tile_mask"),
    *(
        "pixel_values",
        "image_grid_thw",
        "pixel_values_videos",
        "video_grid_thw",
        "second_per_grid_ts",
        "for_generation",
    ),
)
_MOST_FRAMES = 24
_FRAME_PIXELS, _IMAGE_PIXELS = 132, 300


def _notes(example: Example, _: Example) -> Example:
    return (
        {"media_plan": tf.strings.reduce_join(example["media_plan"], separator="\n")} if "media_plan" in example else {}
    )


def _shows(slot: Slot) -> Sequence[str]:
    is_chat = "media_plan" in slot.notes and {"input_ids", "attention_mask", "labels"} <= {*slot.features}
    return (*_SHOWN, *(key for key in slot.features if key.startswith(("packed_", "dummy_")))) if is_chat else ()


def _render(slots: Sequence[Slot]) -> Iterator[Html]:
    """Shows the whole sequence as a strip, and then each row in it."""
    for slot in slots:
        features, info = slot.features, slot.info("input_ids")
        model, tokenizer = info.details["model"], info.load_vocabulary().pretrained
        ids, is_real = features["input_ids"], features["attention_mask"] != 0
        is_media = np.isin(ids, list(media_token_ids(tokenizer, model.TOKENS).values()))
        tests = [~is_real, features["labels"] != IGNORED_LABEL, is_media]
        kinds = np.select(tests, ["padding", "loss", "image"], "text without loss")
        owners = features.get("sequence_ids", np.where(is_real, 0, -1))
        yield token_panels.overview(kinds, {"example": owners} if "sequence_ids" in features else {})
        filled = dict.fromkeys(model.PIXEL_KEYS.values(), 0)
        for number, plan in enumerate(slot.notes["media_plan"].split("\n")):
            blocks = []
            for visual in (planned.visual for planned in decode_media(plan)):
                key = model.PIXEL_KEYS[visual.kind]
                units, filled[key] = slice(filled[key], filled[key] + visual.units), filled[key] + visual.units
                blocks += _pictures(slot, model, visual, units) if key in features else []
            text = _text(tokenizer, ids[owners == number], kinds[owners == number])
            title, note = token_panels.row_heading(slot, number, "Media and text")
            yield panel(title, tag("div.conversation", tag("div.crops", blocks) if blocks else None, text), note=note)


def _pictures(slot: Slot, model: ChatModel, visual: Visual, units: slice) -> list[Html]:
    key = model.PIXEL_KEYS[visual.kind]
    pictures = model.read(slot.features[key][units], visual)

    def shown(number: int, side: int) -> Html:
        return still(pixels.to_levels(slot, key, pictures[number]), 2 * side)

    def block(content: Any, caption: str, width: int) -> Html:
        return tag("div", figure(content, caption), style=f"width:{width}px")

    if visual.kind == "video":
        chosen = np.unique(np.linspace(0, len(pictures) - 1, _MOST_FRAMES).round().astype(int)).tolist()
        frames = (block(shown(at, _FRAME_PIXELS), f"{visual.seconds[at]:.2f} s", _FRAME_PIXELS) for at in chosen)
        count = f"{len(chosen)} of {len(pictures)}" if len(chosen) < len(pictures) else len(pictures)
        caption = f"{count} frames of {pictures[0].shape[1]}x{pictures[0].shape[0]}, {sum(visual.runs):,} tokens"
        return [tag("div", figure(tag("div.crops", frames, style="gap:4px"), caption))]
    caption = f"{pictures[-1].shape[1]}x{pictures[-1].shape[0]}, {visual.runs[-1]:,} tokens"
    whole = block(shown(-1, _IMAGE_PIXELS), caption, _IMAGE_PIXELS * 2 // 3)
    if len(pictures) == 1:
        return [whole]
    _, rows, columns = visual.grid
    tiles = grid((shown(at, _FRAME_PIXELS) for at in range(rows * columns)), columns)
    return [block(tiles, f"{rows} x {columns} tiles", _IMAGE_PIXELS * columns // max(rows, columns)), whole]


def _text(tokenizer: Any, ids: np.ndarray, kinds: np.ndarray) -> Html:
    pieces = []
    for kind, run in token_panels.runs_of(kinds.tolist()):
        count = run.stop - run.start
        words = f"{count:,} tokens" if kind == "image" else tokenizer.decode(ids[run].tolist())
        pieces.append(
            tag({"image": "span.mark", "loss": "span.loss"}.get(kind, "span"), words, title=f"{count} tokens")
        )
    return tag("div.text", tag("p", pieces, style="overflow-wrap:anywhere"))


PANELS = [Panel(_shows, _render, _notes)]
