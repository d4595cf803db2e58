"""Conversations with images and videos, as the rows of the chat recipes."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mmpre.errors import ConfigError
from mmpre.media import suffixes
from mmpre.sources import arrays, keep
from mmpre.sources.cells import objects
from mmpre.sources.chat.chats import Chat, read_chats, row_name
from mmpre.sources.chat.dialects import Audio, Conversation, Image, Media, Turn, Video, files_of
from mmpre.sources.formats.registry import Path
from mmpre.sources.labels import Labels
from mmpre.sources.problems import show
from mmpre.sources.rows import Rows
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table

_DESCRIBE = "\0describe"
# A row's own time range, each under its two names.
_RANGE = {"videos_start_seconds": ("start_seconds", "video_start"), "videos_end_seconds": ("end_seconds", "video_end")}


class _Fault(Exception):
    """A row is well formed, but no chat recipe can honour it. It is a bad row that stops no run."""


@with_saved_settings
def read_media_chats(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    prompt: str | None = None,
) -> Rows:
    """Reads one split of conversations with images and videos, in any chat dialect, or of captions or questions.

    Args:
        manifest: A general format, or COCO's captions.
        split: The split to keep, if the manifest has a `split` column.
        root: What relative paths are joined to; by default the manifest's folder.
        labels: Refused, as there are no classes.
        columns: The manifest's names for the columns, such as {"caption": "text"}.
        prompt: What a caption answers. By default "Describe this image." or "Describe this video."

    Returns:
        `id`; `path`, the images and listed frames; `videos`, with a time range for those that have none of their own;
        and `chat`, JSON of one of `messages`, a bare `text`, or a `fault`. A message has a `role`, `parts` and, if it
        is trained, `loss`. An answer may have `others`, its alternatives. A part is text, or has the place of its
        `image` or `video` in those columns, or the places of its `frames`, and perhaps a `start` and an `end`.
    """
    if labels is not None:
        raise ConfigError("Conversations have no classes. Leave out `labels`.")
    if not isinstance(prompt, str | None):
        raise ConfigError(f"read_media_chats.prompt must be one text, not {show(prompt)}.")
    convert = functools.partial(_convert, keeps_weight="weight" in keep.wanted())
    further = [name for names in _RANGE.values() for name in names]
    options: dict[str, Any] = {"split": split, "root": root, "columns": columns, "further": further}
    table, found = read_chats(manifest, convert, prompt=_DESCRIBE if prompt is None else prompt, **options)
    images, videos, texts = (
        objects(row[at] if row else empty for row in found) for at, empty in enumerate(([], [], ""))
    )
    ids = table.ids(objects(map(row_name, images + videos, texts)))
    made = {"id": ids, "path": images, "videos": videos, "chat": texts, **_time_range(table)}
    if not len(table):  # Without a cell to look at, a column would not be taken for one of lists.
        made |= {name: arrays.from_numpy(images, depth=1) for name in ("path", "videos")}
    return table.rows(made, media={"path": "image", "videos": "video"})


def _time_range(table: Table) -> dict[str, np.ndarray]:
    start, end = (np.fmax(*map(table.numbers, names)) for names in _RANGE.values())
    cause, remedy = "its time range is {} to {} s.", "Write a start from 0, and a later end, as times in the file."
    table.reject((start < 0) | (end <= np.nan_to_num(start)), "bad_range", cause, remedy, start, end)
    return dict(zip(_RANGE, (start, end), strict=True))


def _convert(chat: Chat, *, keeps_weight: bool) -> tuple[list[str], list[str], str]:
    """Returns a row's `path`, `videos` and `chat`."""
    files = _Files()
    try:
        fields = _fields(chat, files, 1.0 if keeps_weight else chat.weight)
    except _Fault as fault:
        files, fields = _Files(), {"fault": str(fault)}
        for media in chat.media:
            if files_of(media) and not isinstance(media, Audio):
                files.add(media)
    return files.images, files.videos, json.dumps(fields)


