"""Images with text: captions, questions and conversations, in a general form, LLaVA's JSON or COCO's captions."""

import functools
import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

from mmpre.errors import ManifestError, suggest
from mmpre.sources import coco, filenames
from mmpre.sources.formats import documents
from mmpre.sources.formats.registry import Path, open_table
from mmpre.sources.labels import Labels
from mmpre.sources.problems import RowError, show
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap, Table, as_path, as_text, objects

_TEXT_COLUMNS = ("caption", "prompt", "question", "answer", "messages", "kind")
_COLUMNS = ("path", "id", "split", "weight", *_TEXT_COLUMNS)
_ALIASES = {
    "path": ("paths", "image", "images"),
    "caption": ("captions",),
    "question": ("questions",),
    "answer": ("answers",),
    "messages": ("conversations", "conversation"),
}
_HEADINGS = (*_COLUMNS, *(alias for aliases in _ALIASES.values() for alias in aliases))
_KINDS = ("conversation", "conversations", "shared_prompt", "questions")
_ROLES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "system": "system"}
_PLACEHOLDER = "<|image|>"


@with_saved_settings
def read_conversations(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    prompt: str = "Describe this image.",
) -> Rows:
    """Reads one split of a manifest of images and text.

    Args:
        manifest: A general form with `path` and `caption`, `question` and `answer`, or `messages`; LLaVA's conversation
            JSON; or COCO's captions, of which those of one image make one row.
        split: The split to keep, if the manifest has a `split` column. In training, every prompt needs its answer.
        root: What relative paths are joined to; by default the manifest's folder, or where COCO's layout has images.
        labels: Unused: text has no classes.
        columns: The manifest's names for the columns, such as {"caption": "text"}.
        prompt: What a caption answers, in rows without a `prompt` of their own.

    Returns:
        `id`; `path`: a list of no, one or several images; `text`: JSON of `kind`, `messages` and
        `weight`. By kind, messages are "conversation": [prompt, answer, ...]; "conversations": a list of those;
        "shared_prompt": [prompt, answer 1, answer 2, ...]; "questions": a list of those.
    """
    read_document = functools.partial(_read_document, root_given=root is not None)
    table = open_table(manifest, root, headings=_HEADINGS, columns=columns, media="images", read_document=read_document)
    if not table.layout.has_header and not columns:
        table.name_columns(*["path", "caption"][: len(table.cells)])
    table.map_columns(_COLUMNS, columns)
    _merge_aliases(table, columns or {})
    has_text = any(name in table for name in _TEXT_COLUMNS)
    table.check_columns(_COLUMNS, columns, required=[] if has_text else ["path"])
    if "path" not in table and "path" not in (columns or {}):
        _check_needs_no_images(table)
    training = canonical_split(split) == "train"
    if not has_text and (training or "text" in table):
        raise ManifestError(
            f"{table.manifest}: has no column `caption`, `question` or `messages`, only {show(list(table.cells))}. "
            "Name one so, or set the reader's `columns`, as in {'caption': 'text'}."
        )
    table = table.select(split)
    if table.layout.exact_paths:
        paths = objects([path] for path in table.paths())
    else:
        paths = table.map(_images, table.structured("path", may_be_text=True))
    weights = table.numbers("weight")
    table.reject(weights < 0, "bad_number", "`weight` is {}.", "Write a number from 0.", weights)

    def describe(path: list[str], weight: float, *cells: Any) -> str:
        given = {name: cell for name, cell in zip(_TEXT_COLUMNS, cells, strict=True) if cell not in (None, "", [])}
        if not path and not given:
            raise RowError("bad_row", "the row has neither an image nor text.", "Fill it in, or delete it.")
        kind, threads = _threads(given, prompt)
        if training:
            _check_answered(kind, threads)
        if path:  # Without an image, "<image>" is just something that was said.
            threads = [[message.replace("<image>", _PLACEHOLDER) for message in thread] for thread in threads]
        messages = threads if kind in ("conversations", "questions") else threads[0]
        return json.dumps({"kind": kind, "messages": messages, "weight": 1.0 if math.isnan(weight) else weight})

    cells = [table.structured(name, may_be_text=name != "messages") for name in _TEXT_COLUMNS]
    texts = table.map(describe, paths, weights.tolist(), *cells)
    return table.rows({"id": table.ids(objects(map(_name, paths, texts))), "path": paths, "text": texts})


def _read_document(document: Any, manifest: str, root: str, *, root_given: bool) -> Table:
    if not coco.is_coco(document):
        return documents.read_document(document, manifest, root)
    coco.entries(document, "annotations", manifest, "caption")
    table = coco.image_table(document, manifest, root)
    coco.find_images(table, root_given=root_given)
    table.cells["caption"] = objects([entry["caption"] for entry in found] for found in table.cells.pop("annotations"))
    return table


def _merge_aliases(table: Table, columns: ColumnMap) -> None:
    """Rows of one file may differ: `image` for one picture and `images` for several."""
    for name, aliases in _ALIASES.items():
        for alias in aliases:
            if alias in table and name not in columns:
                pairs = zip(table.raw(name), table.cells.pop(alias), strict=True)
                table.cells[name] = objects(other if cell in (None, "") else cell for cell, other in pairs)


