"""The reader that chat recipes share: rows of captions, questions or messages, in any dialect, become Chats."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mmpre.errors import ManifestError, suggest
from mmpre.media import suffixes
from mmpre.sources import coco, filenames
from mmpre.sources.cells import as_text, objects
from mmpre.sources.chat.dialects import MODALITIES, Conversation, ConversationParser, Image, Media, bad_text, listed
from mmpre.sources.column_use import likely_column
from mmpre.sources.formats import documents
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.problems import RowError, logger, show
from mmpre.sources.rows import canonical_split
from mmpre.sources.table import ColumnMap, Table

_TEXT_COLUMNS = ("caption", "prompt", "question", "answer", "messages", "kind")
_CHECKED_COLUMNS = ("path", "id", "split", "weight", *_TEXT_COLUMNS)
# Columns such as `video_id` and `texts` are common beside these, so a similar name is not taken for a slip.
_FURTHER_COLUMNS = ("completion", "system", "text", "videos", "audios")
_COLUMNS = (*_CHECKED_COLUMNS, *_FURTHER_COLUMNS)
_ALIASES = {
    "path": ("paths", "image", "images"),
    "videos": ("video",),
    "audios": ("audio",),
    "caption": ("captions",),
    "question": ("questions",),
    "answer": ("answers",),
    "messages": ("conversations", "conversation"),
    "system": ("system_prompt",),
}
_HEADINGS = (*_COLUMNS, *(alias for aliases in _ALIASES.values() for alias in aliases))
_MEDIA_COLUMNS = dict(zip(MODALITIES, ("path", "videos", "audios"), strict=True))
_KINDS = ("conversation", "conversations", "shared_prompt", "questions")


class Chat(NamedTuple):
    """One row, whatever its dialect.

    Attributes:
        kind: "conversation": one of alternating turns; "conversations": several about the same media;
            "shared_prompt": a prompt, then its alternative answers; "questions": several of those; "text": one turn
            of the assistant, without a prompt.
        conversations: Never empty. A `system` column, and a `prompt` beside other prompts, lead each as system turns.
        weight: The row's own, by which those of its turns are multiplied.
        strays: The columns unknown to the reader that name files, if the row has no media besides.
    """

    kind: str
    conversations: tuple[Conversation, ...]
    weight: float = 1.0
    strays: tuple[str, ...] = ()

    @property
    def media(self) -> list[Media]:
        return [media for conversation in self.conversations for media in conversation.media]


def read_chats(
    manifest: Path,
    convert: Callable[[Chat], Any],
    *,
    split: str,
    root: Path | None,
    columns: ColumnMap | None,
    prompt: str,
    further: Sequence[str] = (),
) -> tuple[Table, list[Any]]:
    """Returns the table of one split, and `convert` of each row's Chat: None where the row was reported as bad.

    `convert` may raise RowError. `further` names columns that the caller will read itself. The other arguments are
    those of `read_conversations`.
    """
    columns = columns or {}
    table = _open(manifest, root, columns, further, training=canonical_split(split) == "train").select(split)
    weights = table.numbers("weight")
    table.reject(weights < 0, "bad_number", "`weight` is {}.", "Write a number from 0.", weights)
    tags = [modality for modality, name in _MEDIA_COLUMNS.items() if columns.get(name, name) is not None]
    parser = ConversationParser(tags, renamed=table.layout.unit == "sample")
    names = [name for name in ("path", *_TEXT_COLUMNS, *_FURTHER_COLUMNS) if name in table]
    others = _columns_with_files(table) if "image" in tags else {}

    kinds = set()

    def parse(row: int, weight: float, *cells: Any) -> Any:
        given = {
            name: cell for name, cell in zip(names, cells, strict=True) if cell not in (None, "", []) and cell == cell
        }
        media: list[Media] = [Image(given.pop("path"))] if table.layout.exact_paths and "path" in given else []
        for modality, name in _MEDIA_COLUMNS.items():
            if name in given:
                media += parser.media(modality, given.pop(name))
        if not media and not given:
            raise RowError("bad_row", "the row has neither an image nor text.", "Fill it in, or delete it.")
        system = given.pop("system", None)
        kind, threads = _threads(given, prompt, has_media=bool(media))
        kinds.add(kind)
        if system is not None and kind != "text":
            leading = _say("system", system)
            threads = [thread if _repeats(leading, thread) else [leading, *thread] for thread in threads]
        elif system is not None:
            raise bad_text("the row has a `system` beside a bare `text`.", "Write both as `messages`.")
        chat = Chat(kind, tuple(parser.parse(threads, media)), 1.0 if math.isnan(weight) else weight)
        if others and not chat.media:
            chat = chat._replace(strays=tuple(name for name, files in others.items() if files[row]))
        return convert(chat)

    cells = [table.structured(name, may_be_text=name != "messages") for name in names]
    chats = table.map(parse, range(len(table)), weights.tolist(), *cells, placeholder=None)
    if "text" in table and "text" not in kinds:
        table.use.ignore(
            "text", "The rows have other text. To use it, set the reader's `columns` to {'caption': 'text'}."
        )
    for key in sorted(parser.ignored):
        table.use.ignore(f"messages.{key}", "Delete that key, or write what it says into the message's text.")
    return table, chats.tolist()


def _open(manifest: Path, root: Path | None, columns: ColumnMap, further: Sequence[str], *, training: bool) -> Table:
    read_document = functools.partial(_read_document, root_given=root is not None)
    table = open_table(manifest, root, headings=_HEADINGS, columns=columns, media="images", read_document=read_document)
    if not table.layout.has_header and not any(columns.values()):
        table.name_columns(*["path", "caption"][: len(table.cells)])
    table.map_columns((*_COLUMNS, *further), columns)
    _merge_aliases(table, columns)
    has_text = any(name in table for name in (*_TEXT_COLUMNS, "completion"))
    has_media = any(name in table for name in _MEDIA_COLUMNS.values())
    if not has_text and (
        ("text" in table and "path" in table and all(table.raw("path")))
        or ("text" not in table and (training or not has_media))
    ):
        table.check_columns(_CHECKED_COLUMNS, columns, required=[], also=_FURTHER_COLUMNS)
        likely = likely_column(table.cells, "caption", _CHECKED_COLUMNS)
        mapping = {**columns, "caption" if has_media or _columns_with_files(table) else "text": likely}
        raise ManifestError(
            f"{table.manifest}: has no column `caption`, `question` or `messages`, only {show(list(table.cells))}. "
            f"Name one so, or set the reader's `columns`, as in {mapping!r}."
        )
    table.check_columns(_CHECKED_COLUMNS, columns, required=[], also=(*_FURTHER_COLUMNS, *further))
    if "path" not in table and "path" not in columns:
        _check_needs_no_images(table, columns)
    return table


def _read_document(document: Any, manifest: str, root: str, *, root_given: bool) -> Table:
    if not coco.is_coco(document):
        return documents.read_document(document, manifest, root)
    coco.entries(document, "annotations", manifest, "caption")
    table = coco.image_table(document, manifest, root)
    coco.find_images(table, root_given=root_given)
    table.cells["caption"] = objects([entry["caption"] for entry in found] for found in table.cells.pop("annotations"))
    return table


def _merge_aliases(table: Table, columns: ColumnMap) -> None:
    """Rows of one file may differ: `image` for one image and `images` for several."""
    for name, aliases in _ALIASES.items():
        for alias in (alias for alias in aliases if alias in table):
            if name in columns:
                table.use.ignore(alias)
                continue
            pairs = list(zip(table.raw(name), table.cells.pop(alias), strict=True))
            table.cells[name] = objects(other if cell in (None, "", []) else cell for cell, other in pairs)
            if clashes := [
                row for row, (cell, other) in enumerate(pairs) if cell and other and listed(cell) != listed(other)
            ]:
                logger.warning(
                    "%s:%d: `%s` is ignored where the row has a `%s` too. To use it, set the reader's `columns` to %r.",
                    *(table.manifest, table.lines[clashes[0]], alias, name, {**columns, name: alias}),
                )


def _columns_with_files(table: Table) -> dict[str, list[list[str]]]:
    """Returns the media files that each row names in the columns that the reader does not know."""
    found = {}
    for name in table.use.unknown(table.cells):
        table.use.ignore(name)
        cells = table.structured(name, may_be_text=True)
        files = [
            [each for each in listed(cell) if isinstance(each, str) and filenames.is_media(each)] for cell in cells
        ]
        if any(files):
            found[name] = files
    return found


def _check_needs_no_images(table: Table, columns: ColumnMap) -> None:
    """Text alone is a valid row, so images under an unknown name would be left out without a word."""
    holding_images = (
        name
        for name, files in _columns_with_files(table).items()
        if any(file.lower().endswith(suffixes.IMAGE_SUFFIXES) for row in files for file in row)
    )
    likely = next(holding_images, None)
    if likely or ("caption" in table and not any(name in table for name in ("prompt", "videos", "audios"))):
        likely = likely or likely_column(table.cells, "path", _COLUMNS)
        raise ManifestError(
            f"{table.manifest}: has no column 'path' for its images, only {show(list(table.cells))}. Name one so, or "
            f"set the reader's `columns`, as in { ({**columns, 'path': likely})!r}. For text alone, map 'path' to None."
        )


def _say(role: str, content: Any) -> dict[str, Any]:
    return {"role": role, "content": content if isinstance(content, list) else as_text(content)}


def _repeats(leading: dict[str, Any], thread: list[Any]) -> bool:
    """Says whether a row's `system` or `prompt` only repeats what its messages begin with, as in many data sets."""
    for message in thread[:2]:
        content = message.get("content", message.get("value")) if isinstance(message, dict) else None
        texts = [part.get("text") if isinstance(part, dict) else part for part in listed(content)]
        if (
            leading["content"]
            in [as_text(text.replace("<image>", "")) for text in texts if isinstance(text, str)] + texts
        ):
            return True
    return False


