"""Images with text: captions, questions and conversations, in a general format, a chat dialect or COCO's captions."""

import contextlib
import functools
import json
from collections.abc import Sequence
from typing import Any

from mmpre.errors import ConfigError
from mmpre.sources import keep
from mmpre.sources.cells import as_text, objects
from mmpre.sources.chat.chats import Chat, read_chats, role_due, row_name
from mmpre.sources.chat.dialects import Image, Media, Part, Turn, bad_text, files_of
from mmpre.sources.formats.registry import Path
from mmpre.sources.labels import Labels
from mmpre.sources.problems import show
from mmpre.sources.rows import Rows, canonical_split
from mmpre.sources.saved_settings import with_saved_settings
from mmpre.sources.table import ColumnMap

_PLACEHOLDER = "<|image|>"
_ANY_PROMPT = "<one of the prompts>"
_START = '{"kind": "'  # Of every `text` that this reader makes.


@with_saved_settings
def read_conversations(
    manifest: Path,
    *,
    split: str,
    root: Path | None = None,
    labels: Labels | None = None,
    columns: ColumnMap | None = None,
    prompt: str | Sequence[str] = "Describe this image.",
) -> Rows:
    """Reads one split of a manifest of images and text.

    Args:
        manifest: A general format with `path` and `caption`, `question` and `answer`, `prompt` and `completion`,
            `messages` or `text`; or COCO's captions, of which those of one image make one row.
        split: The split to keep, if the manifest has a `split` column. In training, every prompt needs its answer.
        root: What relative paths are joined to; by default the manifest's folder, or where COCO's layout has images.
        labels: Unused: text has no classes.
        columns: The manifest's names for them.
        prompt: What a caption answers, in rows without a `prompt` of their own. Of a list, each epoch of training
            samples one for each row, and evaluation takes the first.

    Returns:
        `id`; `path`: a list of images; `text`: JSON of `kind`, `messages` and `weight`. By kind, messages are
        "conversation": [prompt, answer, ...]; "conversations": a list of those; "shared_prompt": [prompt, answer 1,
        answer 2, ...]; "questions": a list of those; "text": [text]. The JSON has `weights`, a list for each list of
        messages, if an answer's is not 1, and `fault`, a message, if the row needs more than images. It has
        `prompts` if one of those is yet to be chosen; see `unpack`.
    """
    prompts: list[Any] = list(prompt) if isinstance(prompt, list | tuple) else [prompt]
    if not prompts or not all(isinstance(each, str) for each in prompts):
        raise ConfigError(f"read_conversations.prompt must be text or a list of texts, not {show(prompt)}.")
    asked = prompts[0] if len(prompts) == 1 else _ANY_PROMPT
    describe = functools.partial(_describe, training=canonical_split(split) == "train", prompts=prompts)
    table, found = read_chats(manifest, describe, split=split, root=root, columns=columns, prompt=asked)
    if "text" in keep.wanted() and "text" in table.use.headings:
        raise ConfigError(f"{table.manifest}: its column 'text' cannot be kept, as the reader makes one of that name.")
    paths, texts = (objects(row[at] if row else absent for row in found) for at, absent in enumerate(([], "")))
    return table.rows({"id": table.ids(objects(map(row_name, paths, texts))), "path": paths, "text": texts})


def unpack(text: str, choice: float = 0.0) -> dict[str, Any]:
    """Returns the fields of a row's `text`, with the prompt that `choice`, in [0, 1), picks. Other text is plain."""
    if text.startswith(_START):
        with contextlib.suppress(ValueError):
            if "messages" in (fields := json.loads(text)):
                if prompts := fields.pop("prompts", None):
                    fields["messages"] = _with_prompt(fields["messages"], prompts[int(choice * len(prompts))])
                return fields
    return {"kind": "text", "messages": [as_text(text)]}


def prompts_of(text: str) -> tuple[str, ...]:
    """Returns the prompts among which `unpack` picks for a row's `text`, or none."""
    with contextlib.suppress(ValueError):
        return tuple(map(as_text, json.loads(text).get("prompts") or ())) if text.startswith(_START) else ()
    return ()


