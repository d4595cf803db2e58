"""Shows a vision-language sequence: its crops, a strip of its tokens, and its text, coloured by loss and subsegment."""

from collections.abc import Iterator, Mapping, Sequence

import einops
import numpy as np

from mmpre.jobs.preview import pixels, token_panels
from mmpre.jobs.preview.markup import Html, figure, grid, panel, still, tag
from mmpre.jobs.preview.slots import Slot
from mmpre.ops.text.vocabularies import TextVocabulary

from .crop_layout import CropLayout

_CROP_PIXELS = 112


def shows(slot: Slot) -> set[str]:
    is_sequence = "target_tokens" in slot.features and slot.info("target_tokens").details.get("has_image_tokens")
    return {"target_tokens", "input_tokens", "images", "image_masks", "packed_id"} if is_sequence else set()


def render(slots: Sequence[Slot]) -> Iterator[Html]:
    """Shows the whole sequence as a strip, and then each example in it."""
    slot = slots[0]
    features, tokens = slot.features, slot.features["target_tokens"]
    vocabulary = slot.info("target_tokens").load_vocabulary()
    real = tokens >= 0
    losses, subsegments, sequences = (
        features.get(key, np.where(real, 0, -1)) for key in ("loss_masks", "subsegment_ids", "sequence_ids")
    )
    is_image = np.isin(tokens, vocabulary.image_token_ids)
    kinds = np.select([~real, losses > 0, is_image], ["padding", "loss", "image"], "text without loss")
    colors = token_panels.id_colors(subsegments)
    examples = {"example": sequences} if "packed_id" in features else {}
    yield token_panels.overview(kinds, {"subsegment": subsegments, **examples})

    crops = list(_crop_blocks(slot, vocabulary))
    for number in np.unique(sequences[real]).tolist():
        places = np.flatnonzero(real & (sequences == number))
        # Subsegment ids go with the inputs, and a target is the input one place later.
        owners = subsegments[np.minimum(places + 1, places[-1])] if "input_tokens" in features else subsegments[places]
        text = _text(vocabulary, tokens[places], is_image[places], losses[places], owners, colors)
        blocks = [block for place, block in crops if sequences[place] == number]
        note = "a neighbouring crop supplies the dimmed cells" if blocks else ""
        title, note = token_panels.row_heading(slot, number, "Crops and text", note)
        yield panel(title, tag("div.conversation", tag("div.crops", blocks) if blocks else None, text), note=note)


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
    for subsegment, line in token_panels.runs_of(subsegments.tolist()):
        pieces = []
        for (mark, loss), run in token_panels.runs_of(zip(marks[line].tolist(), losses[line].tolist(), strict=True)):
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
    features, layout = slot.features, slot.info("images").details.get("layout")
    if layout is None or not {"images", "image_input_idx"} <= features.keys():
        return
    places = features["image_input_idx"]
    used = np.flatnonzero((places >= 0).any(axis=1))
    firsts = np.array([places[crop][places[crop] >= 0].min() for crop in used], int)
    blocks = np.cumsum(features["target_tokens"] == vocabulary.image_token_ids.start)[firsts - 1]
    for block, run in token_panels.runs_of(blocks.tolist()):
        # The tokens of the crops in one row of the grid are interleaved.
        columns = max(1, int(np.sum(firsts[run] < places[used[run][0]].max())))
        cells = [still(_crop(slot, layout, crop)) for crop in used[run]]
        is_local = layout.overlaps and block % 2 == 0
        caption = f"local, {len(cells) // columns} x {columns}" if is_local else "global"
        width = columns * _CROP_PIXELS if is_local else 2 * _CROP_PIXELS
        yield firsts[run][0], tag("div", figure(grid(cells, columns), caption), style=f"width:{width}px")


def _crop(slot: Slot, layout: CropLayout, index: int) -> np.ndarray:
    side = layout.patch_size
    values = einops.rearrange(
        slot.features["images"][index], "(h w) (p q c) -> (h p) (w q) c", h=layout.patches, p=side, c=3
    )
    levels = pixels.to_levels(slot, "images", values)
    unused = slot.features["image_input_idx"][index].reshape(layout.cells, layout.cells) < 0
    dimmed = unused.repeat(side * layout.pooling, 0).repeat(side * layout.pooling, 1)[: len(levels), : len(levels)]
    return np.where(dimmed[..., None], levels // 3, levels)