def _is_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) and {"role", "from"} & {*each} for each in value)


def _threads(given: dict[str, Any], default_prompt: str, *, has_media: bool) -> tuple[str, list[list[Any]]]:
    """Returns a row's kind and its lists of messages."""
    if given.keys() - {"kind"} == {"text"}:
        if has_media:
            raise bad_text(
                "the row has media and a bare `text`.", "Call it `caption`, or `prompt` if it is a question."
            )
        return "text", [[_say("assistant", as_text(given["text"]))]]
    if _is_messages(given.get("prompt")) or _is_messages(given.get("completion")):
        if "messages" not in given:
            sides = ("user", given.pop("prompt", [])), ("assistant", given.pop("completion", []))
            given["messages"] = [
                each for role, side in sides for each in (side if _is_messages(side) else [_say(role, side)])
            ]
        elif given["messages"][: len(listed(given.get("prompt")))] == given.get("prompt"):
            del given["prompt"]
    if "completion" in given and not given.keys() & {"answer", "caption", "messages"}:
        given["answer"] = given.pop("completion")
    asked = "question" in given or "answer" in given
    if asked + ("messages" in given) + ("caption" in given) + ("completion" in given) > 1:
        other = next(name for name in ("completion", "caption", "messages") if name in given)
        remedy = f"Keep one, or set the reader's `columns` to ignore the other, as in {{{other!r}: None}}."
        raise bad_text(f"the row has several kinds of text: {', '.join(given)}.", remedy)
    if "messages" in given:
        kind, threads = _from_messages(given["messages"], given.get("kind"))
    else:
        kind, threads = _from_questions(given, None if asked else default_prompt)
    if "prompt" in given and given.keys() & {"question", "messages"}:
        leading = _say("system", as_text(given["prompt"]))
        for thread in threads:
            at = next((at for at, each in enumerate(thread) if "system" not in (each.get("role"), each.get("from"))), 0)
            thread[at:at] = [] if _repeats(leading, thread) else [leading]
    return kind, threads


