"""A conversation as typed turns, parsed from LLaVA's, LLaMA-Factory's or transformers' way of writing one.

Nothing here knows what a recipe can use. Every file that a row names is kept, and a recipe refuses what it cannot take.
"""

import collections
import dataclasses
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from mmpre.sources.cells import as_path, as_text
from mmpre.sources.problems import RowError, show

MODALITIES = ("image", "video", "audio")

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model"], "assistant"),
}
_PART_TYPES = {
    spelling.format(modality): modality for modality in MODALITIES for spelling in ("{}", "{}_url", "input_{}")
}
_TEXT_TYPES = (None, "text", "input_text", "output_text")
_WEIGHT_KEYS = ("loss", "weight", "loss_weight", "loss_scale", "train", "trainable")
_TOOL_KEYS = ("tool_calls", "function_call")
_TAG = re.compile(f"<({'|'.join(MODALITIES)})>")


@dataclasses.dataclass(frozen=True, slots=True)
class Image:
    """An image. Like that of all media, `path` is as written: a file, a URL or a data URI; "" if the row gives none."""

    modality: ClassVar[str] = "image"
    path: str = ""


@dataclasses.dataclass(frozen=True, slots=True)
class Video:
    """A video file or, with an empty `path`, the image files of its `frames`. None is an open end of the range."""

    modality: ClassVar[str] = "video"
    path: str = ""
    frames: tuple[str, ...] = ()
    start_seconds: float | None = None
    end_seconds: float | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class Audio:
    """An audio file, or a range of one."""

    modality: ClassVar[str] = "audio"
    path: str = ""
    start_seconds: float | None = None
    end_seconds: float | None = None


Media = Image | Video | Audio
Part = str | Media
_UNNAMED: dict[str, Media] = {"image": Image(), "video": Video(), "audio": Audio()}


class Turn(NamedTuple):
    """One message.

    Attributes:
        role: "system", "user" or "assistant".
        parts: Text and media, in order. Tags have been replaced by the media that they stand for.
        weight: The loss of its tokens: 0 for all but the assistant, whose default is 1.
    """

    role: str
    parts: tuple[Part, ...]
    weight: float


class Conversation(NamedTuple):
    """Turns, and the row's media that no tag or part has placed. Recipes put those first, or refuse the row."""

    turns: tuple[Turn, ...]
    unplaced: tuple[Media, ...] = ()

    @property
    def media(self) -> list[Media]:
        """The placed media in order, then the unplaced."""
        return [*(part for turn in self.turns for part in turn.parts if not isinstance(part, str)), *self.unplaced]


def files_of(media: Media) -> tuple[str, ...]:
    """Returns the files of an image, a video or audio: none if the row has a tag or part for it, but no file."""
    return (media.path,) if media.path else getattr(media, "frames", ())


def listed(value: Any) -> list[Any]:
    """Returns a cell that holds nothing, one value or a list, as a list."""
    return value if isinstance(value, list) else [] if _is_absent(value) else [value]


