"""Shows tokens as text, and runs of values along a sequence as coloured strips."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from mmpre.jobs.preview.markup import Html, color, panel, tag
from mmpre.jobs.preview.slots import Slot

KIND_COLORS = {"image": "#8fb4f5", "text without loss": "#8a93a6", "loss": "#12a566", "padding": "#8a93a622"}


def quotes(slot: Slot, key: str) -> Iterator[Html]:
    """Decodes each sequence of [..., L] ids, so that a text that was cut shows as the model reads it."""
    info, vocabulary = slot.info(key), slot.info(key).load_vocabulary()
    if vocabulary is None or key not in slot.features:
        return
    tokens = np.reshape(slot.features[key], (-1, slot.shape(key)[-1]))
    if slot.shape(info.mask) == slot.shape(key):
        masks = np.reshape(slot.features[info.mask], tokens.shape) != 0
    else:  # The padding id may also be a real token, so only those at the end are left out.
        masks = np.cumsum(((tokens != vocabulary.pad_id) & (tokens >= 0))[:, ::-1], axis=1)[:, ::-1] > 0
    for row, real in zip(tokens, masks & (tokens >= 0), strict=True):
        if ids := row[real].tolist():
            ids = ids[ids[0] == vocabulary.bos_id : len(ids) - (ids[-1] == vocabulary.eos_id)]
            yield tag("blockquote", vocabulary.decode(ids), tag("small", f"{real.sum()} of {len(row)} tokens"))


def id_colors(ids: np.ndarray) -> dict[int, str]:
    """Colours ids in the order in which they first appear. -1 is padding."""
    used = dict.fromkeys(ids[ids >= 0].tolist())
    return {-1: KIND_COLORS["padding"]} | {number: color(rank) for rank, number in enumerate(used)}


def runs_of(values: Iterable[Any]) -> Iterator[tuple[Any, slice]]:
    """Yields each run of equal values, and where it lies."""
    start = 0
    for value, run in itertools.groupby(values):
        stop = start + len(list(run))
        yield value, slice(start, stop)
        start = stop


def strip(name: str, values: np.ndarray, colors: Mapping[Any, str]) -> Html:
    runs = []
    for value, run in runs_of(values.tolist()):
        style = f"flex:{run.stop - run.start};background:{colors[value]}"
        runs.append(tag("i", title=f"{value}: tokens {run.start} to {run.stop - 1}", style=style))
    return tag("div.strip", tag("span", name), tag("div.runs", runs))


def overview(kinds: np.ndarray, numbered: Mapping[str, np.ndarray]) -> Html:
    """Shows a sequence as strips: of each token's kind, one of KIND_COLORS, and then of each of some ids."""
    strips = [strip("loss", kinds, KIND_COLORS), *(strip(name, ids, id_colors(ids)) for name, ids in numbered.items())]
    legend = (
        tag("li", tag("i", style=f"background:{tint}"), kind, tag("b", f"{np.sum(kinds == kind):,}"))
        for kind, tint in KIND_COLORS.items()
    )
    note = f"{np.sum(kinds != 'padding'):,} of {len(kinds):,} used"
    return panel("Tokens", strips, tag("ul.legend.inline", legend), note=note)


def row_heading(slot: Slot, number: int, title: str, note: str = "") -> tuple[str, str]:
    """Returns the title and the note of one of a packed sequence's rows, or else these."""
    if "packed_id" not in slot.features:
        return title, note
    is_lost = not slot.features["packed_valid"][number]
    return f"Example {number}: {slot.features['packed_id'][number]}", "unreadable, so it has no loss" * is_lost