def _from_questions(given: dict[str, Any], default_prompt: str | None) -> tuple[str, list[list[Any]]]:
    def thread(question: Any, answers: Any) -> list[Any]:
        # VQA lists its answers as objects.
        texts = [as_text(each.get("answer", each) if isinstance(each, dict) else each) for each in listed(answers)]
        return [_say("user", as_text(question)), *(_say("assistant", text) for text in texts if text)]

    question = given.get("question", given.get("prompt", default_prompt))
    answer = given.get("answer", given.get("caption"))
    if question is None:
        raise bad_text("the row has an answer but no question.", "Add the question, or write the answer as `caption`.")
    if not isinstance(question, list):
        only = thread(question, answer)
        return "shared_prompt" if len(only) > 2 else "conversation", [only]
    answers = listed(answer) or [None] * len(question)
    if len(answers) != len(question):
        cause = f"the row has {len(question)} questions and {len(answers)} answers."
        raise bad_text(cause, "Give each question one entry.")
    threads = list(map(thread, question, answers))
    return "questions" if max(map(len, threads)) > 2 else "conversations", threads


def _from_messages(messages: Any, kind: Any) -> tuple[str, list[list[Any]]]:
    if not isinstance(messages, list):
        raise bad_text(f"`messages` is {show(messages)}.", 'Write a JSON list: ["prompt", "answer", ...].')
    nested = all(isinstance(item, list) for item in messages)
    kind = as_text(kind) or ("conversations" if nested else "conversation")
    if kind not in _KINDS:
        raise bad_text(f"`kind` is {show(kind)}.", suggest(kind, _KINDS))
    if nested != (kind in ("conversations", "questions")):
        raise bad_text(
            f"`messages` does not fit the kind {kind!r}.", f"Write a list of {'text' if nested else 'lists'}."
        )
    return kind, [_with_roles(thread, kind) for thread in (messages if nested else [messages])]


def _with_roles(thread: list[Any], kind: str) -> list[Any]:
    """Gives bare texts the role that is due."""
    if all(isinstance(message, dict) for message in thread):
        return thread
    messages, spoken = [], 0
    for message in thread:
        messages.append(message if isinstance(message, dict) else _say(role_due(kind, spoken), as_text(message)))
        spoken += "system" not in (messages[-1].get("role"), messages[-1].get("from"))
    return messages


def role_due(kind: str, spoken: int) -> str:
    """Returns whose turn it is in a conversation of this kind, after `spoken` turns that are not the system's."""
    answers = spoken % 2 if kind.startswith("conversation") else spoken
    return "assistant" if answers or kind == "text" else "user"


def row_name(paths: list[str], text: str) -> str:
    """A row without images is named by its text, which unlike its line stays the same when other rows go."""
    return "|".join(_digest("image", path) if path.startswith("data:") else path for path in paths) or _digest(
        "text", text
    )


def _digest(prefix: str, text: str) -> str:
    return f"{prefix}-{hashlib.blake2b(text.encode(), digest_size=6).hexdigest()}"