class ConversationParser:
    """Parses the rows of one manifest. Its methods raise RowError.

    Attributes:
        ignored: The keys of messages and parts that held a value which was not used, such as "name".
    """

    def __init__(self, tags: Collection[str] = MODALITIES, *, renamed: bool = False) -> None:
        """Makes a parser.

        Args:
            tags: The modalities whose tags count. Those of the others are text.
            renamed: Whether the files were renamed when they were packed, so that a part's own name for one is stale.
        """
        self.ignored: set[str] = set()
        self._tags, self._renamed = tags, renamed

    def media(self, modality: str, cell: Any) -> list[Media]:
        """Returns what a cell of `images`, `videos` or `audios` lists. A list among videos is one video's frames."""
        if modality == "image" and isinstance(cell, str):
            return [Image(_file(cell))]
        return [
            self._media(modality, dict(each) if isinstance(each, dict) else {"path": each}) for each in listed(cell)
        ]

    def parse(self, threads: Sequence[Sequence[Any]], media: Sequence[Media] = ()) -> list[Conversation]:
        """Returns a conversation for each list of messages. They share the row's media; the first gets the unplaced.

        Args:
            threads: Usually one list. A message is an object with a role.
            media: What the row's columns list. Tags, and parts without a file, take the next of their modality.
        """
        parsed = [[self._turn(message) for message in thread] for thread in threads]
        slots = [part for turns in parsed for turn in turns for part in turn.parts if not isinstance(part, str)]
        if not slots:
            return [Conversation(tuple(turns), () if at else tuple(media)) for at, turns in enumerate(parsed)]
        placed, unplaced = self._place(slots, media)

        def fill(turn: Turn) -> Turn:
            if len(turn.parts) == 1 and isinstance(turn.parts[0], str):
                return turn
            return Turn(turn.role, tuple(p if isinstance(p, str) else next(placed) for p in turn.parts), turn.weight)

        return [Conversation(tuple(map(fill, turns)), () if at else unplaced) for at, turns in enumerate(parsed)]

    def _place(self, slots: list[Media], media: Sequence[Media]) -> tuple[Iterator[Media], tuple[Media, ...]]:
        if slots == [_UNNAMED[each.modality] for each in media]:
            return iter(media), ()
        waiting = {name: collections.deque(each for each in media if each.modality == name) for name in MODALITIES}
        counts = collections.Counter(slot.modality for slot in slots)
        covers_all = {name: len(queue) == counts[name] for name, queue in waiting.items()}
        placed = []
        for slot in slots:
            queue = waiting[slot.modality]
            if queue and (not files_of(slot) or (covers_all[slot.modality] and self._repeats(slot, queue[0]))):
                given = queue.popleft()
                times = {key: value for key in ("start_seconds", "end_seconds") if (value := getattr(slot, key, None))}
                slot = dataclasses.replace(given, **times) if times else given
            placed.append(slot)
        return iter(placed), tuple(each for queue in waiting.values() for each in queue)

    def _repeats(self, part: Media, given: Media) -> bool:
        """Says whether a column lists the file that a part names too, perhaps as a local copy."""
        elsewhere = self._renamed or "://" in part.path or part.path.startswith("data:")
        return elsewhere or part.path.rpartition("/")[2] == given.path.rpartition("/")[2]

    def _turn(self, message: Any) -> Turn:
        if isinstance(message, dict) and len(message) == 2:  # Just a role and text, as nearly all are.
            written, content = (
                message.get("role") or message.get("from"),
                message.get("content") or message.get("value"),
            )
            if isinstance(content, str) and isinstance(written, str) and (role := _ROLES.get(written)):
                parts = self._parts(content, is_prompt=role != "assistant") if "<" in content else (content,)
                return Turn(role, tuple(parts), float(role == "assistant"))
        given = _present(message) if isinstance(message, dict) else {}
        role = _ROLES.get(as_text(given.pop("role", None) or given.pop("from", None)).lower())
        if tools := [key for key in _TOOL_KEYS if key in given]:
            raise bad_text(f"a message has `{tools[0]}`, which are not read.", "Write them into its `content` as text.")
        if role is None or ("content" not in message and "value" not in message):
            raise bad_text(f"a message is {show(message)}.", 'Write {"role": "user" or "assistant", "content": "..."}.')
        content = given.pop("content" if "content" in given else "value", "")
        parts = [piece for part in listed(content) for piece in self._parts(part, is_prompt=role != "assistant")]
        weight = float(role == "assistant")
        if given:
            beside = [(name, given.pop(key)) for name in MODALITIES for key in (name, f"{name}s") if key in given]
            parts = _with_attached(parts, [each for name, cell in beside for each in self.media(name, cell)])
            for key in [key for key in _WEIGHT_KEYS if key in given]:
                factor = _number(key, given[key])
                weight *= factor
                if role == "assistant" or not factor:  # A prompt is never trained, whatever it asks for.
                    del given[key]
            self.ignored.update(given)
        return Turn(role, tuple(parts), weight)

    def _parts(self, part: Any, *, is_prompt: bool) -> Sequence[Part]:
        if isinstance(part, dict):
            given = _present(part)
            written = given.pop("type", None) or next((key for key in given if key in _PART_TYPES), None)
            if isinstance(written, str) and written in _PART_TYPES:
                return [self._media(_PART_TYPES[written], given)]
            key = next((key for key in ("text", "value") if isinstance(part.get(key), str)), None)
            if written not in _TEXT_TYPES or key is None:
                remedy = 'Write {"type": "text", "text": ...} or {"type": "image"}.'
                raise bad_text(f"a part of a message is {show(part)}.", remedy)
            self.ignored.update(given.keys() - {key})
            part = part[key]
        text = part if isinstance(part, str) else as_text(part)
        if not is_prompt or "<" not in text:
            return [text]
        pieces: list[Any] = _TAG.split(text)
        pieces[1::2] = [_UNNAMED[name] if name in self._tags else f"<{name}>" for name in pieces[1::2]]
        return [piece for piece in pieces if piece != ""]

    def _media(self, modality: str, given: dict[str, Any]) -> Media:
        """Uses up the keys of a part."""
        keys = (modality, f"{modality}_url", f"input_{modality}", "path", "url", "value", "base64", "data")
        key = next((key for key in keys if given.get(key) is not None), "")
        source = given.pop(key, None)
        if isinstance(source, dict):  # As in OpenAI's {"image_url": {"url": ...}}.
            return self._media(modality, given | _present(source))
        if key in ("base64", "data") and not as_text(source).startswith("data:"):
            source = f"data:{modality}/{as_text(given.pop('format', 'unknown'))};base64,{source}"
        media: Media
        if modality == "image":
            media = Image(_file(source))
        elif modality == "audio":
            media = Audio(_file(source), *_time_range(modality, given))
        elif isinstance(source, list):
            media = Video("", tuple(map(_file, source)), *_time_range(modality, given))
        else:
            media = Video(_file(source), (), *_time_range(modality, given))
        self.ignored.update(_present(given))
        return media


