"""Looks at one row's files, whatever recipe reads them: what they hold, and whether they decode."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mmpre import limits
from mmpre.core.features import Opening
from mmpre.errors import MediaError
from mmpre.media import images
from mmpre.media.blobs import Blob
from mmpre.media.clips import Clip
from mmpre.media.files import FileClip
from mmpre.media.locators import find_blob
from mmpre.media.opener import open_clip
from mmpre.ops.decoding import TIME_SLACK_SECONDS
from mmpre.ops.image.coco_masks import check_segmentation
from mmpre.sources.rows import Rows

Properties = dict[str, float | str]

# A long file is decoded in pieces, which keeps within the limits for one example and in little memory.
_PIECE_FRAMES = 2000
_PIECE_SECONDS = 30
_SILENT_SWING = 2e-4  # From trough to peak. The dither of 16-bit silence stays under it.
# How a format's files start, and how they end when whole.
_IMAGE_MARKS = {
    "jpeg": (b"\xff\xd8", b"\xff\xd9"),
    "png": (b"\x89PNG", b"IEND\xaeB`\x82"),
    "gif": (b"GIF8", b"\x00;"),
    "webp": (b"RIFF", b""),  # Reading its size fails if it is cut.
}


@dataclasses.dataclass
class Survey:
    """What was seen of one row's files.

    Attributes:
        properties: About each file that could be opened, except masks and the like beside `path`.
        refusal: Why a file could not be opened, or seems cut short. A recipe may have its own way to read it.
        misfit: Whether the sizes of an image, its mask and its annotation disagree, a segmentation cannot be drawn on
            it, or a file is a clip where the recipe may need an image.
        damage: Why decoding pixels failed, in a deep survey.
        audio_damage: Why decoding audio failed, in a deep survey.
        is_silent: Whether a deep survey found nothing but silence in some audio.
    """

    properties: list[Properties] = dataclasses.field(default_factory=list)
    refusal: MediaError | None = None
    misfit: bool = False
    damage: MediaError | None = None
    audio_damage: MediaError | None = None
    is_silent: bool = False


def survey(rows: Rows, row: int, openings: Mapping[str, Opening], *, deep: bool = False) -> Survey:
    """Reads the headers of a row's files; if `deep`, also decodes all that lies in the row's time range.

    Args:
        rows: The split.
        row: The row's number.
        openings: How the recipe opens each column of clips. A file of any other column may be a clip or an image.
        deep: Whether to decode.
    """
    cells, files = rows.cells(row), rows.files(row)
    span = [cells.get(name, math.nan) for name in ("start_seconds", "end_seconds")]
    start, end = (0.0 if math.isnan(span[0]) else span[0]), (math.inf if math.isnan(span[1]) else span[1])
    stated = (cells.get("height", -1), cells.get("width", -1))
    sizes = {stated} if min(stated) > 0 else set()
    result = Survey()
    try:
        for column in rows.file_columns:
            paths = [path for name, path in files if name == column]
            opening = openings.get(column)
            for path in paths:
                found = _open(path, opening)
                if isinstance(found, Blob):
                    size, properties = _survey_image(found, result, deep)
                    sizes |= {size} if len(paths) == 1 else set()
                else:
                    properties = _clip_properties(found, start, end)
                    result.misfit = result.misfit or not opening
                    if deep and (not opening or opening.template):
                        _decode_video(found, start, end, result)
                    if deep and found.info.has_audio:
                        _decode_audio(found, start, end, result)
                if column == "path" or "path" not in rows.media or opening:
                    result.properties.append(properties)
    except MediaError as error:
        result.refusal = error.with_traceback(None)
    result.misfit = result.misfit or len(sizes) > 1 or not all(_segmentations_fit(cells, *size) for size in sizes)
    return result


def _segmentations_fit(cells: dict[str, Any], height: int, width: int) -> bool:
    try:
        objects = json.loads(cells.get("objects") or "[]")
        for segmentation in [json.loads(cells.get("segmentation") or "[]"), *(x["segmentation"] for x in objects)]:
            check_segmentation(segmentation, height, width)
    except (ValueError, KeyError, TypeError):  # A reader of the user's may use these columns otherwise.
        return False
    return True


def open_as(path: str, opening: Opening) -> Clip:
    return open_clip(path, template=opening.template) if opening.template else open_clip(path)


def _open(path: str, opening: Opening | None) -> Clip | Blob:
    """Returns a clip, or the bytes of what may be an image."""
    if opening:
        return open_as(path, opening)
    try:
        blob = find_blob(path)
        if _image_format(blob)[0] not in ("jpeg", "png", "gif"):
            images.image_size(blob)
        return blob
    except MediaError as error:
        if error.kind in ("missing", "not_media"):
            with contextlib.suppress(MediaError):
                return open_clip(path)
        raise


def _image_format(blob: Blob) -> tuple[str, bytes | None]:
    """Returns the format's name and how a whole file of it ends, or ("other", None)."""
    head = blob.read(0, 4)
    return next(((name, end) for name, (start, end) in _IMAGE_MARKS.items() if head.startswith(start)), ("other", None))