class _Files:
    def __init__(self) -> None:
        self.images: list[str] = []
        self.videos: list[str] = []

    def add(self, media: Media) -> dict[str, Any]:
        """Lists the files of an image or a video, and returns its part."""
        if isinstance(media, Image) and suffixes.suffix_of(media.path) not in suffixes.VIDEO_SUFFIXES:
            self.images.append(media.path)
            return {"image": len(self.images) - 1}
        video = media if isinstance(media, Video) else Video(media.path)
        times = {"start": video.start_seconds, "end": video.end_seconds}
        part: dict[str, Any] = {name: value for name, value in times.items() if value is not None}
        if video.path:
            self.videos.append(video.path)
            return {"video": len(self.videos) - 1, **part}
        self.images += video.frames
        return {"frames": [len(self.images) - len(video.frames), len(self.images)], **part}


def _fields(chat: Chat, files: _Files, weight: float) -> dict[str, Any]:
    if chat.strays:
        name = chat.strays[0]
        raise _Fault(
            f"its column `{name}` names a file, which the recipe does not read. Move it to `image` or `video`, or set "
            f"the reader's `columns` to {{{name!r}: None}} to use the text alone"
        )
    if chat.kind == "text":
        return {"text": "".join(map(str, chat.conversations[0].turns[0].parts)), "loss": _has_loss(weight)}
    has_video = any(
        isinstance(each, Video) or each.path.lower().endswith(suffixes.VIDEO_SUFFIXES) for each in chat.media
    )
    describe = f"Describe this {'video' if has_video else 'image'}."
    messages: list[dict[str, Any]] = []
    for turn in _placed(_in_one(chat.conversations)):
        parts = [part.replace(_DESCRIBE, describe) if isinstance(part, str) else files.add(part) for part in turn.parts]
        if turn.role != "assistant":
            messages.append({"role": turn.role, "parts": parts})
        elif not messages:
            raise _Fault("it begins with an answer. Put a prompt first, or write the row as a bare `text`")
        elif not all(isinstance(part, str) for part in parts):
            raise _Fault("an answer holds an image or a video, but the model only reads those. Move it to a prompt")
        elif messages[-1]["role"] == "assistant" and not chat.kind.startswith("conversation"):
            messages[-1].setdefault("others", []).append(parts)
        else:
            messages.append({"role": turn.role, "parts": parts, "loss": _has_loss(weight * turn.weight)})
    if not any(message["role"] != "assistant" for message in messages):
        raise _Fault("it has no prompt. Add one, or remove the row")
    return {"messages": messages}


def _has_loss(weight: float) -> bool:
    if weight not in (0, 1):
        raise _Fault(f"an answer has the weight {weight:g}, but `labels` can only train it or not. Write 0 or 1")
    return bool(weight)


def _in_one(conversations: Sequence[Conversation]) -> Conversation:
    """Several conversations about the same media follow one another, under the system turns of the first."""
    later = (turn for each in conversations[1:] for turn in each.turns if turn.role != "system")
    return Conversation((*conversations[0].turns, *later), conversations[0].unplaced)


def _placed(conversation: Conversation) -> Iterator[Turn]:
    """Yields the turns with every file in its place. Media without a tag go before the first prompt."""
    turns, unplaced = conversation
    tagged = Conversation(turns).media
    if any(isinstance(each, Audio) for each in conversation.media):
        raise _Fault(
            "it has audio, which this model does not take. Remove it; if the tag is just text, set the reader's "
            "`columns` to {'audios': None}"
        )
    if empty := [each for each in tagged if not files_of(each)]:
        if tagged != [Image()] * len(unplaced):  # LLaVA-Video writes <image> for a video.
            column = "path" if isinstance(empty[0], Image) else "videos"
            raise _Fault(
                f"it has more tags or parts of the kind <{empty[0].modality}> than files. Name one for each; if the "
                f"tag is just text, set the reader's `columns` to {{{column!r}: None}}"
            )
        waiting, unplaced = iter(unplaced), ()
        turns = tuple(
            turn._replace(parts=tuple(part if isinstance(part, str) else next(waiting) for part in turn.parts))
            for turn in turns
        )
    if both := {each.modality for each in tagged} & {each.modality for each in unplaced}:
        raise _Fault(f"it has more files than <{min(both)}> tags. Write one tag for each, or none")
    for turn in turns:
        yield turn._replace(parts=(*unplaced, *turn.parts)) if turn.role == "user" else turn
        unplaced = () if turn.role == "user" else unplaced
    if unplaced:
        raise _Fault("it has media, but no turn of the user to hold them. Add one")
