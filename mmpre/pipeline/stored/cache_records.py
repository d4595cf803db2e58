"""What a cache holds of a split and of each row, whether `mmpre cache` writes it or seqio's cache script does."""

import math
from collections.abc import Mapping
from typing import Any

from mmpre.core.features import openings
from mmpre.core.rejection import Rejection
from mmpre.errors import MediaError
from mmpre.media.containers.tf_examples import checksum
from mmpre.pipeline.building.recipe import Recipe
from mmpre.pipeline.feed import Member
from mmpre.pipeline.stored import caches
from mmpre.records import media_encoder, stored_media
from mmpre.records.encodings import Piece
from mmpre.records.media_encoder import ClipFormat
from mmpre.records.video_encoder import PlannedFrames, store_video
from mmpre.sources.rows import Rows


def describe(member: Member, media: str = "original") -> tuple[dict[str, str], dict[str, Any]]:
    """Returns the `facts` and `details` of a split's cache. See `ShardSet`."""
    rows, own_facts = member.rows, caches.recipe_facts(member.recipe, media)
    facts = {"--media": media, **own_facts, **caches.row_facts(rows), **caches.class_facts(rows.class_names)}
    return facts, {"media": media, "recipe_facts": list(own_facts), **caches.describe_rows(rows)}


def clip_formats(
    recipe: Recipe, media: str = "original", quality: int = 90, short_side: int | None = None
) -> dict[str, ClipFormat]:
    """Returns how each column of clips is stored."""
    short_side = None if media == "original" else short_side
    return {
        column: ClipFormat(media, quality, short_side, opening.sample_rate or 0, opening.template)
        for column, opening in openings(recipe.features).items()
    }


def store_row(
    rows: Rows, row: int, formats: Mapping[str, ClipFormat], plans: Mapping[str, PlannedFrames] | None = None
) -> tuple[list[Piece], dict[str, Any]]:
    """Returns the pieces of a row's `media` value, and its entry in the index, which lacks only where they lie.

    `plans` says, by path, what the recipe reads of a video.
    """
    columns, files, causes = rows.cells(row), [], []
    start, end = (columns.get(key, math.nan) for key in ("start_seconds", "end_seconds"))
    for name, path in rows.files(row):
        try:
            if name not in formats:
                files.append(media_encoder.store_bytes(path))
            elif formats[name].media == "video":
                files.append(store_video(path, start, end, formats[name], (plans or {}).get(path, PlannedFrames())))
            else:
                files.append(media_encoder.store_clip(path, start, end, formats[name]))
        except MediaError as error:
            files.append(media_encoder.store_error(error))
            causes.append(Rejection.from_error(error).encode())
    media = stored_media.pack(files)
    return media, {caches.ROW_PREFIX + name: value for name, value in columns.items()} | {
        "line": int(rows.lines[row]),
        "error": causes[0] if causes else "",
        "directory_length": len(media[0]),
        "directory_checksum": checksum(media[:1]),
    }
