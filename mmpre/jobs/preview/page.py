"""`mmpre preview`: one page, with nothing outside it, of what a model gets.

What is drawn follows from the features and steps that a recipe has, never from its name.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mmpre import storage
from mmpre.errors import DataError, MediaError
from mmpre.jobs.preview import audio_panels, image_panels, images, token_panels, video_panels
from mmpre.jobs.preview.markup import Html, tag
from mmpre.jobs.preview.samples import Sample, Slot
from mmpre.jobs.preview.style import STYLE

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_NOT_FACTS = ("id", "row", "valid", "mask_rle", "target")
_MOST_VALUES, _MOST_CHARACTERS = 4, 300


@dataclasses.dataclass(frozen=True)
class Section:
    """A recipe's part of a page, and how many examples it shows."""

    name: str
    html: Html
    examples: int


def render(sample: Sample) -> Section:
    """Reads the sample, and draws its examples, its bad rows, and the features and steps of its batches."""
    cards, ranges = [], dict[str, list[float]]()
    for slots in sample:
        cards.append(tag("article.card", _facts(slots[0]), _panels(slots)))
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


def _panels(slots: Sequence[Slot]) -> Iterator[Html]:
    slot = slots[0]
    drawn = {"video", "audio", "masks"}
    if video_panels.is_masked(slot):
        yield from video_panels.masked_panels(slot)
    elif not audio_panels.is_segmented(slot):
        yield from video_panels.clip_panels(slots, "video")
    if "audio" in slot.features:
        yield from audio_panels.sound_panels(slot)
    if (image := images.pictures(slot, "image")) is not None and image.ndim == 3:
        drawn.add("image")
        yield from image_panels.image_panels(slot, image)
    if token_panels.is_sequence(slot):
        drawn.add("images")
        yield from token_panels.sequence_panels(slot)
    for key in sorted(slot.features.keys() - drawn):  # Any pictures that a user's own steps have made.
        yield from video_panels.clip_panels(slots, key)


def _facts(slot: Slot) -> Html:
    """Names the example, and lists its features that are small enough to read."""
    row, rows = int(slot.features["row"]), slot.member.rows
    place = "line" if rows.layout.form in ("delimited", "json_lines") else "entry"
    facts = {f"manifest {place}": str(rows.lines[row]), "row": str(row)}
    for key, values in sorted(slot.features.items()):
        if key == "label" and np.ndim(values) == 0 and isinstance(values, np.integer):
            facts[key] = "none" if values < 0 else slot.class_name(int(values))
        elif key not in _NOT_FACTS and np.ndim(values) <= 1 and np.size(values) <= _MOST_VALUES:
            facts[key] = ", ".join(map(_value_text, np.ravel(values).tolist()))
    chips = (tag("span.chip", f"{key} ", tag("b", text)) for key, text in facts.items())
    return tag("div.facts", tag("h3", slot.features["id"]), chips)


def _value_text(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"


def _extremes(values: np.ndarray) -> list[float]:
    """Returns the least and the greatest value, which are NaN if any is; or nothing for text."""
    if values.dtype.kind not in "buif" or not values.size:
        return []
    # NumPy compares float16 slowly, so it is widened a piece at a time.
    pieces = (piece.astype(np.float32) for piece in np.atleast_2d(values)) if values.dtype == np.float16 else [values]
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