def _check_needs_no_images(table: Table) -> None:
    """Text alone is a valid row, so images under an unknown name would be left out without a word."""
    others = [name for name in table.cells if name not in _COLUMNS]
    holding_images = (
        name
        for name in others
        for cell in table.structured(name, may_be_text=True)
        if any(isinstance(each, str) and filenames.is_media(each) for each in _listed(cell))
    )
    likely = next(holding_images, None)
    if likely or ("caption" in table and "prompt" not in table):
        raise ManifestError(
            f"{table.manifest}: has no column 'path' for its images, only {show(list(table.cells))}. Name one so, or "
            f"set the reader's `columns`, as in {{'path': {likely or [*others, 'my_column'][0]!r}}}. For text alone, "
            "set it to {'path': None}."
        )


def _images(cell: Any) -> list[str]:
    return [] if cell in (None, "") else [as_path(path) for path in _listed(cell)]


def _name(paths: list[str], text: str) -> str:
    """A row without images is named by its text, which unlike its line stays the same when other rows go."""
    return "|".join(paths) or f"text-{hashlib.blake2b(text.encode(), digest_size=6).hexdigest()}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _bad(cause: str, remedy: str) -> RowError:
    return RowError("bad_text", cause, remedy)


def _answers(value: Any) -> list[str]:
    """VQA lists its answers as objects."""
    texts = [as_text(item.get("answer", item) if isinstance(item, dict) else item) for item in _listed(value)]
    return [text for text in texts if text]


def _threads(given: dict[str, Any], default_prompt: str) -> tuple[str, list[list[str]]]:
    """Returns a row's kind and its lists of messages, each of which begins with a prompt."""
    asked = "question" in given or "answer" in given
    if asked + ("messages" in given) + ("caption" in given) > 1:
        remedy = "Keep one, or set the reader's `columns` to ignore the other, as in {'caption': None}."
        raise _bad(f"the row has several kinds of text: {', '.join(given)}.", remedy)
    if "messages" in given:
        return _from_messages(given["messages"], given.get("kind"))
    question = given.get("question", given.get("prompt", None if asked else default_prompt))
    answer = given.get("answer", given.get("caption"))
    if question is None:
        raise _bad("the row has an answer but no question.", "Add the question, or write the answer as `caption`.")
    if not isinstance(question, list):
        thread = [as_text(question), *_answers(answer)]
        return "shared_prompt" if len(thread) > 2 else "conversation", [thread]
    answers = _listed(answer) or [None] * len(question)
    if len(answers) != len(question):
        raise _bad(
            f"the row has {len(question)} questions and {len(answers)} answers.", "Give each question one entry."
        )
    threads = [[as_text(one), *_answers(its)] for one, its in zip(question, answers, strict=True)]
    return "questions" if max(map(len, threads)) > 2 else "conversations", threads


def _from_messages(messages: Any, kind: Any) -> tuple[str, list[list[str]]]:
    if not isinstance(messages, list):
        raise _bad(f"`messages` is {show(messages)}.", 'Write a JSON list: ["prompt", "answer", ...].')
    nested = all(isinstance(item, list) for item in messages)
    kind = as_text(kind) or ("conversations" if nested else "conversation")
    if kind not in _KINDS:
        raise _bad(f"`kind` is {show(kind)}.", suggest(kind, _KINDS))
    if nested != (kind in ("conversations", "questions")):
        raise _bad(f"`messages` does not fit the kind {kind!r}.", f"Write a list of {'text' if nested else 'lists'}.")
    alternate = kind.startswith("conversation")
    return kind, [_turns(thread, alternate=alternate) for thread in (messages if nested else [messages])]


def _turns(messages: Sequence[Any], *, alternate: bool) -> list[str]:
    """Returns the messages' texts. A leading system message becomes the start of the first prompt."""
    texts: list[str] = []
    system = ""
    for message in messages:
        due = "assistant" if (len(texts) % 2 if alternate else texts) else "user"
        role, text = _role_and_text(message) if isinstance(message, dict) else (due, as_text(message))
        if role == "system" and not texts:
            system += f"{text}\n\n" if text else ""
        elif role != due:
            cause = f"message {len(texts) + 1} is from the {role}, where the {due} is due."
            raise _bad(cause, "Begin with the user, and take turns.")
        else:
            texts.append(text if texts else system + text)
    if not texts:
        raise _bad("a conversation has no prompt.", "Add one, or delete the conversation.")
    return texts[:-1] if len(texts) > 1 and not texts[-1] else texts


def _role_and_text(message: dict[str, Any]) -> tuple[str, str]:
    written = as_text(message.get("role", message.get("from"))).lower()
    if written not in _ROLES or ("content" not in message and "value" not in message):
        raise _bad(f"a message is {show(message)}.", 'Write {"role": "user" or "assistant", "content": "..."}.')
    content = message.get("content", message.get("value"))
    return _ROLES[written], as_text("".join(map(_part, content)) if isinstance(content, list) else content)


def _part(part: Any) -> str:
    if isinstance(part, dict) and part.get("type") in ("image", "image_url"):
        return _PLACEHOLDER
    text = part.get("text") if isinstance(part, dict) else part
    if not isinstance(text, str):
        raise _bad(f"a part of a message is {show(part)}.", 'Write {"type": "text", "text": ...} or {"type": "image"}.')
    return text


def _check_answered(kind: str, threads: list[list[str]]) -> None:
    for thread in threads:
        if len(thread) % 2 if kind.startswith("conversation") else len(thread) == 1:
            cause = f"the prompt {show(thread[-1])} has no answer or caption to train on."
            raise _bad(cause, "Add one, or use the row outside training.")