def _with_prompt(messages: Any, prompt: str) -> Any:
    if isinstance(messages, list):
        return [_with_prompt(each, prompt) for each in messages]
    return messages.replace(_ANY_PROMPT, as_text(prompt))


def _describe(chat: Chat, *, training: bool, prompts: Sequence[str]) -> tuple[list[str], str]:
    """Returns a row's `path` and `text`."""
    media = chat.media
    flat = [_flatten(conversation.turns, chat.kind) for conversation in chat.conversations]
    threads, weights = [texts for texts, _ in flat], [factors for _, factors in flat]
    messages = threads if chat.kind in ("conversations", "questions") else threads[0]
    fields: dict[str, object] = {"kind": chat.kind, "messages": messages, "weight": chat.weight}
    if any(weight != 1 for factors in weights for weight in factors):
        fields["weights"] = weights
    if len(prompts) > 1 and any(_ANY_PROMPT in text for thread in threads for text in thread):
        fields["prompts"] = prompts
    if fault := _fault(chat, media):
        fields["fault"] = ". ".join(fault).removesuffix(".")
    elif training:
        for thread in threads:
            if chat.kind != "text" and (len(thread) % 2 if chat.kind.startswith("conversation") else len(thread) == 1):
                cause = f"the prompt {show(thread[-1])} has no answer or caption to train on."
                raise bad_text(cause, "Add one, or use the row outside training.")
    return [each.path for each in media if isinstance(each, Image) and each.path], json.dumps(fields)


def _spell(part: Part) -> str:
    return part if isinstance(part, str) else _PLACEHOLDER if isinstance(part, Image) else f"<{part.modality}>"


def _flatten(turns: Sequence[Turn], kind: str) -> tuple[list[str], list[float]]:
    """Returns the turns' texts and the answers' weights. Leading system turns become the start of the first prompt."""
    texts: list[str] = []
    weights, system = [], ""
    for turn in turns:
        due = role_due(kind, len(texts))
        text = as_text("".join(map(_spell, turn.parts)))
        if turn.role == "system" and not texts:
            system += f"{text}\n\n" if text else ""
        elif turn.role != due:
            cause = f"message {len(texts) + 1} is from the {turn.role}, where the {due} is due."
            raise bad_text(cause, "Begin with the user, and take turns.")
        else:
            texts.append(text if texts else system + text)
            weights += [turn.weight] * (due == "assistant")
    if not texts:
        raise bad_text("a conversation has no prompt.", "Add one, or delete the conversation.")
    return texts[:-1] if len(texts) > 1 and not texts[-1] else texts, weights


def _fault(chat: Chat, media: list[Media]) -> tuple[str, str] | None:
    """Returns why a recipe of images cannot honour a row, and the remedy. Such a row is bad, but stops no run."""
    if chat.strays:
        name = chat.strays[0]
        remedy = f"Move images to `image`, or set the reader's `columns` to {{{name!r}: None}} to use the text alone."
        return f"its column `{name}` names a file, which the recipe does not read", remedy
    if not media:
        return None
    for each in media:
        if not isinstance(each, Image):
            what = (
                f"names the {each.modality} {show(files[0])}"
                if (files := files_of(each))
                else f"has a <{each.modality}> tag"
            )
            ignoring = {f"{each.modality}s": None}
            remedy = (
                "Remove the row." if files else f"If the tag is just text, set the reader's `columns` to {ignoring}."
            )
            return f"it {what}, but the recipe takes only images", remedy
    if not any(each.path for each in media):
        remedy = "Name it in `image`. If the tag is just text, set the reader's `columns` to {'path': None}."
        return "it has a tag or part for an image, but no image", remedy
    answers = (turn for conversation in chat.conversations for turn in conversation.turns if turn.role == "assistant")
    if any(isinstance(part, Image) for turn in answers for part in turn.parts):
        return "an answer holds an image, but the recipe only reads images", "Move it to a prompt."
    return None