def _survey_image(blob: Blob, result: Survey, deep: bool) -> tuple[tuple[int, int], Properties]:
    height, width = images.image_size(blob, orient=False)
    name, ending = _image_format(blob)
    # A header does not show that a download broke off, but the last bytes raise the suspicion.
    if deep or ending is None or blob.read(max(0, blob.size - len(ending))) != ending:
        try:
            images.read_image(blob, orient=False)
        except MediaError as error:
            result.damage = error if deep else None
            raise
    return (height, width), {"size": f"{width}x{height}", "image_format": name, "file_bytes": blob.size}


def _clip_properties(clip: Clip, start: float, end: float) -> Properties:
    info = clip.info
    properties: Properties = {"duration_seconds": max(0.0, min(end, info.duration_seconds) - start)}
    if isinstance(clip, FileClip):
        properties["file_bytes"] = clip.blob.size
    if info.has_video:
        properties |= {"size": f"{info.width}x{info.height}", "video_codec": info.video_codec or "images"}
        properties["fps"] = f"{round(info.fps, 2):g}" if info.constant_rate else "variable"
    properties["audio_codec"] = info.audio_codec or "none"
    if info.has_audio:
        properties |= {"sample_rate": str(info.sample_rate), "channels": str(info.channels)}
    return properties


def _decode_video(clip: Clip, start: float, end: float, result: Survey) -> None:
    info, allowed = clip.info, limits.current()
    piece = max(1, min(_PIECE_FRAMES, allowed.example_frames))
    # The frame that is on screen at the start may have begun before it.
    first = max(0, int(np.searchsorted(info.frame_seconds, start + TIME_SLACK_SECONDS, "right")) - 1)
    frames = range(first, int(np.searchsorted(info.frame_seconds, end - TIME_SLACK_SECONDS)))
    try:
        for place in range(0, len(frames), piece):
            for _ in clip.frames(frames[place : place + piece], size=(2, 2)):
                pass
    except MediaError as error:
        result.damage = error


def _decode_audio(clip: Clip, start: float, end: float, result: Survey) -> None:
    rate, allowed = clip.info.sample_rate, limits.current()
    piece = max(1, min(_PIECE_SECONDS * rate, allowed.example_bytes // np.float32().nbytes))
    stop = round(min(end * rate, clip.audio_length(rate)))
    try:
        firsts = range(round(start * rate), stop, piece)
        swings = [np.ptp(clip.audio(rate, first, min(piece, stop - first))) for first in firsts]
        result.is_silent = result.is_silent or max(swings, default=1) < _SILENT_SWING
    except MediaError as error:
        result.audio_damage = error
