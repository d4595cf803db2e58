"""Shows a vision-language sequence: its crops, a strip of its tokens, and its text, coloured by loss and subsegment."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import einops
import numpy as np

from mmpre.jobs.preview import images
from mmpre.jobs.preview.markup import Html, color, figure, grid, panel, picture, tag
from mmpre.jobs.preview.samples import Slot
from mmpre.ops.text.vocabularies import TextVocabulary
from mmpre.tasks.vision_language.molmo.crop_layout import CropLayout

_KIND_COLORS = {"image": "#8fb4f5", "text without loss": "#8a93a6", "loss": "#12a566", "padding": "#8a93a622"}
_CROP_PIXELS = 112


def is_sequence(slot: Slot) -> bool:
    return "target_tokens" in slot.features and bool(slot.settings("tokenize_conversation"))


def sequence_panels(slot: Slot) -> Iterator[Html]:
    """Shows the whole sequence as a strip, and then each example in it."""
    features, tokens = slot.features, slot.features["target_tokens"]
    vocabulary = slot.settings("tokenize_conversation")["tokenizer"].vocabulary
    real = tokens >= 0
    losses, subsegments, sequences = (
        features.get(key, np.where(real, 0, -1)) for key in ("loss_masks", "subsegment_ids", "sequence_ids")
    )
    is_image = np.isin(tokens, vocabulary.image_token_ids)
    kinds = np.select([~real, losses > 0, is_image], ["padding", "loss", "image"], "text without loss")
    colors = _colors(subsegments)
    strips = [_strip("loss", kinds, _KIND_COLORS), _strip("subsegment", subsegments, colors)]
    strips += [_strip("example", sequences, _colors(sequences))] if "packed_id" in features else []
    legend = (
        tag("li", tag("i", style=f"background:{tint}"), kind, tag("b", f"{np.sum(kinds == kind):,}"))
        for kind, tint in _KIND_COLORS.items()
    )
    yield panel("Tokens", strips, tag("ul.legend.inline", legend), note=f"{real.sum():,} of {len(tokens):,} used")

    crops = list(_crop_blocks(slot, vocabulary))
    for number in np.unique(sequences[real]).tolist():
        places = np.flatnonzero(real & (sequences == number))
        # Subsegment ids go with the inputs, and a target is the input one place later.
        owners = subsegments[np.minimum(places + 1, places[-1])] if "input_tokens" in features else subsegments[places]
        text = _text(vocabulary, tokens[places], is_image[places], losses[places], owners, colors)
        blocks = [block for place, block in crops if sequences[place] == number]
        title, note = "Crops and text", "a neighbouring crop supplies the dimmed cells" if blocks else ""
        if "packed_id" in features:
            title = f"Example {number}: {features['packed_id'][number]}"
            note = "" if features["packed_valid"][number] else "unreadable, so it has no loss"
        yield panel(title, tag("div.conversation", tag("div.crops", blocks) if blocks else None, text), note=note)


def _colors(ids: np.ndarray) -> dict[int, str]:
    """Colours ids in the order in which they first appear. -1 is padding."""
    used = dict.fromkeys(ids[ids >= 0].tolist())
    return {-1: _KIND_COLORS["padding"]} | {number: color(rank) for rank, number in enumerate(used)}


def _runs(values: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    """Yields each run of equal values, and where it lies."""
    start = 0
    for value, run in itertools.groupby(values):
        stop = start + len(list(run))
        yield value, slice(start, stop)
        start = stop


def _strip(name: str, values: np.ndarray, colors: Mapping[Any, str]) -> Html:
    runs = []
    for value, run in _runs(values.tolist()):
        style = f"flex:{run.stop - run.start};background:{colors[value]}"
        runs.append(tag("i", title=f"{value}: tokens {run.start} to {run.stop - 1}", style=style))
    return tag("div.strip", tag("span", name), tag("div.runs", runs))


def _text(
    vocabulary: TextVocabulary,
    tokens: np.ndarray,
    is_image: np.ndarray,
    losses: np.ndarray,
    subsegments: np.ndarray,
    colors: Mapping[int, str],
) -> Html:
    """Returns a line for each subsegment, in which the tokens with a loss are marked."""
    marks = np.select([is_image, tokens == vocabulary.eos_id], ["image", "EOS"], "")
    lines = []
    for subsegment, line in _runs(subsegments.tolist()):
        pieces = []
        for (mark, loss), run in _runs(zip(marks[line].tolist(), losses[line].tolist(), strict=True)):
            ids = tokens[line][run].tolist()
            words = f"{len(ids):,} image tokens" if mark == "image" else mark or vocabulary.decode(ids, False)
            words = " " * (vocabulary.adds_space and not mark) + words  # Its decoding drops a leading space.
            name = "span" + ".mark" * bool(mark) + ".loss" * (loss > 0)
            pieces.append(tag(name, words, title=f"{len(ids)} tokens, loss weight {loss:.3g}"))
        label = tag("small", f"subsegment {subsegment}")
        lines.append(tag("p", label, pieces, style=f"border-color:{colors[subsegment]}"))
    return tag("div.text", lines)


def _crop_blocks(slot: Slot, vocabulary: TextVocabulary) -> Iterator[tuple[int, Html]]:
    """Yields each global crop and each grid of local ones, with the place of its first token."""
    features, layout = slot.features, slot.settings("decode_crops").get("layout")
    if layout is None or not {"images", "image_input_idx"} <= features.keys():
        return
    places = features["image_input_idx"]
    used = np.flatnonzero((places >= 0).any(axis=1))
    firsts = np.array([places[crop][places[crop] >= 0].min() for crop in used], int)
    blocks = np.cumsum(features["target_tokens"] == vocabulary.image_token_ids.start)[firsts - 1]
    for block, run in _runs(blocks.tolist()):
        # The tokens of the crops in one row of the grid are interleaved.
        columns = max(1, int(np.sum(firsts[run] < places[used[run][0]].max())))
        cells = [picture(_crop(slot, layout, crop)) for crop in used[run]]
        is_local = layout.overlaps and block % 2 == 0
        caption = f"local, {len(cells) // columns} x {columns}" if is_local else "global"
        width = columns * _CROP_PIXELS if is_local else 2 * _CROP_PIXELS
        yield firsts[run][0], tag("div", figure(grid(cells, columns), caption), style=f"width:{width}px")


def _crop(slot: Slot, layout: CropLayout, index: int) -> np.ndarray:
    side = layout.patch_size
    values = einops.rearrange(
        slot.features["images"][index], "(h w) (p q c) -> (h p) (w q) c", h=layout.patches, p=side, c=3
    )
    pixels = images.to_levels(slot, "images", values)
    unused = slot.features["image_input_idx"][index].reshape(layout.cells, layout.cells) < 0
    dimmed = unused.repeat(side * layout.pooling, 0).repeat(side * layout.pooling, 1)[: len(pixels), : len(pixels)]
    return np.where(dimmed[..., None], pixels // 3, pixels)
