"""`mmpre preview`: one page, with nothing outside it, of what a model gets.

What is shown follows from a recipe's features and their info, never from its name or those of its steps.

A page is not exact. Images are JPEG, and clips are H.264 with AAC. Values outside the displayable range are clipped,
and audio over full scale is turned down. Its batches are small, so Mixup pairs other clips than at another batch size.
An image that no step describes is stretched from its least value to its greatest, unless it lies within 0 to 1.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import DataError, MediaError, shorten
from mmpre.jobs.preview import audio_panels, pixels, token_panels, video_panels
from mmpre.jobs.preview.markup import Html, panel, tag
from mmpre.jobs.preview.samples import Sample
from mmpre.jobs.preview.slots import Panel, Slot
from mmpre.jobs.preview.style import STYLE

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_NOT_SHOWN = ("id", "row", "valid")
_MAX_VALUES, _MAX_CHIP_CHARACTERS, _MAX_CHARACTERS = 8, 60, 2000


@dataclasses.dataclass(frozen=True)
class Section:
    """A recipe's part of a page, and how many examples it shows."""

    name: str
    html: Html
    examples: int


def render(sample: Sample) -> Section:
    """Reads the sample, and shows its examples, its bad rows, and the features and steps of its batches."""
    cards, ranges = [], dict[str, list[float]]()
    for slots in sample:
        cards.append(_card(slots, sample.panels))
        for key, values in (item for slot in slots for item in slot.features.items()):
            ranges.setdefault(key, []).extend(_extremes(np.asarray(values)))
    listed = [member.rows for member in sample.members]
    sources = "; ".join(f"{rows.manifest} ({len(rows):,} {'row' if len(rows) == 1 else 'rows'})" for rows in listed)
    html = tag(
        "section",
        tag("h2", sample.name, tag("small", sample.members[0].recipe.split)),
        tag("p", f"From {sources}, with seed {sample.seed}."),
        _bad_rows(sample.problems),
        cards,
        _batch(sample, ranges),
        id=sample.name,
    )
    return Section(sample.name, html, len(cards))


def write(path: str, sections: Sequence[Section]) -> None:
    """Writes the page atomically."""
    links = tag("nav", (tag("a", section.name, href=f"#{section.name}") for section in sections))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"mmpre preview: {', '.join(section.name for section in sections)}"),
        tag("style", Html(STYLE)),
    )
    header = tag("header", tag("h1", tag("b", "mmpre"), "What the model gets"), links if len(sections) > 1 else None)
    page = tag("html", head, tag("body", header, (section.html for section in sections)), lang="en")
    with storage.write_atomic(path) as file:
        file.write(f"<!doctype html>\n{page}\n".encode(errors="replace"))


def _card(slots: Sequence[Slot], panels: Sequence[Panel]) -> Html:
    """Shows each feature once: in a family's panel if one applies, and else in a general one."""
    slot, shown, parts = slots[0], set(_NOT_SHOWN), list[Html]()
    for own in panels:
        if (keys := set(own.shows(slot))) and not keys & shown:
            shown |= keys
            parts += own.render(slots)
    for key in sorted(slot.features.keys() - shown, key=lambda key: (-np.size(slot.features[key]), key)):
        parts += _general_panels(slots, key)
    return tag("article.card", _chips(slot, shown), parts)


def _general_panels(slots: Sequence[Slot], key: str) -> Iterator[Html]:
    """Goes by feature info, and for a feature that no step describes by its shape and type."""
    slot = slots[0]
    info, values = slot.info(key), np.asarray(slot.features[key])
    is_matrix = values.ndim == 2 and values.dtype.kind == "f" and min(values.shape) > _MAX_VALUES
    if info.vocabulary is not None:
        yield panel(key, token_panels.quotes(slot, key))
    elif pixels.frame_axes(slot, key) is not None:
        yield from video_panels.clip_panels(slots, key)
    elif info.modality in ("audio", "spectrogram") or is_matrix:
        if f"{key}_waveform" in slot.notes:
            yield audio_panels.waveform_panel(slot, key)
        yield from audio_panels.spectrogram_panels(slot, key)
    elif _is_long_text(values):
        yield panel(key, (tag("blockquote", shorten(str(text), _MAX_CHARACTERS)) for text in values.flat if text))


def _is_long_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OU" and sum(len(str(text)) for text in values.flat) > _MAX_CHIP_CHARACTERS


def _chips(slot: Slot, shown: set[str]) -> Html:
    """Names the example, and lists its features that are small enough to read."""
    row, rows = int(slot.features["row"]), slot.member.rows
    texts = {f"manifest {rows.layout.unit}": str(rows.lines[row]), "row": str(row)}
    for key, values in sorted(slot.features.items()):
        is_label = slot.info(key).modality == "label"
        if is_label and np.ndim(values) == 0 and isinstance(values, np.integer):
            texts[key] = "none" if values < 0 else slot.class_name(int(values))
        elif is_label and slot.has_classes and np.ndim(values) == 1 and values.dtype.kind == "f":
            texts[key] = ", ".join(map(slot.class_name, np.flatnonzero(values > 0).tolist())) or "none"
        elif (
            key not in shown
            and np.ndim(values) <= 1
            and np.size(values) <= _MAX_VALUES
            and not _is_long_text(np.asarray(values))
        ):
            texts[key] = ", ".join(map(_value_text, np.ravel(values).tolist()))
    chips = (tag("span.chip", f"{key} ", tag("b", text)) for key, text in texts.items())
    return tag("div.facts", tag("h3", slot.features["id"]), chips)


def _value_text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _extremes(values: np.ndarray) -> list[float]:
    """Returns the least and the greatest value, which are NaN if any is; or nothing for text."""
    if values.dtype.kind not in "buif" or not values.size:
        return []
    # NumPy compares float16 slowly, so it is widened a piece at a time.
    pieces = (
        (piece.astype(np.float32) for piece in np.atleast_2d(values))
        if values.dtype.name.endswith("float16")
        else [values]
    )
    return [extreme.item() for piece in pieces for extreme in (piece.min(), piece.max())]


def _bad_rows(problems: Sequence[DataError]) -> Html | None:
    if not problems:
        return None
    # A packed stream may pass a row several times.
    items = dict.fromkeys(
        tag("li", tag("code", error.path), error.cause) if isinstance(error, MediaError) else tag("li", str(error))
        for error in problems
    )
    advice = tag("small", "These were met on the way, and skipped. Find them all with ", tag("code", "mmpre check"))
    return tag("div.card.bad", tag("h3", "Bad rows"), advice, tag("ul", items))


def _batch(sample: Sample, ranges: dict[str, list[float]]) -> Html:
    rows = [tag("tr", (tag("th", title) for title in ("Feature", "Shape", "Type", "Range in these examples")))]
    for key, spec in sorted(sample.specs.items()):
        seen = ranges.get(key)
        extent = " to ".join(dict.fromkeys(_value_text(pick(seen).item()) for pick in (np.min, np.max) if seen))
        rows.append(tag("tr", (tag("td", cell) for cell in (key, str(spec.shape.as_list()), spec.dtype.name, extent))))
    steps = (
        tag("p.facts.steps", tag("small", f"{member} {stage}".strip()), (tag("span.chip", name) for name in names))
        for member, stages in sample.steps.items()
        for stage, names in stages.items()
    )
    return tag("div.card", tag("h3", "A batch, and the steps that make it"), tag("table", rows), steps)