def _with_attached(parts: list[Part], attached: list[Media]) -> list[Part]:
    """Gives the media that stand beside a message's content to its tags, or else puts them first."""
    first = []
    for media in attached:
        empty = _UNNAMED[media.modality]
        if empty in parts:
            parts[parts.index(empty)] = media
        else:
            first.append(media)
    return [*first, *parts]


def bad_text(cause: str, remedy: str) -> RowError:
    """Returns the error for a row whose text cannot be understood."""
    return RowError("bad_text", cause, remedy)


def _is_absent(value: Any) -> bool:
    return value in (None, "", []) or value != value


def _present(record: Mapping[str, Any]) -> dict[str, Any]:
    """Arrow and pandas give every object the keys of all the others, with null values."""
    return {key: value for key, value in record.items() if not _is_absent(value)}


def _file(source: Any) -> str:
    if source is None:
        return ""
    if isinstance(source, str) and source.startswith("data:"):
        return "".join(source.split())
    return as_path(source).removeprefix("file://")


def _time_range(modality: str, given: dict[str, Any]) -> tuple[float | None, float | None]:
    written = {key: given.pop(key, None) for key in (f"{modality}_start", f"{modality}_end")}
    start, end = (None if value is None else _number(key, value) for key, value in written.items())
    if end is not None and end <= (start or 0):
        cause = f"the {modality} ends at {end} s, not after its start at {start or 0} s."
        raise RowError("bad_range", cause, f"Write both `{modality}_start` and `{modality}_end` as times in the file.")
    return start, end


def _number(key: str, value: Any) -> float:
    try:
        number = float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise RowError(
            "bad_number", f"a message's `{key}` is {show(value)}.", "Write a number from 0, or true or false."
        )
    return number
